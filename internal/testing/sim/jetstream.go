package sim

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/lease"
)

var (
	errFull          = errors.New("maximum messages exceeded")
	errNoStream      = errors.New("stream not found")
	errWrongRevision = errors.New("wrong last sequence")
)

// rawStream is the stream RAW.
type rawStream struct {
	origin uint64
	shards int
	// capacity is how many messages it holds.
	capacity int
	// messages has consecutive sequences from first.
	first    uint64
	messages []events.Message
}

func newRawStream(origin uint64, shards, capacity int) *rawStream {
	return &rawStream{origin: origin, shards: shards, capacity: capacity, first: origin}
}

func (s *rawStream) clone() *rawStream {
	clone := *s
	clone.messages = slices.Clone(s.messages)
	return &clone
}

func (s *rawStream) last() uint64 { return s.first + uint64(len(s.messages)) - 1 }

func (s *rawStream) publish(subject string, header map[string][]string, body []byte, now time.Time) (events.Message, error) {
	if len(s.messages) >= s.capacity {
		return events.Message{}, errFull
	}
	msg := events.Message{
		Sequence: s.last() + 1, Time: now, Shard: broker.ShardOf(subject, s.shards),
		Subject: subject, Header: header, Body: body, Size: len(subject) + len(body),
	}
	msg.Interpret()
	s.messages = append(s.messages, msg)
	return msg, nil
}

// after returns the messages after a sequence. Those that were trimmed leave no trace.
func (s *rawStream) after(sequence uint64) []events.Message {
	return s.messages[min(max(sequence+1, s.first)-s.first, uint64(len(s.messages))):]
}

func (s *rawStream) message(sequence uint64) (events.Message, error) {
	if sequence < s.first || sequence > s.last() {
		return events.Message{}, broker.ErrNoMessage
	}
	return s.messages[sequence-s.first], nil
}

func (s *rawStream) trim(last uint64) {
	s.messages, s.first = s.after(last), max(s.first, last+1)
}

func (s *rawStream) state(now time.Time) broker.Raw {
	raw := broker.Raw{
		Origin: s.origin, Shards: s.shards, First: s.first, Last: s.last(), Now: now,
		Usage: float64(len(s.messages)) / float64(s.capacity), Full: len(s.messages) >= s.capacity,
	}
	if len(s.messages) > 0 {
		raw.FirstTime, raw.LastTime = s.messages[0].Time, s.messages[len(s.messages)-1].Time
	}
	return raw
}

// stateBucket is the bucket RAW_STATE.
type stateBucket struct {
	revision uint64
	listing  lease.Listing
}

func newStateBucket(firstRevision uint64) *stateBucket {
	return &stateBucket{firstRevision - 1, lease.Listing{Shards: map[int]lease.Shard{}, Workers: map[string]lease.Worker{}}}
}

func (b *stateBucket) clone() *stateBucket { return &stateBucket{b.revision, b.list()} }

func (b *stateBucket) stamp(now time.Time) lease.Stamp {
	b.revision++
	return lease.Stamp{Revision: b.revision, Written: now}
}

func (b *stateBucket) swap(shard int, state lease.Shard, now time.Time) (uint64, error) {
	if state.Revision != b.listing.Shards[shard].Revision {
		return 0, errWrongRevision
	}
	state.Stamp = b.stamp(now)
	b.listing.Shards[shard] = state
	return state.Revision, nil
}

func (b *stateBucket) putWorker(state lease.Worker, now time.Time) uint64 {
	state.Stamp = b.stamp(now)
	if state.Joined == 0 {
		state.Joined = state.Revision
	}
	b.listing.Workers[state.ID] = state
	return state.Revision
}

func (b *stateBucket) forgetWorker(state lease.Worker) {
	if b.listing.Workers[state.ID].Revision <= state.Revision {
		delete(b.listing.Workers, state.ID)
	}
}

func (b *stateBucket) writtenAfter(revision uint64) (keys int) {
	for _, shard := range b.listing.Shards {
		if shard.Revision > revision {
			keys++
		}
	}
	for _, worker := range b.listing.Workers {
		if worker.Revision > revision {
			keys++
		}
	}
	return keys
}

func (b *stateBucket) list() lease.Listing {
	return lease.Listing{Shards: maps.Clone(b.listing.Shards), Workers: maps.Clone(b.listing.Workers)}
}

// server is the broker.
type server struct {
	kernel *kernel
	// clockError is how far its clock is ahead.
	clockError time.Duration
	// shards and capacity are those of the next RAW to be created.
	shards, capacity int
	origins          uint64
	// raw and state are nil while they are deleted. So, in effect, are RAW_EVENTS and RAW_DLQ
	// while outputsLost is set.
	raw         *rawStream
	state       *stateBucket
	outputsLost bool
	events      eventStream
	consumers   map[string]*durable
	// setAsideFull means that RAW_SET_ASIDE takes no more.
	setAsideFull bool
	// displaced is the RAW whose place a backup has just taken, or nil.
	displaced *rawStream
	// watchers are told of each change to RAW.
	watchers []*watcher
}

type watcher struct{ notify func() }

func newServer(k *kernel, shards, capacity int) *server {
	s := &server{kernel: k, shards: shards, capacity: capacity, events: eventStream{created: k.now}, consumers: map[string]*durable{}}
	s.ensure()
	return s
}

// ensure creates the assets that are missing.
func (s *server) ensure() {
	first := s.nextOrigin()
	if s.raw == nil {
		s.raw = newRawStream(first, s.shards, s.capacity)
	}
	if s.state == nil {
		s.state = newStateBucket(first)
	}
	if s.outputsLost {
		s.events = eventStream{created: s.kernel.now}
		clear(s.consumers)
	}
	s.outputsLost = false
}

// nextOrigin stands in for the time of creation, with numbers that are easier to read.
func (s *server) nextOrigin() uint64 {
	s.origins++
	return s.origins * 10_000
}

func (s *server) now() time.Time { return s.kernel.now.Add(s.clockError) }

func (s *server) publish(subject string, header map[string][]string, body []byte) (events.Message, error) {
	if s.raw == nil {
		return events.Message{}, errNoStream
	}
	defer s.notify()
	return s.raw.publish(subject, header, body, s.now())
}

func (s *server) notify() {
	for _, w := range s.watchers {
		w.notify()
	}
}

// watch has notify called at each new message, until stop is.
func (s *server) watch(notify func()) (stop func()) {
	w := &watcher{notify}
	s.watchers = append(s.watchers, w)
	return func() { s.watchers = slices.DeleteFunc(s.watchers, func(other *watcher) bool { return other == w }) }
}
