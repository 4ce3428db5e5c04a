package consumer

import (
	"context"
	"sync"
	"time"

	"github.com/sinkworker/sinkworker/internal/sched"
)

// rest slows a worker's periodic jobs down while it has nothing to do. The balancer begins a
// rest, and any goroutine ends it by stirring.
type rest struct {
	scheduler sched.Scheduler

	mu sync.Mutex
	// ended is closed when the rest ends. It is nil unless the worker rests.
	ended   chan struct{}
	stirred time.Time
}

// stir says that there is, or may be, work to do.
func (r *rest) stir() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stirred = r.scheduler.Now()
	if r.ended != nil {
		close(r.ended)
		r.ended = nil
	}
}

// beginAfter begins a rest if nothing has stirred for so long.
func (r *rest) beginAfter(calm time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ended == nil && r.scheduler.Now().Sub(r.stirred) >= calm {
		r.ended = make(chan struct{})
	}
}

// current returns a channel that is closed when the rest ends, or nil if there is no rest.
func (r *rest) current() <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.ended
}

// every calls work until it fails or ctx ends. It pauses for awake after each call or, during a
// rest, until that ends or resting has passed.
func (r *rest) every(ctx context.Context, awake, resting time.Duration, work func() error) error {
	for {
		if err := work(); err != nil {
			return err
		}
		if err := r.pause(ctx, awake, resting); err != nil {
			return err
		}
	}
}

// pause is that between two calls of every.
func (r *rest) pause(ctx context.Context, awake, resting time.Duration) error {
	if r.current() == nil {
		return sched.Sleep(ctx, r.scheduler, awake)
	}
	return r.await(ctx, resting)
}

// await returns nil once the worker does not rest, or after so long.
func (r *rest) await(ctx context.Context, longest time.Duration) error {
	if ended := r.current(); ended != nil {
		limited, cancel := sched.WithTimeout(ctx, r.scheduler, longest)
		defer cancel()
		_ = r.scheduler.Wait(limited, ended) // Either is an end of the wait.
	}
	return context.Cause(ctx)
}
