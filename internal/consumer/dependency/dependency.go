// Package dependency makes a worker's calls to storage and to the broker. It tries them
// again without end, and knows whether any is failing.
package dependency

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"go.opentelemetry.io/otel/metric"

	"github.com/sinkworker/sinkworker/internal/retry"
	"github.com/sinkworker/sinkworker/internal/sched"
)

// Dependency is storage or the broker. It is safe for concurrent use.
type Dependency struct {
	name      string
	scheduler sched.Scheduler
	log       *slog.Logger
	failures  metric.Int64Counter

	mu sync.Mutex
	// failing counts the calls that are being tried again, and since is when it left 0.
	failing int
	since   time.Time
	latest  error
	logged  time.Time
}

// New returns a Dependency that logs its failures under a name, and counts them.
func New(name string, s sched.Scheduler, log *slog.Logger, failures metric.Int64Counter) *Dependency {
	return &Dependency{name: name, scheduler: s, log: log, failures: failures}
}

// Retry calls try until it succeeds, its error is final, or ctx ends.
func (d *Dependency) Retry(ctx context.Context, try func() error) error {
	counted := false
	err := retry.Policy{Scheduler: d.scheduler}.Do(ctx, func() error {
		err := try()
		if err == nil || retry.IsFinal(err) || ctx.Err() != nil {
			return err
		}
		if !counted {
			counted = true
			d.beginFailing(err)
		}
		d.Failed(ctx, err)
		return err
	})
	if counted {
		d.endFailing()
	}
	return err
}

func (d *Dependency) beginFailing(err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.failing == 0 {
		d.since, d.latest = d.scheduler.Now(), err
	}
	d.failing++
}

func (d *Dependency) endFailing() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.failing--
}

// Failed counts a failure, and logs it unless another was logged lately.
func (d *Dependency) Failed(ctx context.Context, err error) {
	const logInterval = 5 * time.Second
	d.failures.Add(ctx, 1)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.latest = err
	if now := d.scheduler.Now(); now.Sub(d.logged) > logInterval {
		d.logged = now
		d.log.WarnContext(ctx, d.name+" is failing; retrying", "calls", d.failing, "error", err)
	}
}

// Trouble returns for how long calls have been failing, and why. The error is nil if
// none is.
func (d *Dependency) Trouble() (time.Duration, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.failing == 0 {
		return 0, nil
	}
	return d.scheduler.Now().Sub(d.since), fmt.Errorf("%s is failing: %w", d.name, d.latest)
}

// Limited is a share of a Dependency that takes only so many calls at once.
type Limited struct {
	dependency *Dependency
	limiter    sched.Limiter
}

// Limit returns a share of d for n calls at once.
func (d *Dependency) Limit(n int) Limited { return Limited{d, sched.NewLimiter(d.scheduler, n)} }

// Retry is Dependency.Retry. A call keeps its place during each try, and not between them.
func (l Limited) Retry(ctx context.Context, try func() error) error {
	return l.dependency.Retry(ctx, func() error { return l.Once(ctx, try) })
}

// Once makes a call a single time. Its failure is not counted.
func (l Limited) Once(ctx context.Context, try func() error) error {
	if err := l.limiter.Acquire(ctx); err != nil {
		return err
	}
	defer l.limiter.Release()
	return try()
}
