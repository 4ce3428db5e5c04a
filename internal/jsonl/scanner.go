package jsonl

import (
	"bytes"
	"errors"
	"fmt"
	"unicode/utf8"
)

// scanner checks JSON syntax and UTF-8 in one pass without allocating. It judges
// whatever the automaton does not vouch for, such as every message of one row, which
// is why it is not encoding/json. FuzzParseRows holds the two to the same verdicts.
//
// Its methods take a position and return the one after what they read or, with
// an error, that of the offending byte.
type scanner struct {
	data []byte
	// sawLineBreak tells whether the last object had a CR or LF inside it.
	sawLineBreak bool
}

// object reads a top-level object.
func (s *scanner) object(i int) (int, error) {
	s.sawLineBreak = false
	if s.at(i) != '{' {
		return i, notAnObject(s.data[i:])
	}
	return s.members(i+1, 1)
}

// at returns the byte at i or, past the end, one that is valid nowhere.
func (s *scanner) at(i int) byte {
	if uint(i) < uint(len(s.data)) {
		return s.data[i]
	}
	return 0
}

func (s *scanner) skipSpace(i int) int {
	for {
		switch s.at(i) {
		case '\n', '\r':
			s.sawLineBreak = true
		case ' ', '\t':
		default:
			return i
		}
		i++
	}
}

// token returns the next byte that is not white space, and its position.
func (s *scanner) token(i int) (byte, int) {
	i = s.skipSpace(i)
	return s.at(i), i
}

// members reads the rest of an object, after its brace.
func (s *scanner) members(i, depth int) (int, error) {
	c, i := s.token(i)
	if c == '}' {
		return i + 1, nil
	}
	for ; ; i++ {
		var err error
		c, i = s.token(i)
		if c != '"' {
			return s.unexpected(i, "a field name in double quotes")
		}
		i, err = s.text(i + 1)
		if err != nil {
			return i, err
		}
		c, i = s.token(i)
		if c != ':' {
			return s.unexpected(i, "a colon")
		}
		c, i = s.token(i + 1)
		i, err = s.value(c, i, depth)
		if err != nil {
			return i, err
		}
		c, i = s.token(i)
		if c == '}' {
			return i + 1, nil
		} else if c != ',' {
			return s.unexpected(i, "a comma or }")
		}
	}
}

// elements reads the rest of an array, after its bracket.
func (s *scanner) elements(i, depth int) (int, error) {
	c, i := s.token(i)
	if c == ']' {
		return i + 1, nil
	}
	for {
		var err error
		i, err = s.value(c, i, depth)
		if err != nil {
			return i, err
		}
		c, i = s.token(i)
		if c == ']' {
			return i + 1, nil
		} else if c != ',' {
			return s.unexpected(i, "a comma or ]")
		}
		c, i = s.token(i + 1)
	}
}

var errTooDeep = fmt.Errorf("nesting is %w of %d levels; flatten the value", ErrTooLarge, MaxDepth)

// value reads the value that starts with c, at i, inside depth containers.
func (s *scanner) value(c byte, i, depth int) (int, error) {
	switch c {
	case '"':
		return s.text(i + 1)
	case '{', '[':
		if depth == MaxDepth {
			return i, errTooDeep
		}
		if c == '{' {
			return s.members(i+1, depth+1)
		}
		return s.elements(i+1, depth+1)
	case 't':
		return s.literal(i, "true")
	case 'f':
		return s.literal(i, "false")
	case 'n':
		return s.literal(i, "null")
	default:
		return s.number(i)
	}
}

func (s *scanner) literal(i int, word string) (int, error) {
	if end := i + len(word); end <= len(s.data) && string(s.data[i:end]) == word {
		return end, nil
	}
	return s.notAValue(i)
}

func (s *scanner) number(start int) (int, error) {
	i := start
	if s.at(i) == '-' {
		i++
	}
	switch c := s.at(i); {
	case c == '0':
		i++
	case isDigit(c):
		i = s.digits(i)
	default:
		return s.notAValue(start)
	}
	if s.at(i) == '.' {
		i++
		if !isDigit(s.at(i)) {
			return s.unexpected(i, "a digit")
		}
		i = s.digits(i)
	}
	if s.at(i)|0x20 == 'e' {
		i++
		if s.at(i) == '+' || s.at(i) == '-' {
			i++
		}
		if !isDigit(s.at(i)) {
			return s.unexpected(i, "a digit")
		}
		i = s.digits(i)
	}
	return i, nil
}

func (s *scanner) digits(i int) int {
	for i = skipDigits(s.data, i); isDigit(s.at(i)); {
		i++
	}
	return i
}

func isDigit(c byte) bool { return c-'0' < 10 }

// text reads the rest of a string.
func (s *scanner) text(i int) (int, error) {
	data := s.data
	for {
		i = skipPlain(data, i)
		switch c := s.at(i); {
		case c == '"':
			return i + 1, nil
		case c == '\\':
			size := escapeSize(data[i:])
			if size == 0 {
				return i, errors.New(`a string has an invalid escape; write a backslash as \\`)
			}
			i += size
		case c >= utf8.RuneSelf:
			_, size := utf8.DecodeRune(data[i:])
			if size == 1 {
				return i, notUTF8(c)
			}
			i += size
		case c >= ' ':
			i++
		case i >= len(data):
			return s.unexpected(i, "a closing quote")
		case c == '\n' || c == '\r':
			return i, errors.New(`the line ends inside a string; close the string, or write the line break as \n`)
		default:
			return i, fmt.Errorf("a string holds the control character %q; escape it", c)
		}
	}
}

// escapeSize returns the length of the escape that b starts with, or 0.
func escapeSize(b []byte) int {
	switch {
	case len(b) >= 2 && bytes.IndexByte([]byte(`"\/bfnrt`), b[1]) >= 0:
		return 2
	case len(b) >= 6 && b[1] == 'u' && isHex(b[2]) && isHex(b[3]) && isHex(b[4]) && isHex(b[5]):
		return 6
	}
	return 0
}

func isHex(c byte) bool { return isDigit(c) || (c|0x20)-'a' < 6 }
