package dispatch

import "time"

// A partition that is stuck, or whose messages become dead letters one at a time, would
// fill the inboxes and so stop the reader for all the others. Its later messages are
// therefore evicted. They are still in the stream, and the reader goes back for them once
// it has served the others.

// evictAfter is how long a partition's messages may wait while the inboxes are full.
const evictAfter = time.Second

type evictionState int

const (
	// resident: the partition gets each of its messages as it is read.
	resident evictionState = iota
	// evicted: the reader passes over its messages.
	evicted
	// wanted: it has worked off its inbox, and has asked the reader to go back.
	wanted
	// rereading: the reader has gone back, and has not yet returned to where it was.
	rereading
)

// eviction is a partition's state in this. The zero value is resident.
type eviction struct {
	state evictionState
	// from is the next sequence that the partition lacks.
	from uint64
	// until is how far the reader must come, for the others' sake, before it goes back.
	until uint64
}

// beginRereading is called when the reader starts afresh, and reports whether it must go
// back for the partition.
func (e *eviction) beginRereading() bool {
	if e.state == wanted {
		e.state = rereading
	}
	return e.state == rereading
}

// admit reports whether a partition that is not resident gets a message of its own that
// the reader has come to, and if so notes that it has it.
func (e *eviction) admit(sequence uint64) bool {
	if e.state != rereading || sequence < e.from {
		return false
	}
	e.from = sequence + 1
	return true
}
