package sched

import (
	"context"
	"sync"
)

// Signal wakes one goroutine. Sends that it has not yet received merge into one.
type Signal chan struct{}

// NewSignal returns a Signal that has not been sent.
func NewSignal() Signal { return make(Signal, 1) }

// Send never blocks.
func (s Signal) Send() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Limiter admits a fixed number of holders at once.
type Limiter struct {
	scheduler Scheduler
	free      chan struct{}
}

// NewLimiter returns a Limiter for n holders.
func NewLimiter(s Scheduler, n int) Limiter {
	l := Limiter{s, make(chan struct{}, n)}
	for range n {
		l.Release()
	}
	return l
}

// Acquire waits for a place. After nil the caller must call Release.
func (l Limiter) Acquire(ctx context.Context) error { return l.scheduler.Wait(ctx, l.free) }

// Release gives a place back.
func (l Limiter) Release() { l.free <- struct{}{} }

// Group owns goroutines, as errgroup.Group does.
type Group struct {
	scheduler Scheduler
	cancel    context.CancelCauseFunc
	idle      Signal

	mu      sync.Mutex
	running int
	err     error
}

// NewGroup returns an empty group, and a context that ends when one of its
// goroutines fails or Wait returns.
func NewGroup(ctx context.Context, s Scheduler) (*Group, context.Context) {
	ctx, cancel := context.WithCancelCause(ctx)
	return &Group{scheduler: s, cancel: cancel, idle: NewSignal()}, ctx
}

// Go runs f concurrently.
func (g *Group) Go(f func() error) {
	g.mu.Lock()
	g.running++
	g.mu.Unlock()
	g.scheduler.Go(func() { g.finish(f()) })
}

func (g *Group) finish(err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if err != nil && g.err == nil {
		g.err = err
		g.cancel(err)
	}
	g.running--
	if g.running == 0 {
		g.idle.Send()
	}
}

// Wait returns the first error once every goroutine has ended. One goroutine may
// call it at a time.
func (g *Group) Wait() error {
	defer g.cancel(nil)
	for {
		g.mu.Lock()
		running, err := g.running, g.err
		g.mu.Unlock()
		if running == 0 {
			return err
		}
		_ = g.scheduler.Wait(context.Background(), g.idle) // That context never ends.
	}
}
