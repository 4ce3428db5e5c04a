package rowfile

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/sinkworker/sinkworker/internal/codec"
	"github.com/sinkworker/sinkworker/internal/jsonl"
)

// maxRow is the most text that one row may take. No message holds more.
const maxRow = codec.MaxInflated

// object reads the row that starts at the next byte. The parser that the worker uses
// judges it, so both refuse the same rows in the same words.
func (s *splitter) object() (Row, error) {
	start := s.at
	text, readErr := s.peekObject()
	s.skip(text)

	rows, err := jsonl.ParseRows(text)
	bad, isBad := errors.AsType[*jsonl.RowError](err)
	switch {
	case readErr != nil && !errors.Is(readErr, io.EOF):
		return Row{}, &Error{s.at, readErr}
	case readErr != nil && isBad && bad.Byte == len(text):
		return Row{}, &Error{start, errors.New("the file stops inside this row; close the row, or copy or export the file again")}
	case len(text) > maxRow && (!isBad || bad.Byte > maxRow/2): // A later fault may be just where the reading stopped.
		return Row{}, &Error{start, fmt.Errorf("the row is %w of %d MiB; if it wraps the real rows, give their array alone", jsonl.ErrTooLarge, maxRow>>20)}
	case isBad:
		return Row{}, locate(start, text, bad)
	}
	return Row{rows.Bytes(), start}, nil
}

func locate(start Position, text []byte, bad *jsonl.RowError) *Error {
	at, cause := start.after(text[:bad.Byte]), bad.Cause
	if at.Line != start.Line {
		cause = fmt.Errorf("%w (the row starts on line %d)", cause, start.Line)
	}
	return &Error{at, cause}
}

// peekObject returns the text of the object that starts at the next byte. If that is
// broken, cut short or too long, it returns as much as was read in search of its end.
func (s *splitter) peekObject() ([]byte, error) {
	for size := s.text.Buffered(); ; size = min(2*size, maxRow+1) {
		s.text = bufio.NewReaderSize(s.text, size) // It is the same reader if that is large enough.
		ahead, readErr := s.text.Peek(size)
		s.decoder.Reset(bytes.NewBuffer(ahead), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
		switch object, err := s.decoder.ReadValue(); {
		case err == nil:
			return ahead[:len(object)], nil
		case !errors.Is(err, io.ErrUnexpectedEOF):
			return ahead, nil
		case readErr != nil || size > maxRow:
			return ahead, readErr
		}
	}
}
