package dispatch

import (
	"math"

	"github.com/sinkworker/sinkworker/internal/events"
)

// inboxes counts the memory of all partitions' inboxes and turns, and keeps the order in which
// partitions get their turns.
//
// Rows need no prompt attention and are cheaper in bulk, so a partition batches them. It is
// queued at any other message, at batchSize bytes of rows, at the next tick, or when all
// batches together reach batchBudget.
type inboxes struct {
	budget              int64
	bytes, batchedBytes int64
	// batching and queued list the partitions in those states, and may also list some that have
	// left them.
	batching, queued []member
}

func (in *inboxes) batchSize() int64   { return in.budget / 256 }
func (in *inboxes) batchBudget() int64 { return in.budget / 4 }

// turnSize is how many bytes of messages a turn takes. A partition with less than that queued
// is not worth evicting.
func (in *inboxes) turnSize() int64 { return in.budget / 32 }

func (in *inboxes) hasRoom() bool { return in.bytes < in.budget }

// post puts a message in a partition's inbox.
func (in *inboxes) post(sh *shard, p *partition, msg *events.Message) {
	size := p.post(msg)
	in.bytes += size
	if p.state == idle {
		p.state = batching
		in.batching = append(in.batching, member{sh, p})
	}
	if p.state == batching {
		in.batchedBytes += size
	}
	if msg.Kind != events.Rows || p.inboxBytes >= in.batchSize() {
		in.enqueue(sh, p)
	}
}

// enqueue gives a partition a turn, unless it has one coming.
func (in *inboxes) enqueue(sh *shard, p *partition) {
	switch p.state {
	case queued, running, abandoned:
		return
	case batching:
		in.batchedBytes -= p.inboxBytes
	case idle:
	}
	p.state = queued
	sh.busy++
	in.queued = append(in.queued, member{sh, p})
}

func (in *inboxes) enqueueBatches() {
	for _, m := range in.batching {
		if m.partition.state == batching {
			in.enqueue(m.shard, m.partition)
		}
	}
	clear(in.batching)
	in.batching = in.batching[:0]
}

// dequeue returns the partition that has been queued longest, which is then running.
func (in *inboxes) dequeue() (member, bool) {
	for len(in.queued) > 0 {
		m := in.queued[0]
		in.queued[0], in.queued = member{}, in.queued[1:]
		if m.partition.state == queued {
			m.partition.state = running
			return m, true
		}
	}
	return member{}, false
}

// evict is the partition's, for one that is not batching.
func (in *inboxes) evict(p *partition, keep int, from, until uint64) {
	in.bytes -= p.evict(keep, from, until)
}

// abandon frees a partition's inbox for good.
func (in *inboxes) abandon(sh *shard, p *partition) {
	switch p.state {
	case batching:
		in.batchedBytes -= p.inboxBytes
	case queued, running:
		sh.busy--
	case idle, abandoned:
	}
	p.state = abandoned
	if len(p.inbox) > 0 {
		in.evict(p, 0, p.inbox[0].Sequence, math.MaxUint64)
	}
}
