// Package sched puts time, chance and goroutines behind one interface. Code that
// waits only through it runs unchanged in a simulation, where a seed decides what
// happens next.
package sched

import (
	"context"
	"math/rand/v2"
	"time"
)

// Scheduler is a process's source of time, chance and concurrency.
type Scheduler interface {
	Now() time.Time
	// Random returns a number from 0 up to but not including n.
	Random(n int64) int64
	// Go runs f concurrently. Use a Group, which also waits for it.
	Go(f func())
	// AfterFunc calls f, which must not block, once d has passed, unless stop is
	// called first.
	AfterFunc(d time.Duration, f func()) (stop func() bool)
	// Wait receives from c, or returns the cause of ctx if that ends first.
	Wait(ctx context.Context, c <-chan struct{}) error
}

// System is the real Scheduler.
type System struct{}

// Now implements Scheduler.
func (System) Now() time.Time { return time.Now() }

// Random implements Scheduler.
func (System) Random(n int64) int64 { return rand.Int64N(n) }

// Go implements Scheduler.
func (System) Go(f func()) { go f() }

// AfterFunc implements Scheduler.
func (System) AfterFunc(d time.Duration, f func()) func() bool { return time.AfterFunc(d, f).Stop }

// Wait implements Scheduler.
func (System) Wait(ctx context.Context, c <-chan struct{}) error {
	select {
	case <-c:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// RandomText returns letters and digits with five bits of chance in each.
func RandomText(s Scheduler, length int) string {
	const alphabet = "abcdefghijklmnopqrstuvwxyz234567"
	text := make([]byte, length)
	for i := range text {
		text[i] = alphabet[s.Random(int64(len(alphabet)))]
	}
	return string(text)
}

// Sleep returns nil after d, or the cause of ctx if that ends first.
func Sleep(ctx context.Context, s Scheduler, d time.Duration) error {
	elapsed := NewSignal()
	defer s.AfterFunc(d, elapsed.Send)()
	return s.Wait(ctx, elapsed)
}

// Every calls work, with a pause after each call, until it fails or ctx ends.
func Every(ctx context.Context, s Scheduler, pause time.Duration, work func() error) error {
	for {
		if err := work(); err != nil {
			return err
		}
		if err := Sleep(ctx, s, pause); err != nil {
			return err
		}
	}
}

// WithTimeout is context.WithTimeout by the scheduler's clock.
func WithTimeout(ctx context.Context, s Scheduler, d time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := s.AfterFunc(d, func() { cancel(context.DeadlineExceeded) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}
