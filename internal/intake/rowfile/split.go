package rowfile

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/sinkworker/sinkworker/internal/partition"
)

// errEnd means that the text ended where it may.
var errEnd = errors.New("no more rows")

// place is what a splitter last read. A file is a run of objects, or a run of
// arrays of objects, such as the pages of an API's reply.
type place int

const (
	atStart place = iota
	afterObject
	afterOpening
	afterElement
	afterComma
	afterArray
)

func (p place) inArray() bool { return p == afterOpening || p == afterElement || p == afterComma }

// splitter cuts UTF-8 text into rows.
type splitter struct {
	text  *bufio.Reader
	at    Position // of the next byte
	place place
	// singlyUpTo is the last line of some that are known not to be one row each.
	singlyUpTo int64
}

// seekObject moves to the { of the next object. It fails with errEnd or an *Error.
func (s *splitter) seekObject() error {
	for {
		c, err := s.skipSpace()
		switch {
		case errors.Is(err, io.EOF) && s.place.inArray():
			return &Error{s.at, errors.New("the file stops before the ] that closes its array; copy or export it again")}
		case errors.Is(err, io.EOF):
			return errEnd
		case err != nil:
			return &Error{s.at, err}
		case c == '{' && (s.place == atStart || s.place == afterObject):
			s.place = afterObject
			return nil
		case c == '{' && (s.place == afterOpening || s.place == afterComma):
			s.place = afterElement
			return nil
		case c == '[' && (s.place == atStart || s.place == afterArray):
			s.place = afterOpening
		case c == ',' && s.place == afterElement:
			s.place = afterComma
		case c == ']' && (s.place == afterOpening || s.place == afterElement):
			s.place = afterArray
		default:
			return &Error{s.at, s.unexpected()}
		}
		s.skip([]byte{c})
	}
}

// skipSpace returns the next byte that is not white space, and leaves it unread.
// Files that were joined have byte order marks between their rows.
func (s *splitter) skipSpace() (byte, error) {
	for {
		next, err := s.text.Peek(1)
		if err != nil {
			return 0, err
		}
		switch c := next[0]; {
		case c == ' ' || c == '\t' || c == '\r' || c == '\n':
			s.skip(next)
		case c == byteOrderMark[0] && string(s.peek(len(byteOrderMark))) == byteOrderMark:
			_, _ = s.text.Discard(len(byteOrderMark)) // Editors give it no column.
		default:
			return c, nil
		}
	}
}

// peek returns up to n bytes, and leaves them unread.
func (s *splitter) peek(n int) []byte {
	ahead, _ := s.text.Peek(n) // The next read meets the error again.
	return ahead
}

// skip passes over text that has been peeked at.
func (s *splitter) skip(text []byte) {
	s.at = s.at.after(text)
	_, _ = s.text.Discard(len(text))
}

// excerpt returns the start of what comes next, for a message.
func (s *splitter) excerpt() string {
	line := s.restOfLine()
	return string(line[:min(len(line), 40)])
}

// restOfLine returns up to 200 bytes of it, and leaves them unread.
func (s *splitter) restOfLine() []byte {
	line, _, _ := bytes.Cut(s.peek(200), []byte{'\n'})
	return bytes.TrimSpace(line)
}

// unexpected says why what comes next cannot stand there.
func (s *splitter) unexpected() error {
	found := partition.Quote(s.excerpt())
	line := s.restOfLine()
	starts := func(prefix string) bool { return bytes.HasPrefix(line, []byte(prefix)) }
	switch {
	case s.place == afterElement:
		return fmt.Errorf("found %s where a comma or ] should follow a row of the array; correct the JSON", found)
	case s.place == afterComma && starts("]"):
		return errors.New("a comma comes before the ] that closes the array; remove it")
	case s.place.inArray():
		return fmt.Errorf("the array holds something other than a JSON object, at %s; make each row an object", found)
	case s.place == afterArray:
		return fmt.Errorf("found %s after the array; remove it, or move it into the array", found)
	case s.place == afterObject && starts(","):
		return errors.New("a comma follows a row; remove the commas between rows, or put [ and ] around them all")
	case starts("#"), starts("//"), starts("/*"):
		return errors.New("found a comment, which JSON does not have; remove it")
	case s.place == atStart && !starts(`"{`) && bytes.ContainsAny(line, ",;\t"):
		return fmt.Errorf("found %s, which looks like CSV; convert it to JSON objects, one for each row", found)
	default:
		return fmt.Errorf("found %s where a row should start; make each row a JSON object", found)
	}
}
