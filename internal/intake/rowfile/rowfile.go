// Package rowfile reads rows from files as people and their tools save them: JSON
// Lines, pretty-printed objects or JSON arrays; in UTF-8 or UTF-16; plain, gzip or
// zstd. It tells these apart by content, and holds one row, or a buffer of small ones, at a time.
package rowfile

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"
	"sync"
	"unicode/utf8"

	"github.com/sinkworker/sinkworker/internal/jsonl"
)

// Position is a place in a file's text. Both numbers count from 1, and the column
// counts characters.
type Position struct{ Line, Column int64 }

func (p Position) String() string { return fmt.Sprintf("line %d, column %d", p.Line, p.Column) }

// after returns the position that follows text which starts at p.
func (p Position) after(text []byte) Position {
	if last := bytes.LastIndexByte(text, '\n'); last >= 0 {
		p = Position{p.Line + int64(bytes.Count(text, []byte{'\n'})), 1}
		text = text[last+1:]
	}
	p.Column += int64(utf8.RuneCount(text))
	return p
}

// Run is one row of a file, or several that each have a line to themselves. They are as they
// will be stored: byte for byte, or compacted if they had a line break inside.
type Run struct {
	jsonl.Rows
	Start Position
}

// StartOf returns where the run's nth row begins, counting from 0.
func (r Run) StartOf(n int64) Position {
	if n == 0 {
		return r.Start
	}
	return Position{r.Start.Line + n, 1}
}

// Error says where a file stopped making sense, and why.
type Error struct {
	Position
	Cause error
}

func (e *Error) Error() string { return fmt.Sprintf("%s: %v", e.Position, e.Cause) }

func (e *Error) Unwrap() error { return e.Cause }

// Rows yields the rows of a file. A run is valid until the next. Any error is an
// *Error and ends the sequence, so the rows are the whole file's only if none
// follows them.
func Rows(file io.Reader) iter.Seq2[Run, error] {
	return func(yield func(Run, error) bool) {
		err := eachObject(file, func(s *splitter) error { return s.yieldLines(yield) })
		if err != nil && !errors.Is(err, errStopped) {
			yield(Run{}, err)
		}
	}
}

// ErrBlank means that a file holds nothing but white space. A failed download leaves
// that, so it stands for no rows only where something else says that there are none.
var ErrBlank = errors.New("there is no input at all, as when the program that was to write it has failed")

// errStopped means that the caller wants no more rows.
var errStopped = errors.New("stopped")

// BufferSize is how much is read at a time.
const BufferSize = 256 << 10

// buffers spare each of many small files one of its own.
var buffers = sync.Pool{New: func() any { return bufio.NewReaderSize(nil, BufferSize) }}

// eachObject calls read at the start of each of a file's outermost objects.
func eachObject(file io.Reader, read func(*splitter) error) error {
	start := Position{1, 1}
	text, err := NewTextReader(file)
	if err != nil {
		return &Error{start, err}
	}
	defer text.Close()
	buffer := buffers.Get().(*bufio.Reader)
	defer buffers.Put(buffer)
	buffer.Reset(text)
	s := &splitter{text: buffer, at: start}
	for {
		switch err := s.seekObject(); {
		case errors.Is(err, errEnd) && s.place == atStart:
			return &Error{s.at, ErrBlank}
		case errors.Is(err, errEnd):
			return nil
		case err != nil:
			return err
		}
		if err := read(s); err != nil {
			return err
		}
	}
}
