package webui

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/sinkworker/sinkworker/internal/claim"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/query"
	"github.com/sinkworker/sinkworker/internal/sched"
	"github.com/sinkworker/sinkworker/internal/sink"
)

const (
	// probePatience is how soon the broker and the store must answer to count as up, and
	// probePause how often they are tried while a page waits. So a page waits for one that has
	// frozen no longer than the sum.
	probePatience, probePause = 2 * time.Second, 500 * time.Millisecond
	// mostQuestions bounds those that are open at once, and so the memory.
	mostQuestions = 4
)

// source is the pages' only way to the broker and the store. It knows which of the two answer.
type source struct {
	// ctx is the server's, since an answer is for more than the request that first asked.
	ctx    context.Context
	system query.System
	open   *semaphore.Weighted

	// presence and ownership spare the store a probe for each page.
	presence, ownership cache[struct{}, struct{}]

	mu      sync.Mutex
	current *view
	// damaged has the partitions whose files were last found so.
	damaged map[partition.ID]bool
}

func newSource(ctx context.Context, system query.System) *source {
	return &source{ctx: ctx, system: system.Remembering(), open: semaphore.NewWeighted(mostQuestions), damaged: map[partition.ID]bool{}}
}

// wait returns when no question is open.
func (s *source) wait() { _ = s.open.Acquire(context.Background(), mostQuestions) }

// consult calls use with the view of what answers, and why the rest does not. If that changes
// meanwhile, the view's questions fail at once, and use is called again. It reports false if
// ctx ends first.
func (s *source) consult(ctx context.Context, use func(v *view, down []query.Unchecked)) bool {
	for {
		v, down := s.look(ctx)
		if v == nil {
			return false
		}
		s.whileWatching(ctx, func() { use(v, down) })
		if v.ctx.Err() == nil {
			return true
		}
	}
}

func (s *source) whileWatching(ctx context.Context, work func()) {
	var watcher sync.WaitGroup
	defer watcher.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	watcher.Go(func() {
		for sched.Sleep(ctx, sched.System{}, probePause) == nil {
			s.look(ctx)
		}
	})
	work()
}

// look probes the broker and the store, and ends the current view if it no longer fits. It
// returns no view once ctx has ended, since a probe that was cut short says nothing.
func (s *source) look(ctx context.Context) (*view, []query.Unchecked) {
	system, down := s.answering(ctx)
	if ctx.Err() != nil || s.ctx.Err() != nil {
		return nil, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current != nil && s.current.system != system {
		s.current.end()
		s.current = nil
	}
	if s.current == nil {
		s.current = newView(s, system)
	}
	return s.current, down
}

// answering returns the system without what does not answer. It also leaves out a store that is
// not the workers', in which every run would seem to be absent.
func (s *source) answering(ctx context.Context) (system query.System, down []query.Unchecked) {
	system = s.system
	var noBroker error
	var probe sync.WaitGroup
	probe.Go(func() { noBroker = s.probeBroker(ctx) })
	noStore := s.probeStore(&s.presence, system.Sink.CheckPresent)
	probe.Wait()
	if noBroker != nil {
		system.Broker, down = nil, append(down, query.Unchecked{What: query.TheBroker, Why: noBroker.Error()})
	} else if noStore == nil || errors.Is(noStore, sink.ErrNoStore) {
		other := s.probeStore(&s.ownership, func(ctx context.Context) error { return claim.RefuseOther(ctx, s.system.Broker, s.system.Sink) })
		noStore = cmp.Or(other, noStore)
	}
	if noStore != nil {
		system.Sink, down = nil, append(down, query.Unchecked{What: query.TheStore, Why: noStore.Error()})
	}
	return system, down
}

var errSilent = errors.New("no NATS server answers")

func (s *source) probeBroker(ctx context.Context) error {
	if !s.system.Broker.Conn().IsConnected() {
		return errSilent
	}
	ctx, cancel := context.WithTimeout(ctx, probePatience)
	defer cancel()
	_, err := s.system.Broker.EventStream(ctx)
	if errors.Is(err, context.DeadlineExceeded) {
		return errSilent
	}
	return err
}

func (s *source) probeStore(c *cache[struct{}, struct{}], probe func(context.Context) error) error {
	_, err := c.get(struct{}{}, func() (struct{}, error) {
		ctx, cancel := context.WithTimeout(s.ctx, probePatience)
		defer cancel()
		return struct{}{}, probe(ctx)
	})
	return err
}

func (s *source) noteDamage(id partition.ID, damaged bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if damaged {
		s.damaged[id] = true
	} else {
		delete(s.damaged, id)
	}
}

func (s *source) knownDamage() map[partition.ID]bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.damaged)
}
