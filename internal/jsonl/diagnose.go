package jsonl

import (
	"bytes"
	"errors"
	"fmt"
	"unicode/utf8"
)

// This file words the scanner's errors, naming the usual mistakes as such.

func (s *scanner) unexpected(i int, want string) (int, error) {
	if i >= len(s.data) {
		return len(s.data), fmt.Errorf("the JSON stops where %s should follow; send whole objects", want)
	}
	r, size := utf8.DecodeRune(s.data[i:])
	if r == utf8.RuneError && size == 1 {
		return i, notUTF8(s.data[i])
	}
	return i, fmt.Errorf("found %q where %s should be; send valid JSON", r, want)
}

func (s *scanner) notAValue(i int) (int, error) {
	for _, word := range []string{"NaN", "Infinity", "-Infinity"} {
		if bytes.HasPrefix(s.data[i:], []byte(word)) {
			return i, fmt.Errorf("a bare %s is not JSON; send null or the string %q", word, word)
		}
	}
	return s.unexpected(i, "a value")
}

func notUTF8(c byte) error {
	return fmt.Errorf("byte 0x%02x is not UTF-8; encode the text as UTF-8", c)
}

func notAnObject(rest []byte) error {
	starts := func(prefix string) bool { return bytes.HasPrefix(rest, []byte(prefix)) }
	switch {
	case starts("["):
		return errors.New("found an array, not an object; send its objects one after another, without brackets or commas")
	case starts(","):
		return errors.New("found a comma between objects; separate them with a newline")
	case starts("\x1f\x8b"):
		return errors.New("found gzip data; set the header Content-Encoding: gzip")
	case starts("\x28\xb5\x2f\xfd"):
		return errors.New("found zstd data; set the header Content-Encoding: zstd")
	case starts("\xff\xfe"), starts("\xfe\xff"):
		return errors.New("found UTF-16; encode the text as UTF-8")
	}
	s := scanner{data: rest}
	if starts("NaN") || starts("Infinity") {
		_, err := s.notAValue(0)
		return err
	}
	_, err := s.unexpected(0, "a JSON object")
	return err
}
