package dispatch

import (
	"time"

	"github.com/sinkworker/sinkworker/internal/events"
)

// Reading describes what the reader reads.
type Reading struct {
	Shards []int
	// Position is where it reads on from, and Committed the highest checkpoint of the shards.
	Position, Committed uint64
}

// reader is how far the shards that are being followed have been read.
type reader struct {
	// position is a sequence up to which every message has been delivered.
	position uint64
	// clock is the latest such point whose time is known. It follows the broker's clock even
	// if that goes back.
	clock events.Mark
	// pendingClock is the broker's time at a sequence that has not been read yet. The
	// clock moves there once it has, so a backlog never expires a gap.
	pendingClock events.Mark

	restartWanted bool
}

func (r *reader) restart(position uint64) { r.position, r.clock = position, events.Mark{} }

// delivered notes a message, and that all before it have been delivered.
func (r *reader) delivered(msg *events.Message) {
	r.position, r.clock = max(r.position, msg.Sequence), msg.Mark()
}

// advance notes that everything up to a sequence has been delivered.
func (r *reader) advance(sequence uint64) {
	r.position = max(r.position, sequence)
	if pending := r.pendingClock; !pending.Time.IsZero() && pending.Sequence <= r.position {
		if pending.Sequence >= r.clock.Sequence {
			r.clock = pending
		}
		r.pendingClock = events.Mark{}
	}
}

// observe notes that last was the stream's last sequence at the broker's time now.
func (r *reader) observe(last uint64, now time.Time) {
	// On a busy stream the reader may never reach the latest observation, so an earlier one is
	// kept until it has reached that, or until the broker's clock is found to have gone back.
	if r.pendingClock.Time.IsZero() || last <= r.position || now.Before(r.pendingClock.Time) {
		r.pendingClock = events.Mark{Sequence: last, Time: now}
		r.advance(r.position)
	}
}
