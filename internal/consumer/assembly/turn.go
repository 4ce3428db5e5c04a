package assembly

import (
	"errors"
	"time"

	"github.com/sinkworker/sinkworker/internal/events"
)

// This file is all that passes between whoever schedules partitions and whoever works
// on one: a Turn goes in, and Progress comes back.

// ErrAssertion marks a state that the code should never reach. Whoever meets it gives the
// shard up, so that it is read again from its committed checkpoint.
var ErrAssertion = errors.New("failed assertion")

// Turn is a batch of work for one partition.
type Turn struct {
	// Messages are the partition's next ones, in stream order.
	Messages []events.Message
	// Now is the broker's time up to which the partition has no other messages, or
	// zero if that is unknown.
	Now time.Time
	// StageUpTo asks for staging if that would let the checkpoint pass a message at or
	// before it.
	StageUpTo uint64
	// Committed is the shard's checkpoint, as the broker has it.
	Committed uint64
}

// Progress is where a partition stands after a turn. A sequence of 0 means none.
type Progress struct {
	// Needs is the first of the messages so far that the stream must keep.
	Needs uint64
	// Unstaged is the first message whose effect staging would make durable.
	Unstaged uint64
	// Aborted is an abort whose staging can be deleted once the checkpoint is past it.
	Aborted uint64
	// Deadline is the broker's time after which a waiting message is rejected, or zero.
	Deadline time.Time
	// Unfinished means that more messages are expected.
	Unfinished bool
}

// Earliest returns the lower of two sequences, of which 0 is none.
func Earliest(a, b uint64) uint64 {
	if a == 0 || b != 0 && b < a {
		return b
	}
	return a
}
