package partition

import (
	"encoding/binary"
	"math/bits"
)

// This file is the scanner's fast path. Each function passes over input that is surely
// valid, eight bytes at a time, and may stop early: the scanner looks at the rest.

// A word times ones has a byte in each of its eight places. In the tests below, a
// borrow or carry can spoil only bytes after the first that is looked for.
const ones, highBits = 0x0101010101010101, 0x8080808080808080

// skipPlain stops at a quote, a backslash, a control character or a byte that is not
// ASCII.
func skipPlain(data []byte, i int) int {
	for ; i+8 <= len(data); i += 8 {
		w := binary.LittleEndian.Uint64(data[i : i+8])
		// Flipping one bit puts the quote next to the control characters.
		if stop := (((w ^ ones*2) - ones*'!') | ((w ^ ones*'\\') - ones) | w) & highBits; stop != 0 {
			return i + bits.TrailingZeros64(stop)>>3
		}
	}
	return i
}

func skipDigits(data []byte, i int) int {
	for ; i+8 <= len(data); i += 8 {
		w := binary.LittleEndian.Uint64(data[i:i+8]) ^ ones*'0'
		if stop := (w | (w + ones*(0x80-10))) & highBits; stop != 0 {
			return i + bits.TrailingZeros64(stop)>>3
		}
	}
	return i
}

// skipSimpleMembers passes over an object's members while each, with its comma, is like
// "name":"text", or "name":123, or "name":0.5,. That is most of most rows.
func skipSimpleMembers(data []byte, start int) int {
	for start < len(data) && data[start] == '"' {
		i := skipPlain(data, start+1)
		if i+8 > len(data) || data[i] != '"' || data[i+1] != ':' {
			break
		}
		switch first := data[i+2]; {
		case first == '"':
			if i = skipPlain(data, i+3); i == len(data) || data[i] != '"' {
				return start
			}
			i++
		case first == '0':
			i += 3
		case isDigit(first):
			i = skipDigits(data, i+3)
		default:
			return start
		}
		if i+1 < len(data) && data[i] == '.' && isDigit(data[i-1]) && isDigit(data[i+1]) {
			i = skipDigits(data, i+2)
		}
		if i == len(data) || data[i] != ',' {
			break
		}
		start = i + 1
	}
	return start
}
