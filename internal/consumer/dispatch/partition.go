package dispatch

import (
	"slices"
	"time"

	"github.com/sinkworker/sinkworker/internal/consumer/assembly"
	"github.com/sinkworker/sinkworker/internal/events"
)

type partitionState int

const (
	// idle: its inbox is empty, and it has no turn coming.
	idle partitionState = iota
	// batching: its inbox has rows, which wait for more.
	batching
	// queued: it waits for a runner.
	queued
	// running: its turn has begun.
	running
	// abandoned: its turn failed or its shard is gone, and it gets no more turns.
	abandoned
)

// partition is an open partition.
type partition struct {
	subject string
	state   partitionState

	// inbox has the messages that wait for a turn, and inTurn the ends of the run of
	// messages that the current turn has.
	inbox      []events.Message
	inboxBytes int64
	inTurn     struct{ first, last events.Mark }
	eviction   eviction
	// ticket is the one that its latest message was delivered with.
	ticket uint64
	// progress is what the last turn reported.
	progress assembly.Progress
	// trying means that its next or current turn tries its parked messages.
	trying bool

	// routed and handled are the last message put in the inbox, and the last of a
	// finished turn. Only assertions read them.
	routed, handled uint64
	// active is when a turn with messages last finished.
	active time.Time
	// watched is the inbox's last message at some earlier tick.
	watched events.Mark
	// turnLength is how many messages the last turn had.
	turnLength int
}

// needs returns the first of the partition's messages that the stream must keep, or 0.
func (p *partition) needs() uint64 {
	first := p.progress.Needs
	first = assembly.Earliest(first, p.inTurn.first.Sequence)
	if len(p.inbox) > 0 {
		first = assembly.Earliest(first, p.inbox[0].Sequence)
	}
	return assembly.Earliest(first, p.eviction.from)
}

func (p *partition) isBusy() bool { return p.state == queued || p.state == running }

// post adds a message to the inbox, and returns the memory that it takes.
func (p *partition) post(msg *events.Message) int64 {
	if p.inbox == nil {
		p.inbox = make([]events.Message, 0, p.turnLength+1) // Most turns are like the last.
	}
	size := msg.Footprint()
	p.inbox = append(p.inbox, *msg)
	p.inboxBytes += size
	p.routed = max(p.routed, msg.Sequence)
	return size
}

// takeFromInbox moves the first messages into a turn, until they reach limit bytes.
func (p *partition) takeFromInbox(limit int64) ([]events.Message, int64) {
	n, size := len(p.inbox), p.inboxBytes
	if size > limit {
		for n, size = 0, 0; size < limit; n++ {
			size += p.inbox[n].Footprint()
		}
	}
	taken := p.inbox[:n:n]
	p.inbox, p.inboxBytes = p.inbox[n:], p.inboxBytes-size
	if len(p.inbox) == 0 {
		p.inbox, p.turnLength = nil, min(n, 512)
	}
	if n > 0 {
		p.inTurn.first = taken[0].Mark()
		p.inTurn.last = taken[n-1].Mark()
	}
	return taken, size
}

func (p *partition) finishTurn(progress assembly.Progress, now time.Time) {
	if last := p.inTurn.last.Sequence; last != 0 {
		p.handled, p.active = last, now
	}
	p.state, p.progress = idle, progress
	p.inTurn.first, p.inTurn.last = events.Mark{}, events.Mark{}
}

// inboxWaited returns for how long the first message of the inbox is known to have been
// there. It is called at each tick while the inbox is large.
func (p *partition) inboxWaited(now time.Time) time.Duration {
	if p.watched.Sequence < p.inbox[0].Sequence {
		p.watched = events.Mark{Sequence: p.inbox[len(p.inbox)-1].Sequence, Time: now}
	}
	return now.Sub(p.watched.Time)
}

// evict drops all but the first keep messages of the inbox, and returns the memory that is
// freed. The messages from a sequence on are read again once the reader has reached until.
func (p *partition) evict(keep int, from, until uint64) int64 {
	var freed int64
	for i := keep; i < len(p.inbox); i++ {
		freed += p.inbox[i].Footprint()
	}
	p.eviction = eviction{state: evicted, from: from, until: until}
	p.inbox = slices.Delete(p.inbox, keep, len(p.inbox))
	p.inboxBytes -= freed
	return freed
}
