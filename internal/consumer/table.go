package consumer

import (
	"context"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/sinkworker/sinkworker/internal/events"
)

const (
	// inboxBudget is the memory for messages that are read and not yet handled.
	inboxBudget = 32 << 20
	// Rows need no prompt attention, and are cheaper in bulk. A partition is woken
	// by an end, by wakeSize bytes of rows, by the next tick, or when the rows of
	// all such partitions reach dozeBudget.
	wakeSize   = 128 << 10
	dozeBudget = inboxBudget / 4
)

// footprint estimates the memory that a message takes.
func footprint(msg *events.Message) int64 {
	const message, header = 256, 256
	return int64(msg.Size + message + header*len(msg.Header))
}

// table holds a worker's shards and their open partitions, and is the only state
// that its goroutines share. Nothing waits for I/O while holding its mutex.
type table struct {
	services *services
	// changed has the reader start afresh, and room tells it that the inboxes have
	// shrunk.
	changed, room signal
	runners       sync.WaitGroup

	mu     sync.Mutex
	shards map[int]*shard
	// position and clock are the sequence and the broker's time up to which the
	// following shards have been read.
	position uint64
	clock    time.Time
	// expected is a time that the clock reaches when the position does a sequence.
	expected mark

	inboxBytes, dozingBytes int64
	dozing                  []*entry
	queue                   []*entry
	running                 int
	// handled counts the messages that assemblers are done with.
	handled uint64
}

func newTable(s *services) *table {
	return &table{services: s, changed: newSignal(), room: newSignal(), shards: map[int]*shard{}}
}

// add begins a shard at its lease's checkpoint.
func (t *table) add(l *lease) *shard {
	sh := &shard{lease: l, leave: newSignal(), quiet: newSignal(), partitions: map[string]*entry{}, read: l.checkpoint()}
	sh.ctx, sh.stop = context.WithCancelCause(context.Background())
	t.mu.Lock()
	defer t.mu.Unlock()
	t.shards[l.shard] = sh
	return sh
}

// remove forgets a shard that has been stopped, and returns its last checkpoint.
func (t *table) remove(sh *shard) uint64 {
	t.mu.Lock()
	t.unfollow(sh)
	checkpoint := t.checkpointLocked(sh)
	delete(t.shards, sh.lease.shard)
	// A runner closes each partition once it finds the shard stopped.
	for _, e := range sh.partitions {
		t.wake(e)
	}
	t.mu.Unlock()
	return checkpoint
}

// drain stops reading a shard and has all of it staged. It reports whether there
// is work left.
func (t *table) drain(sh *shard) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.unfollow(sh)
	sh.stageUpTo = math.MaxUint64
	for _, e := range sh.partitions {
		if len(e.inbox) > 0 || e.unstaged != 0 {
			t.wake(e)
		}
	}
	return sh.busy > 0
}

func (t *table) unfollow(sh *shard) {
	if !sh.leaving {
		sh.read, sh.following, sh.leaving = t.positionOf(sh), false, true
		t.changed.send()
	}
}

// owned returns the shards, in order, and which of them are not leaving.
func (t *table) owned() (all []int, staying []*shard) {
	t.mu.Lock()
	defer t.mu.Unlock()
	all = slices.Sorted(maps.Keys(t.shards))
	for _, number := range all {
		if sh := t.shards[number]; !sh.leaving {
			staying = append(staying, sh)
		}
	}
	return all, staying
}

func (t *table) positionOf(sh *shard) uint64 {
	if sh.following {
		return max(sh.read, t.position)
	}
	return sh.read
}

// checkpoint returns a sequence up to which the shard needs no message any more.
func (t *table) checkpoint(sh *shard) uint64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.checkpointLocked(sh)
}

func (t *table) checkpointLocked(sh *shard) uint64 {
	checkpoint := t.positionOf(sh)
	for _, e := range sh.partitions {
		if e.holdsBack != 0 {
			checkpoint = min(checkpoint, e.holdsBack-1)
		}
	}
	return checkpoint
}
