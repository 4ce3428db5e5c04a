package rowfile

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/text/transform"
)

func newUTF16Reader(r io.Reader, order binary.ByteOrder) io.Reader {
	return transform.NewReader(r, strictUTF16{order: order})
}

// strictUTF16 turns UTF-16 into UTF-8. It fails where x/text's decoder would put
// U+FFFD in a row without a word.
type strictUTF16 struct {
	transform.NopResetter
	order binary.ByteOrder
}

func (t strictUTF16) Transform(dst, src []byte, atEOF bool) (nDst, nSrc int, err error) {
	for nSrc < len(src) {
		r, size, err := t.decodeRune(src[nSrc:])
		switch {
		case err != nil:
			return nDst, nSrc, err
		case size == 0 && atEOF:
			return nDst, nSrc, errors.New("the UTF-16 text stops in the middle of a character; copy or export the file again")
		case size == 0:
			return nDst, nSrc, transform.ErrShortSrc
		case len(dst)-nDst < utf8.RuneLen(r):
			return nDst, nSrc, transform.ErrShortDst
		}
		nDst += utf8.EncodeRune(dst[nDst:], r)
		nSrc += size
	}
	return nDst, nSrc, nil
}

// decodeRune returns a size of 0 if src holds only part of a character.
func (t strictUTF16) decodeRune(src []byte) (r rune, size int, err error) {
	if len(src) < 2 {
		return 0, 0, nil
	}
	first := rune(t.order.Uint16(src))
	if !utf16.IsSurrogate(first) {
		return first, 2, nil
	}
	if len(src) < 4 {
		return 0, 0, nil
	}
	if r = utf16.DecodeRune(first, rune(t.order.Uint16(src[2:]))); r == utf8.RuneError {
		return 0, 0, fmt.Errorf("the UTF-16 text has half a surrogate pair (0x%04X); export the file again, as UTF-8 if you can", first)
	}
	return r, 4, nil
}
