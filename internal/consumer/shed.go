package consumer

import (
	"math"
	"slices"
	"time"
)

// A partition that is stuck, or that is being dead-lettered one message at a time,
// would fill the inboxes and stop the reader for all the others. So it sheds its later
// messages, which stay in the stream, and the reader goes back for them when it is done
// with the rest.

const (
	// A partition sheds if the inboxes are full, it holds at least minShed bytes of
	// them, and its messages have waited for shedPatience.
	minShed      = inboxBudget / 32
	shedPatience = time.Second
)

// shedding is a partition's state in this.
type shedding struct {
	// from is the next sequence that the partition lacks, or 0 if it lacks none.
	from uint64
	// until is how far the reader must come, for the others' sake, before it goes back.
	until uint64
	// wanted asks the reader to go back, and rereading means that it has.
	wanted, rereading bool
	// watched is the inbox's last message at some earlier time.
	watched mark
}

// takes reports whether the partition gets a message that the reader has come to.
func (s *shedding) takes(sequence uint64) bool {
	if !s.rereading || sequence < s.from {
		return false
	}
	s.from = sequence + 1
	return true
}

// tendShedding moves a partition on in shedding. last is the stream's last sequence.
func (t *table) tendShedding(e *entry, now time.Time, last uint64) {
	switch s := &e.shed; {
	case e.busy && e.inboxBytes >= minShed:
		if s.watched.position < e.inbox[0].Sequence {
			s.watched = mark{now, e.inbox[len(e.inbox)-1].Sequence}
		} else if t.inboxBytes >= inboxBudget && now.Sub(s.watched.at) >= shedPatience {
			t.shedHalf(e, last)
		}
	case s.rereading && e.shard.following && t.position >= e.shard.read:
		*s = shedding{}
		t.wake(e) // For its turn to let go of the stream.
	case s.from != 0 && !s.wanted && !s.rereading && !e.busy && t.position >= s.until:
		s.wanted = true
		t.changed.send()
	}
}

func (t *table) shedHalf(e *entry, last uint64) {
	kept := len(e.inbox) / 2
	for i := kept; i < len(e.inbox); i++ {
		size := footprint(&e.inbox[i])
		e.inboxBytes -= size
		t.inboxBytes -= size
	}
	e.shed = shedding{from: e.inbox[kept].Sequence, until: last, watched: e.shed.watched}
	e.inbox = slices.Delete(e.inbox, kept, len(e.inbox))
	t.room.send()
}

// rereadShed has the partitions that want their shed messages take them, and returns
// the position from which the reader must start for that.
func (sh *shard) rereadShed() uint64 {
	position := uint64(math.MaxUint64)
	for _, e := range sh.partitions {
		if s := &e.shed; s.wanted || s.rereading {
			s.wanted, s.rereading = false, true
			position = min(position, s.from-1)
		}
	}
	return position
}
