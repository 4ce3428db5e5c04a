package consumer

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
	"go.opentelemetry.io/otel/metric"

	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/sink"
)

// answers are the errors that say something, so that trying again would only
// repeat them. Any other is a failure of storage or of the broker.
var answers = []error{
	sink.ErrNotFound, sink.ErrFinalized, sink.ErrConflict, sink.ErrCountMismatch, sink.ErrDigestMismatch,
	sink.ErrDamaged, sink.ErrReopen, sink.ErrClosed, broker.ErrNoMessage, broker.ErrUnusable,
	errLeaseLost, errStreamReplaced, errCannotJoin,
}

func isAnswer(err error) bool {
	return slices.ContainsFunc(answers, func(answer error) bool { return errors.Is(err, answer) })
}

// dependency is storage or the broker. It retries calls without end, and knows
// whether any is failing.
type dependency struct {
	name     string
	log      *slog.Logger
	failures metric.Int64Counter

	mu      sync.Mutex
	failing int // calls being retried
	since   time.Time
	latest  error
	logged  time.Time
}

// retry calls try until it succeeds, gives an answer, or ctx ends.
func (d *dependency) retry(ctx context.Context, try func() error) error {
	var pauses *backoff.ExponentialBackOff
	for {
		err := try()
		if err == nil || isAnswer(err) {
			return err
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if pauses == nil {
			pauses = &backoff.ExponentialBackOff{InitialInterval: 20 * time.Millisecond, MaxInterval: time.Second, Multiplier: 2, RandomizationFactor: 0.3}
			defer d.begin(err)()
		}
		d.failed(ctx, err)
		if err := sleep(ctx, pauses.NextBackOff()); err != nil {
			return err
		}
	}
}

func (d *dependency) begin(err error) (end func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.failing++; d.failing == 1 {
		d.since, d.latest = time.Now(), err
	}
	return func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.failing--
	}
}

func (d *dependency) failed(ctx context.Context, err error) {
	const logInterval = 5 * time.Second
	d.failures.Add(ctx, 1)
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.latest = err; time.Since(d.logged) > logInterval {
		d.logged = time.Now()
		d.log.WarnContext(ctx, d.name+" is failing; retrying", "calls", d.failing, "error", err)
	}
}

// trouble returns for how long calls have been failing, and why. The error is
// nil if none is.
func (d *dependency) trouble() (time.Duration, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.failing == 0 {
		return 0, nil
	}
	return time.Since(d.since), fmt.Errorf("%s is failing: %w", d.name, d.latest)
}

// gate is a dependency that takes only so many calls at once, in order of arrival.
type gate struct {
	*dependency
	slots chan struct{}
}

func newGate(d *dependency, calls int) *gate { return &gate{d, make(chan struct{}, calls)} }

// do is retry with a slot held during each try.
func (g *gate) do(ctx context.Context, try func() error) error {
	return g.retry(ctx, func() error {
		select {
		case g.slots <- struct{}{}:
			defer func() { <-g.slots }()
			return try()
		case <-ctx.Done():
			return ctx.Err()
		}
	})
}

func sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// every calls work, with a pause after each call, until it fails or ctx ends.
func every(ctx context.Context, pause time.Duration, work func() error) error {
	for {
		if err := work(); err != nil {
			return err
		}
		if err := sleep(ctx, pause); err != nil {
			return err
		}
	}
}

// signal wakes one goroutine. Signals that it has not yet taken merge into one.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) send() {
	select {
	case s <- struct{}{}:
	default:
	}
}
