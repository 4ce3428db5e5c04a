package consumer

import (
	"math"
	"slices"
	"strings"
	"time"

	"github.com/sinkworker/sinkworker/internal/events"
)

// This file is the table's side of reading.

// reading describes what the reader reads.
type reading struct {
	shards []int
	// position is where it reads on from, and furthest the highest position of a shard.
	position, furthest uint64
}

// follow makes a fresh start with all shards that are not leaving.
func (t *table) follow() reading {
	t.mu.Lock()
	defer t.mu.Unlock()
	lowest := uint64(math.MaxUint64)
	for _, sh := range t.shards {
		if sh.read, sh.following = t.positionOf(sh), !sh.leaving; sh.following {
			lowest = min(lowest, sh.read, sh.rereadShed())
		}
	}
	t.position, t.clock = lowest, time.Time{}
	return t.readingLocked()
}

func (t *table) reading() reading {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.readingLocked()
}

func (t *table) readingLocked() reading {
	r := reading{position: t.position}
	for number, sh := range t.shards {
		if sh.following {
			r.shards, r.furthest = append(r.shards, number), max(r.furthest, t.positionOf(sh))
		}
	}
	slices.Sort(r.shards)
	return r
}

// expect takes the news that sequence was the stream's last at the broker's time now.
// The clock moves only with messages and so, and thus neither a backlog nor a freeze
// can expire a gap whose filler is in the stream.
func (t *table) expect(sequence uint64, now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	// On a busy stream the reader may never be level with the latest news.
	if t.expected.at.IsZero() || sequence <= t.position {
		t.expected = mark{now, sequence}
		t.advance(t.position, time.Time{})
	}
}

func (t *table) advance(sequence uint64, stored time.Time) {
	if t.position = max(t.position, sequence); stored.After(t.clock) {
		t.clock = stored
	}
	if e := t.expected; e.position != 0 && e.position <= t.position {
		t.expected = mark{}
		t.advance(sequence, e.at)
	}
}

// deliver hands the reader's next messages to their partitions, and reports whether
// there is room for more. They are all that there is up to position.
func (t *table) deliver(messages []events.Message, position uint64) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	for i := range messages {
		msg := &messages[i]
		if sh := t.shards[msg.Shard]; sh != nil && sh.following {
			t.route(sh, msg)
		}
		t.advance(msg.Sequence, msg.Time)
	}
	t.advance(position, time.Time{})
	if t.dozingBytes >= dozeBudget {
		t.wakeDozing()
	}
	return t.inboxBytes < inboxBudget
}

func (t *table) route(sh *shard, msg *events.Message) {
	subject := msg.Partition()
	e := sh.partitions[subject]
	switch {
	case e != nil && e.shed.from != 0:
		if !e.shed.takes(msg.Sequence) {
			return
		}
	case msg.Sequence <= t.positionOf(sh):
		return // The reader has gone back for another shard or partition.
	case e == nil:
		subject = strings.Clone(subject)
		e = &entry{shard: sh, subject: subject}
		sh.partitions[subject] = e
	}
	t.post(e, msg)
	if msg.Kind != events.Rows || e.inboxBytes >= wakeSize {
		t.wake(e)
	}
}

func (t *table) post(e *entry, msg *events.Message) {
	size := footprint(msg)
	if e.inbox == nil {
		e.inbox = make([]events.Message, 0, e.lastTurn+1) // Most turns are like the last.
	}
	e.inbox = append(e.inbox, *msg)
	e.inboxBytes += size
	e.holdsBack = earliest(e.holdsBack, msg.Sequence)
	t.inboxBytes += size
	if e.oldest.IsZero() {
		e.oldest = msg.Time
	}
	if e.busy {
		return
	}
	if t.dozingBytes += size; !e.dozing {
		e.dozing = true
		t.dozing = append(t.dozing, e)
	}
}
