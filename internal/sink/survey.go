package sink

import (
	"context"
	"errors"
	"hash/fnv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sched"
	"github.com/sinkworker/sinkworker/internal/sink/endings"
)

// tracedSet holds the partitions that may have staging or an ending. It is a fixed number of bits
// that partitions share by their hashes, so it can wrongly have one, which costs three listings, but
// cannot lose one.
type tracedSet [1 << 14]atomic.Uint64

// hashOf ignores case, as the store may.
func hashOf(id partition.ID) uint64 {
	hash := fnv.New64a()
	hash.Write([]byte(strings.ToLower(id.FlatPath())))
	return hash.Sum64()
}

func (s *tracedSet) bit(id partition.ID) (word *atomic.Uint64, mask uint64) {
	sum := hashOf(id)
	return &s[sum/64%uint64(len(s))], 1 << (sum % 64)
}

func (s *tracedSet) add(id partition.ID) {
	word, mask := s.bit(id)
	word.Or(mask)
}

func (s *tracedSet) has(id partition.ID) bool {
	word, mask := s.bit(id)
	return word.Load()&mask != 0
}

// addListed takes one result of a listing. A partition whose folder cannot be listed is added
// too. Any other error leaves the listing worthless, and is returned.
func (s *tracedSet) addListed(id partition.ID, err error) error {
	if err != nil && (id == partition.ID{} || !errors.Is(err, ErrUnreadable)) {
		return err
	}
	s.add(id)
	return nil
}

// Survey knows which partitions have neither staging nor an ending, as most have not, and so
// spares each of three listings. Of what happens after it began, it knows only what its own
// sink does or sees. It is safe for concurrent use.
type Survey struct {
	sink *RawSink

	mu   sync.Mutex
	runs map[partition.RunID]*runSurvey
	// deletions is how many the sink had been told of when runs was last empty.
	deletions uint64
}

// runSurvey is one look at a run's endings.
type runSurvey struct {
	// turn admits one goroutine at a time, and guards the rest.
	turn          sched.Limiter
	tried, failed bool
	// hasLists means that many of the run's partitions are deleted, and the survey has not read which.
	hasLists bool
}

// Survey lists all of staging. The endings of a run are listed when it is first asked about.
func (s *RawSink) Survey(ctx context.Context) (*Survey, error) {
	for st, err := range s.stagings(ctx, partition.Selector{}) {
		if err := s.traced.addListed(st.id, err); err != nil {
			return nil, err
		}
	}
	return &Survey{sink: s, runs: map[partition.RunID]*runSurvey{}}, nil
}

// Distrust keeps every survey from vouching for a partition that someone else may stage or delete.
func (s *RawSink) Distrust(id partition.ID) { s.traced.add(id) }

// NoteDeletion has every survey look at each run's endings again, before it next vouches for a
// partition of that run.
func (s *RawSink) NoteDeletion() { s.deletions.Add(1) }

// VouchesFor reports whether the partition is known to have neither staging nor an ending.
func (v *Survey) VouchesFor(ctx context.Context, id partition.ID) bool {
	run := v.run(id.RunID)
	if run.turn.Acquire(ctx) != nil {
		return false
	}
	defer run.turn.Release()
	if !run.tried {
		run.tried = true
		run.failed = v.listEndings(ctx, id.RunID, run) != nil
		if run.failed {
			v.forget(id.RunID) // Those who wait do without it, and the next to come tries again.
		}
	}
	return !run.failed && !run.hasLists && !v.sink.traced.has(id)
}

// WritePartition is that of RawSink, for a partition that the survey vouches for.
func (v *Survey) WritePartition(ctx context.Context, id partition.ID) (*PartitionWriter, error) {
	w, err := v.sink.newWriter(ctx, id)
	if err != nil {
		return nil, err
	}
	if err := w.lookInFolder(ctx); err != nil {
		return nil, err
	}
	return w, nil
}

func (v *Survey) listEndings(ctx context.Context, id partition.RunID, run *runSurvey) error {
	for e, err := range v.sink.endings.Glance(ctx, partition.Selector{partition.Run: string(id)}, endings.Abort, endings.Deletion) {
		if e.IsList() {
			run.hasLists = true
		} else if err := v.sink.traced.addListed(e.ID, err); err != nil {
			return err
		}
	}
	return nil
}

// run forgets all runs when it knows too many, which costs only another listing of each.
func (v *Survey) run(id partition.RunID) *runSurvey {
	const mostRuns = 4096
	v.mu.Lock()
	defer v.mu.Unlock()
	if deletions := v.sink.deletions.Load(); deletions != v.deletions {
		v.deletions = deletions
		clear(v.runs)
	}
	if v.runs[id] == nil {
		if len(v.runs) == mostRuns {
			clear(v.runs)
		}
		v.runs[id] = &runSurvey{turn: sched.NewLimiter(v.sink.scheduler, 1)}
	}
	return v.runs[id]
}

func (v *Survey) forget(id partition.RunID) {
	v.mu.Lock()
	defer v.mu.Unlock()
	delete(v.runs, id)
}
