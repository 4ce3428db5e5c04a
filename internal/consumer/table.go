package consumer

import (
	"context"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sinkworker/sinkworker/internal/broker"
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
func footprint(msg *broker.Message) int64 {
	const message, header = 192, 256
	return int64(msg.Size + message + header*len(msg.Header))
}

// table holds a worker's shards and their open partitions, and is the only state
// that its goroutines share. Nothing waits for I/O while holding its mutex.
type table struct {
	services *services
	// changed tells the reader that the set of shards has, and room that the inboxes
	// have shrunk.
	changed, room signal
	runners       sync.WaitGroup

	mu     sync.Mutex
	shards map[int]*shard
	// position and clock are the sequence and the broker's time up to which the
	// following shards have been read. feed counts the reader's fresh starts.
	position uint64
	clock    time.Time
	feed     int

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

// reading describes what the reader reads.
type reading struct {
	feed   int
	shards []int
	// position is the lowest of the shards' positions, and furthest the highest.
	position, furthest uint64
}

// follow makes a fresh start with all shards that are not leaving.
func (t *table) follow() reading {
	t.mu.Lock()
	defer t.mu.Unlock()
	lowest := uint64(math.MaxUint64)
	for _, sh := range t.shards {
		if sh.read, sh.following = t.positionOf(sh), !sh.leaving; sh.following {
			lowest = min(lowest, sh.read)
		}
	}
	t.feed++
	t.position, t.clock = lowest, time.Time{}
	return t.readingLocked()
}

func (t *table) reading() reading {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.readingLocked()
}

func (t *table) readingLocked() reading {
	r := reading{feed: t.feed, position: t.position}
	for number, sh := range t.shards {
		if sh.following {
			r.shards, r.furthest = append(r.shards, number), max(r.furthest, t.positionOf(sh))
		}
	}
	slices.Sort(r.shards)
	return r
}

// advance takes the news that r's shards have no message from its position up to
// sequence, which was the stream's last at the broker's time now.
func (t *table) advance(r reading, sequence uint64, now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if r.feed == t.feed {
		t.advanceLocked(sequence, now)
	}
}

func (t *table) advanceLocked(sequence uint64, now time.Time) {
	if t.position = max(t.position, sequence); now.After(t.clock) {
		t.clock = now
	}
}

// deliver hands the reader's next messages to their partitions, and reports
// whether there is room for more.
func (t *table) deliver(messages []broker.Message) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	for i := range messages {
		msg := &messages[i]
		if sh := t.shards[msg.Shard]; sh != nil && sh.following && msg.Sequence > t.positionOf(sh) {
			t.post(sh, msg)
		}
		t.advanceLocked(msg.Sequence, msg.Time)
	}
	if t.dozingBytes >= dozeBudget {
		t.wakeDozing()
	}
	return t.inboxBytes < inboxBudget
}

func (t *table) post(sh *shard, msg *broker.Message) {
	subject, kind := splitKind(msg.Subject)
	e := sh.partitions[subject]
	if e == nil {
		subject = strings.Clone(subject)
		e = &entry{shard: sh, subject: subject}
		sh.partitions[subject] = e
	}
	size := footprint(msg)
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
	if kind != events.Rows || e.inboxBytes >= wakeSize {
		t.wake(e)
	}
}
