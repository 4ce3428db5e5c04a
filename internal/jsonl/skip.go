package jsonl

import (
	"encoding/binary"
	"math/bits"
)

// This file is the scanner's fast path. Each function passes over input that is surely
// valid, eight bytes at a time, and may stop early: the scanner looks at the rest.
// Byte by byte, a message of one typical row takes two thirds longer to check.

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
