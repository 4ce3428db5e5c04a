// Package jsonl frames and checks rows: JSON objects in UTF-8, stored one to a line.
// It does no I/O, and knows nothing of partitions.
package jsonl

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"slices"
)

// MaxDepth is how deeply objects and arrays may nest in a row.
const MaxDepth = 1000

// ErrTooLarge marks input that is well formed, as far as it was read, but past
// a limit.
var ErrTooLarge = errors.New("past a limit")

var (
	byteOrderMark = []byte("\xef\xbb\xbf")
	newline       = []byte("\n")
)

// Rows is a run of checked rows in the form in which they are stored. The zero
// value holds none.
type Rows struct {
	lines []byte // with a newline between rows, and none after the last
	count int
}

// RowError says where and why input is not a run of JSON objects.
type RowError struct {
	Row   int // from 0
	Byte  int // from 0, in the whole input
	Cause error
}

func (e *RowError) Error() string {
	return fmt.Sprintf("row %d, byte %d: %v", e.Row, e.Byte, e.Cause)
}

func (e *RowError) Unwrap() error { return e.Cause }

// ParseRows checks that body is one or more JSON objects in UTF-8 with white
// space between them. Each row keeps its bytes, except that one with a line
// break inside it is compacted. Any error is a *RowError.
//
// A body that is JSON Lines already is not copied: the result refers to it.
func ParseRows(body []byte) (Rows, error) {
	if lines := bytes.TrimSuffix(body, newline); jsonLines().vouchesFor(lines) {
		return Rows{slices.Clip(lines), bytes.Count(lines, newline) + 1}, nil
	}
	return scanRows(body)
}

func scanRows(body []byte) (Rows, error) {
	var (
		s      = scanner{data: body}
		rows   Rows
		first  = s.skipSpace(len(body) - len(bytes.TrimPrefix(body, byteOrderMark)))
		end    = first // of the previous row
		copied bool
	)
	if first == len(body) {
		return Rows{}, &RowError{Byte: first, Cause: errors.New("there are no rows; send at least one JSON object")}
	}
	for start := first; start < len(body); start = s.skipSpace(end) {
		if rows.count > 0 && start == end && body[start] == '{' {
			return Rows{}, &RowError{rows.count, start, errors.New("two objects touch; put a newline between rows")}
		}
		adjacent := rows.count == 0 || start == end+1 && body[end] == '\n'
		var err error
		end, err = s.object(start)
		if err != nil {
			return Rows{}, &RowError{rows.count, end, err}
		}
		if !copied && adjacent && !s.sawLineBreak {
			rows.lines = body[first:end:end]
		} else {
			if !copied {
				rows.lines = append(make([]byte, 0, len(body)), rows.lines...)
				copied = true
			}
			rows.add(body[start:end], s.sawLineBreak)
		}
		rows.count++
	}
	return rows, nil
}

// ScanValue checks the one JSON value that begins at data[start], by the rules for a row.
// It returns the position after the value or, with an error, that of the offending byte.
func ScanValue(data []byte, start int) (end int, err error) {
	s := scanner{data: data}
	return s.value(s.at(start), start, 0)
}

func (r *Rows) add(row []byte, compact bool) {
	if r.count > 0 {
		r.lines = append(r.lines, '\n')
	}
	if !compact {
		r.lines = append(r.lines, row...)
		return
	}
	buf := bytes.NewBuffer(r.lines)
	_ = json.Compact(buf, row) // The scanner has checked the row.
	r.lines = buf.Bytes()
}

// Len returns the number of rows.
func (r Rows) Len() int { return r.count }

// Bytes returns the rows with a newline between them and none after the last.
func (r Rows) Bytes() []byte { return r.lines }

// All yields each row, without its newline.
func (r Rows) All() iter.Seq[[]byte] {
	if r.count == 0 {
		return slices.Values([][]byte(nil))
	}
	return bytes.SplitSeq(r.lines, newline)
}

// Skip returns the rows after the first n.
func (r Rows) Skip(n int) Rows {
	for ; n > 0 && r.count > 0; n-- {
		_, r.lines, _ = bytes.Cut(r.lines, newline)
		r.count--
	}
	return r
}
