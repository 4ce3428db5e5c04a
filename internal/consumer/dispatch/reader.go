package dispatch

import "time"

// Reading describes what the reader reads.
type Reading struct {
	Shards []int
	// Position is where it reads on from, and Furthest the highest position that any of
	// the shards has reached.
	Position, Furthest uint64
}

// reader is how far the shards that are being followed have been read.
type reader struct {
	// position and clock are a sequence and the broker's time up to which every message
	// has been delivered.
	position uint64
	clock    time.Time
	// pendingClock is the broker's time at a sequence that has not been read yet. The
	// clock moves there once it has, so a backlog never expires a gap.
	pendingClock mark

	restartWanted bool
}

// mark ties a sequence to a time.
type mark struct {
	sequence uint64
	at       time.Time
}

func (r *reader) restart(position uint64) { r.position, r.clock = position, time.Time{} }

// advance notes that everything up to a sequence has been delivered, which the broker
// stored at the given time if that is not zero.
func (r *reader) advance(sequence uint64, stored time.Time) {
	r.position = max(r.position, sequence)
	r.moveClock(stored)
	if pending := r.pendingClock; !pending.at.IsZero() && pending.sequence <= r.position {
		r.moveClock(pending.at)
		r.pendingClock = mark{}
	}
}

func (r *reader) moveClock(to time.Time) {
	if to.After(r.clock) {
		r.clock = to
	}
}

// observe notes that last was the stream's last sequence at the broker's time now.
func (r *reader) observe(last uint64, now time.Time) {
	// On a busy stream the reader may never reach the latest observation, so an earlier
	// one is kept until it has reached that.
	if r.pendingClock.at.IsZero() || last <= r.position {
		r.pendingClock = mark{last, now}
		r.advance(r.position, time.Time{})
	}
}
