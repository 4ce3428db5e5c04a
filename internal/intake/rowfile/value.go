package rowfile

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/sinkworker/sinkworker/internal/codec"
	"github.com/sinkworker/sinkworker/internal/jsonl"
)

// maxValue is the most text that one row, or any other value, may take. No message
// holds more.
const maxValue = codec.MaxInflated

var (
	errCutShort = errors.New("the file stops inside a value")
	errTooLong  = fmt.Errorf("%w of %d MiB", jsonl.ErrTooLarge, maxValue>>20)
)

// yieldLines is yieldRow for all the lines in the buffer, if each is one row. Checking them together
// is several times as fast.
func (s *splitter) yieldLines(yield func(Run, error) bool) error {
	if s.place != afterObject || s.at.Line <= s.singlyUpTo {
		return s.yieldRow(yield)
	}
	text := s.peek(s.text.Buffered())
	text = text[:bytes.LastIndexByte(text, '\n')+1]
	lines := bytes.Count(text, []byte("\n"))
	rows, err := jsonl.ParseRows(text)
	// Within a row, a { never follows a }.
	between := bytes.Count(text, []byte("}\n{")) + bytes.Count(text, []byte("}\r\n{"))
	if err != nil || rows.Len() != lines || between != lines-1 {
		s.singlyUpTo = s.at.Line + int64(max(lines-1, 0))
		return s.yieldRow(yield)
	}
	start := s.at
	s.skip(text)
	if !yield(Run{rows, start}, nil) {
		return errStopped
	}
	return nil
}

// yieldRow reads the object that starts at the next byte. The parser that the worker
// uses judges it, so both refuse the same rows in the same words.
func (s *splitter) yieldRow(yield func(Run, error) bool) error {
	start := s.at
	text, err := s.value()
	switch {
	case errors.Is(err, errCutShort):
		return &Error{start, errors.New("the file stops inside this row; close the row, or copy or export the file again")}
	case errors.Is(err, errTooLong):
		return &Error{start, fmt.Errorf("the row is %w; if one of its fields holds the real rows, name that with --rows-at", err)}
	case errors.As(err, new(syntaxError)) && s.at.Line != start.Line:
		return &Error{s.at, fmt.Errorf("%w (the row starts on line %d)", err, start.Line)}
	case err != nil:
		return &Error{s.at, err}
	}
	row, _ := jsonl.ParseRows(text) // It has been checked.
	if !yield(Run{row, start}, nil) {
		return errStopped
	}
	return nil
}

// syntaxError tells a fault of the text from a failure to read it.
type syntaxError struct{ error }

func (e syntaxError) Unwrap() error { return e.error }

// value reads the JSON value that starts at the next byte. Its text is valid until the
// next read. It fails with errCutShort, errTooLong, a syntaxError or the reader's error,
// and leaves s.at at the fault.
func (s *splitter) value() ([]byte, error) {
	for size := s.text.Buffered(); ; size = min(2*size, maxValue+1) {
		s.text = bufio.NewReaderSize(s.text, size) // It is the same reader if that is large enough.
		ahead, readErr := s.text.Peek(size)
		end, err := jsonl.ScanValue(ahead, 0)
		switch {
		case err == nil && end <= maxValue && (end < len(ahead) || ahead[0] == '{'): // A number may go on.
			s.skip(ahead[:end])
			return ahead[:end], nil
		case err != nil && isPastMending(ahead[end:]), err != nil && end < len(ahead) && errors.Is(readErr, io.EOF):
			s.skip(ahead[:end])
			return nil, syntaxError{err}
		case errors.Is(readErr, io.EOF):
			return nil, errCutShort
		case readErr != nil:
			s.skip(ahead)
			return nil, readErr
		case size > maxValue:
			return nil, errTooLong
		}
	}
}

// isPastMending tells whether a fault that the text rest starts with is real. Close to
// where the reading stopped, it may be half a character, escape or word, such as "tru".
func isPastMending(rest []byte) bool {
	return len(rest) >= len("-Infinity") || bytes.IndexByte(rest, '\n') >= 0
}
