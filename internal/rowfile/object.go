package rowfile

import (
	"errors"
	"fmt"
	"io"

	"github.com/sinkworker/sinkworker/internal/codec"
	"github.com/sinkworker/sinkworker/internal/jsonl"
)

// maxRow is the most text that one row may take. No message holds more.
const maxRow = codec.MaxInflated

// object reads the row that starts at the next byte. It only looks for the row's
// end, and leaves the judging to the parser that the worker uses.
func (s *splitter) object() (Row, error) {
	start := s.at
	s.row = s.row[:0]
	var (
		b       brackets
		closed  bool
		readErr error
	)
	for !closed && len(s.row) <= maxRow {
		if _, readErr = s.text.Peek(1); readErr != nil {
			break
		}
		ahead := s.peek(s.text.Buffered())
		var n int
		n, closed = b.scan(ahead)
		s.row = append(s.row, ahead[:n]...)
		_, _ = s.text.Discard(n)
	}
	s.at = start.after(s.row)

	rows, err := jsonl.ParseRows(s.row)
	bad, isBad := errors.AsType[*jsonl.RowError](err)
	switch {
	case readErr != nil && !errors.Is(readErr, io.EOF):
		return Row{}, &Error{s.at, readErr}
	case readErr != nil && isBad && bad.Byte == len(s.row):
		return Row{}, &Error{start, errors.New("the file stops inside this row; close the row, or copy or export the file again")}
	case len(s.row) > maxRow && (!isBad || bad.Byte > maxRow/2): // A later fault may be just where the reading stopped.
		return Row{}, &Error{start, fmt.Errorf("the row is %w of %d MiB; if it wraps the real rows, give their array alone", jsonl.ErrTooLarge, maxRow>>20)}
	case isBad:
		return Row{}, s.locate(start, bad)
	}
	return Row{rows.Bytes(), start}, nil
}

func (s *splitter) locate(start Position, bad *jsonl.RowError) *Error {
	at, cause := start.after(s.row[:bad.Byte]), bad.Cause
	if at.Line != start.Line {
		cause = fmt.Errorf("%w (the row starts on line %d)", cause, start.Line)
	}
	return &Error{at, cause}
}

// brackets finds the end of an object whose text comes in pieces.
type brackets struct {
	depth             int
	inString, escaped bool
}

// scan returns how much of text belongs to the object, and whether that ends it.
// So does a line break in a string, after which quotes would mean nothing.
func (b *brackets) scan(text []byte) (n int, closed bool) {
	for i, c := range text {
		switch {
		case b.escaped:
			b.escaped = false
		case b.inString:
			if c == '\n' || c == '\r' {
				return i + 1, true
			}
			b.inString, b.escaped = c != '"', c == '\\'
		case c == '"':
			b.inString = true
		case c == '{' || c == '[':
			b.depth++
		case c == '}' || c == ']':
			if b.depth--; b.depth == 0 {
				return i + 1, true
			}
		}
	}
	return len(text), false
}
