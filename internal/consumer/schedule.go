package consumer

import (
	"fmt"
	"time"

	"github.com/sinkworker/sinkworker/internal/events"
)

const (
	// maxRunners is how many partitions are at work at once. Most of them wait for
	// storage or a renewal, and the more that wait, the more share each renewal.
	maxRunners = 1024
	// maxTurn is how many bytes of messages an assembler takes at a time.
	maxTurn = 1 << 20
)

// entry is an open partition. The table's mutex guards it, except that assembler
// belongs to the runner while the entry is busy.
type entry struct {
	shard     *shard
	subject   string
	assembler *assembler

	inbox      []events.Message
	inboxBytes int64
	// lastTurn is how many messages the last turn had.
	lastTurn int
	// oldest is the broker's time of the first message not yet handled, or zero.
	oldest time.Time
	// busy means queued or running.
	busy, dozing bool
	// holdsBack is the first message that the stream must keep, or 0. It moves
	// forward only after a turn has succeeded.
	holdsBack uint64
	shed      shedding

	// The rest is the assembler's state after its last turn.
	unstaged, aborted uint64
	deadline          time.Time
	unfinished        bool
	// active is when it last had a message, by this machine's clock.
	active time.Time
}

// wake queues a partition for a turn.
func (t *table) wake(e *entry) {
	if e.busy {
		return
	}
	if e.dozing {
		e.dozing = false
		t.dozingBytes -= e.inboxBytes
	}
	e.busy = true
	e.shard.busy++
	t.queue = append(t.queue, e)
	if t.running < maxRunners {
		t.running++
		t.runners.Go(t.run)
	}
}

func (t *table) wakeDozing() {
	for _, e := range t.dozing {
		if e.dozing {
			t.wake(e)
		}
	}
	clear(t.dozing)
	t.dozing = t.dozing[:0]
}

// run gives turns to queued partitions until there are none.
func (t *table) run() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for len(t.queue) > 0 {
		e := t.queue[0]
		t.queue[0], t.queue = nil, t.queue[1:]
		turn, size := t.beginTurn(e)
		t.mu.Unlock()
		ok := e.take(t.services, turn)
		t.mu.Lock()
		t.endTurn(e, turn, size, ok)
	}
	t.running--
}

// isLevel reports whether the partition has been given its every message up to the
// table's clock.
func (e *entry) isLevel() bool { return e.shard.following && e.shed.from == 0 }

func (t *table) beginTurn(e *entry) (turn, int64) {
	n, size := len(e.inbox), e.inboxBytes
	if size > maxTurn {
		for n, size = 0, 0; size < maxTurn; n++ {
			size += footprint(&e.inbox[n])
		}
	}
	next := turn{messages: e.inbox[:n:n], stageUpTo: e.shard.stageUpTo, committed: e.shard.lease.checkpoint()}
	if e.inbox, e.inboxBytes = e.inbox[n:], e.inboxBytes-size; len(e.inbox) == 0 {
		e.inbox, e.lastTurn = nil, min(n, 512)
		if e.isLevel() {
			next.now = t.clock
		}
	}
	return next, size
}

// take reports whether the turn succeeded. If not, the shard is stopped and the
// assembler closed.
func (e *entry) take(s *services, t turn) bool {
	sh := e.shard
	if e.assembler == nil {
		e.assembler = newAssembler(s, sh.lease, e.subject)
	}
	err := sh.ctx.Err()
	if err == nil {
		err = e.assembler.take(sh.ctx, t)
	}
	if err != nil {
		sh.stop(fmt.Errorf("partition %s: %w", e.assembler.id, err))
		e.assembler.close()
	}
	return err == nil
}

func (t *table) endTurn(e *entry, done turn, size int64, ok bool) {
	sh := e.shard
	if ok {
		e.noteState(len(done.messages) > 0)
		t.handled += uint64(len(done.messages))
	} else {
		size += e.inboxBytes
		e.inbox, e.inboxBytes, e.unstaged = nil, 0, 0
	}
	clear(done.messages) // The inbox may share their array.
	if t.inboxBytes -= size; t.inboxBytes < inboxBudget {
		t.room.send()
	}

	e.busy = false
	sh.busy--
	// A stopped shard's assemblers are closed by a last turn, which fails.
	if len(e.inbox) > 0 || ok && sh.ctx.Err() != nil {
		t.wake(e)
	}
	if sh.busy == 0 {
		sh.quiet.send()
	}
}

func (e *entry) noteState(hadMessages bool) {
	a := e.assembler
	e.holdsBack, e.oldest = earliest(a.assembly.holdsBack(), e.shed.from), time.Time{}
	if len(e.inbox) > 0 {
		e.holdsBack, e.oldest = earliest(e.holdsBack, e.inbox[0].Sequence), e.inbox[0].Time
	}
	e.unstaged, e.aborted, e.deadline, e.unfinished = a.assembly.unstaged, a.aborted, a.assembly.deadline(), a.writer != nil
	if hadMessages {
		e.active = time.Now()
	}
}
