// Package dispatch decides which partition works next, and how much of the stream each
// shard still needs. It is a plain state machine: it has no goroutine, lock or clock, and
// does no I/O. Its owner feeds it messages and ticks, asks it for turns, and tells it how
// each went.
//
// A message that has been read is in exactly one of four places until its effect is
// durable: a partition's inbox, its running turn, its assembler, or, after an eviction,
// back in the stream alone. Checkpoint stays before all four.
package dispatch

import (
	"math"
	"time"

	"github.com/sinkworker/sinkworker/internal/consumer/assembly"
	"github.com/sinkworker/sinkworker/internal/events"
)

// Config holds a Dispatcher's settings.
type Config struct {
	// Shards is how many the stream has.
	Shards int
	// CheckpointInterval is how old rows get before they are staged, and how long a
	// partition stays open without a message.
	CheckpointInterval time.Duration
	// InboxBudget is the memory for messages that are read and not yet handled.
	InboxBudget int64
	// MaxOpen is the number of unfinished partitions beyond which all are staged and
	// closed.
	MaxOpen int
}

// Rows need no prompt attention and are cheaper in bulk, so a partition batches them.
// It gets a turn at any other message, at batchSize bytes of rows, at the next tick, or
// when all batches together reach batchBudget.
func (c Config) batchSize() int64   { return c.InboxBudget / 256 }
func (c Config) batchBudget() int64 { return c.InboxBudget / 4 }

// turnSize is how many bytes of messages a turn takes. A partition with less than that
// queued is not worth evicting.
func (c Config) turnSize() int64 { return c.InboxBudget / 32 }

// Dispatcher holds a worker's shards and their open partitions. It serves one goroutine
// at a time.
type Dispatcher struct {
	config Config
	// shards has the owned ones by number, and nil for the others.
	shards []*shard
	reader reader

	inboxBytes, batchedBytes int64
	// batching and queued list the partitions in those states, and may also list some
	// that have left them.
	batching, queued []member
	// handled counts the messages of finished turns.
	handled uint64
}

// member is a partition together with its shard.
type member struct {
	shard     *shard
	partition *partition
}

// New returns a Dispatcher without shards.
func New(config Config) *Dispatcher {
	return &Dispatcher{config: config, shards: make([]*shard, config.Shards)}
}

// Add begins a shard at its committed checkpoint. It is read from the next Restart on.
func (d *Dispatcher) Add(number int, checkpoint uint64) {
	d.shards[number] = newShard(number, checkpoint)
}

// Drain stops reading a shard and has all of it staged. It reports whether the shard
// has turns left.
func (d *Dispatcher) Drain(number int) bool {
	sh := d.shards[number]
	d.stopReading(sh)
	sh.stageUpTo = math.MaxUint64
	for _, p := range sh.open {
		if len(p.inbox) > 0 || p.progress.Unstaged != 0 {
			d.enqueue(sh, p)
		}
	}
	return d.Busy(number)
}

// Busy reports whether a turn of the shard is queued or running.
func (d *Dispatcher) Busy(number int) bool { return d.shards[number].busy > 0 }

// Remove forgets a shard and its queued turns. Running ones must still be finished or
// failed.
func (d *Dispatcher) Remove(number int) {
	sh := d.shards[number]
	d.stopReading(sh)
	for _, p := range sh.open {
		d.abandon(sh, p)
	}
	d.shards[number] = nil
}

func (d *Dispatcher) stopReading(sh *shard) {
	if sh.state != leaving {
		sh.read, sh.state = sh.readUpTo(d.reader.position), leaving
		d.reader.restartWanted = true
	}
}

// Checkpoint returns a sequence up to which the shard needs no message any more. It is
// the only source of what the broker may delete.
//
// An error is a failed assertion. The sequence is then the committed one, and the shard
// must be read again from there.
func (d *Dispatcher) Checkpoint(number int) (uint64, error) {
	sh := d.shards[number]
	checkpoint := sh.readUpTo(d.reader.position)
	for _, p := range sh.open {
		if needs := p.needs(); needs != 0 {
			checkpoint = min(checkpoint, needs-1)
		}
	}
	if err := sh.audit(checkpoint); err != nil {
		return sh.committed, err
	}
	return checkpoint, nil
}

// Committed notes that the broker has stored a checkpoint of the shard.
func (d *Dispatcher) Committed(number int, checkpoint uint64) {
	d.shards[number].committed = checkpoint
}

// Restart is called when the reader is about to start afresh. It returns what to read:
// every shard that is not leaving, from the lowest position that a shard or an evicted
// partition needs.
func (d *Dispatcher) Restart() Reading {
	lowest := uint64(math.MaxUint64)
	for sh := range d.owned {
		sh.read = sh.readUpTo(d.reader.position)
		if sh.state == leaving {
			continue
		}
		sh.state = following
		lowest = min(lowest, sh.read)
		for _, p := range sh.open {
			if p.eviction.beginRereading() {
				lowest = min(lowest, p.eviction.from-1)
			}
		}
	}
	d.reader.restart(lowest)
	return d.Reading()
}

// TakeRestartRequest reports whether what there is to read has changed since the last
// call, other than by Add.
func (d *Dispatcher) TakeRestartRequest() bool {
	wanted := d.reader.restartWanted
	d.reader.restartWanted = false
	return wanted
}

// Reading returns what the reader reads now.
func (d *Dispatcher) Reading() Reading {
	r := Reading{Position: d.reader.position}
	for sh := range d.owned {
		if sh.state == following {
			r.Shards = append(r.Shards, sh.number)
			r.Furthest = max(r.Furthest, sh.readUpTo(d.reader.position))
		}
	}
	return r
}

// Deliver hands the reader's next messages to their partitions. They are all that the
// shards being read have up to position.
func (d *Dispatcher) Deliver(messages []events.Message, position uint64) {
	for i := range messages {
		msg := &messages[i]
		if sh := d.shard(msg.Shard); sh != nil && sh.state == following {
			d.route(sh, msg)
		}
		d.reader.advance(msg.Sequence, msg.Time)
	}
	d.reader.advance(position, time.Time{})
	if d.batchedBytes >= d.config.batchBudget() {
		d.enqueueBatches()
	}
}

// HasRoom reports whether the reader may go on.
func (d *Dispatcher) HasRoom() bool { return d.inboxBytes < d.config.InboxBudget }

func (d *Dispatcher) route(sh *shard, msg *events.Message) {
	subject := msg.Partition()
	p := sh.bySubject[subject]
	switch {
	case p != nil && p.eviction.state != resident:
		if !p.eviction.admit(msg.Sequence) {
			return
		}
	case msg.Sequence <= sh.readUpTo(d.reader.position):
		return // The reader has gone back for another shard or partition.
	case p == nil:
		p = sh.add(subject)
	}

	size := p.post(msg)
	d.inboxBytes += size
	if p.state == idle {
		p.state = batching
		d.batching = append(d.batching, member{sh, p})
	}
	if p.state == batching {
		d.batchedBytes += size
	}
	if msg.Kind != events.Rows || p.inboxBytes >= d.config.batchSize() {
		d.enqueue(sh, p)
	}
}

// enqueue gives a partition a turn, unless it has one coming.
func (d *Dispatcher) enqueue(sh *shard, p *partition) {
	switch p.state {
	case queued, running, abandoned:
		return
	case batching:
		d.batchedBytes -= p.inboxBytes
	case idle:
	}
	p.state = queued
	sh.busy++
	d.queued = append(d.queued, member{sh, p})
}

func (d *Dispatcher) enqueueBatches() {
	for _, m := range d.batching {
		if m.partition.state == batching {
			d.enqueue(m.shard, m.partition)
		}
	}
	clear(d.batching)
	d.batching = d.batching[:0]
}

// Turn is a turn of one partition. Its messages are valid until it is finished or failed.
type Turn struct {
	Shard int
	// Subject is that of the partition's messages, without their last token.
	Subject string
	Work    assembly.Turn

	of    member
	bytes int64
}

// Next begins the turn that has been queued longest, if there is one.
func (d *Dispatcher) Next() (Turn, bool) {
	for len(d.queued) > 0 {
		sh, p := d.queued[0].shard, d.queued[0].partition
		d.queued[0], d.queued = member{}, d.queued[1:]
		if p.state != queued {
			continue
		}
		p.state = running
		t := Turn{Shard: sh.number, Subject: p.subject, of: member{sh, p}}
		t.Work.Messages, t.bytes = p.takeFromInbox(d.config.turnSize())
		t.Work.StageUpTo, t.Work.Committed = sh.stageUpTo, sh.committed
		if sh.caughtUp(p) {
			t.Work.Now = d.reader.clock
		}
		return t, true
	}
	return Turn{}, false
}

// Finish ends a turn that did all its work. now is by the clock that Tick is given.
func (d *Dispatcher) Finish(t Turn, progress assembly.Progress, now time.Time) {
	sh, p := t.of.shard, t.of.partition
	if p.state == running {
		d.handled += uint64(len(t.Work.Messages))
		p.finishTurn(progress, now)
		sh.busy--
		if len(p.inbox) > 0 {
			d.enqueue(sh, p)
		}
	}
	d.free(t)
}

// Fail ends a turn that did not. The partition gets no more, and holds the checkpoint
// back until its shard is removed.
func (d *Dispatcher) Fail(t Turn) {
	d.abandon(t.of.shard, t.of.partition)
	d.free(t)
}

func (d *Dispatcher) free(t Turn) {
	clear(t.Work.Messages) // The inbox may share their array, and would keep their bodies alive.
	d.inboxBytes -= t.bytes
}

// abandon frees a partition's inbox for good.
func (d *Dispatcher) abandon(sh *shard, p *partition) {
	switch p.state {
	case batching:
		d.batchedBytes -= p.inboxBytes
	case queued, running:
		sh.busy--
	case idle, abandoned:
	}
	p.state = abandoned
	if len(p.inbox) > 0 {
		d.inboxBytes -= p.evict(0, math.MaxUint64)
	}
}

// Tick queues the turns that time has made due, and closes partitions that have nothing
// to do. now is by any clock that never goes back.
func (d *Dispatcher) Tick(now time.Time, stream Stream) Ticked {
	d.reader.observe(stream.Last, stream.Now)
	d.enqueueBatches()
	crowded := d.Summary().Open > d.config.MaxOpen
	var ticked Ticked
	for sh := range d.owned {
		position := sh.readUpTo(d.reader.position)
		sh.stageOlderThan(d.config.CheckpointInterval, now, position)
		if crowded {
			sh.stageUpTo = max(sh.stageUpTo, position)
		}
		if stream.underPressure() {
			// Staging everything would only slow the reading of a stream that is full of
			// unread messages, so stage just what holds back a quarter of it.
			sh.stageUpTo = max(sh.stageUpTo, position-min(position, stream.quarter()))
			if checkpoint, err := d.Checkpoint(sh.number); err != nil || checkpoint > sh.committed {
				ticked.Commit = append(ticked.Commit, sh.number)
			}
		}
		for _, p := range sh.open {
			d.tendEviction(sh, p, now, stream.Last)
			if p.state == idle && sh.isDue(p, d.reader.clock) {
				d.enqueue(sh, p)
			}
		}
		ticked.Closed = sh.closeIdle(ticked.Closed, func(p *partition) bool {
			return !p.progress.Unfinished || crowded || now.Sub(p.active) >= d.config.CheckpointInterval
		})
	}
	return ticked
}

// tendEviction moves a partition through the states of eviction. last is the stream's
// last sequence.
func (d *Dispatcher) tendEviction(sh *shard, p *partition, now time.Time, last uint64) {
	switch e := &p.eviction; {
	case p.isBusy() && p.inboxBytes >= d.config.turnSize():
		if p.inboxWaited(now) >= evictAfter && !d.HasRoom() {
			d.inboxBytes -= p.evict(len(p.inbox)/2, last)
		}
	case e.state == evicted && p.state == idle && d.reader.position >= e.until:
		e.state = wanted
		d.reader.restartWanted = true
	case e.state == rereading && sh.state == following && d.reader.position >= sh.read:
		*e = eviction{}
	}
}

// Summary returns the Dispatcher at a glance.
func (d *Dispatcher) Summary() Summary {
	s := Summary{Handled: d.handled, Position: d.reader.position, Clock: d.reader.clock}
	for sh := range d.owned {
		s.Shards++
		s.Following = s.Following || sh.state == following
		for _, p := range sh.open {
			s.count(p)
		}
	}
	return s
}

// owned yields the shards in order.
func (d *Dispatcher) owned(yield func(*shard) bool) {
	for _, sh := range d.shards {
		if sh != nil && !yield(sh) {
			return
		}
	}
}

// shard returns nil for a number that is not owned, or not a shard's at all.
func (d *Dispatcher) shard(number int) *shard {
	if number < 0 || number >= len(d.shards) {
		return nil
	}
	return d.shards[number]
}
