package assembler

import (
	"github.com/sinkworker/sinkworker/internal/consumer/assembly"
	"github.com/sinkworker/sinkworker/internal/jsonl"
	"github.com/sinkworker/sinkworker/internal/sink"
)

// lateRows compares the rows that come for a finalized partition with those that it has. A
// task that is run again usually sends the same ones, and they need not be kept twice.
type lateRows struct {
	// index is nil until rows have come, and stays so if it cannot be had.
	index  *sink.RowIndex
	loaded bool
	// next is the offset after the last rows that were found.
	next int64
	// searches counts those of the whole index.
	searches int
}

// contains reports whether the partition has a message's rows: at their offset if they are
// numbered, and otherwise anywhere.
func (l *lateRows) contains(m assembly.Input, rows jsonl.Rows) (bool, error) {
	// Searching a large partition for each message of a fetch would take too long.
	const smallPartition, fewSearches = 64 << 10, 4
	if l.index == nil {
		return false, nil
	}
	likely := l.next
	if m.Numbered {
		likely = m.Offset
	}
	at, err := l.index.Find(rows, likely, likely)
	if at < 0 && err == nil && !m.Numbered && (l.searches < fewSearches || l.index.Len() <= smallPartition) {
		at, err = l.index.Find(rows, 0, l.index.Len())
		l.searches++
	}
	if at >= 0 {
		l.next = at + m.Count
	}
	return at >= 0, err
}

func (l *lateRows) close() {
	if l.index != nil {
		l.index.Close()
	}
	*l = lateRows{}
}
