package sched_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sinkworker/sinkworker/internal/sched"
)

var system sched.System

func TestAGroupStopsAtTheFirstErrorAndWaitsForAll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		errFirst := errors.New("first")
		var ended atomic.Bool
		g, ctx := sched.NewGroup(t.Context(), system)
		g.Go(func() error {
			<-ctx.Done()
			time.Sleep(time.Second)
			ended.Store(true)
			return errors.New("second")
		})
		g.Go(func() error { return errFirst })
		if err := g.Wait(); !errors.Is(err, errFirst) || !ended.Load() {
			t.Errorf("Wait returned %v, and the other goroutine had ended: %t", err, ended.Load())
		}
	})
}

func TestAFullLimiterAdmitsNoOneUntilARelease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := sched.NewLimiter(system, 1)
		ctx, cancel := sched.WithTimeout(t.Context(), system, time.Minute)
		defer cancel()
		first, second := l.Acquire(ctx), l.Acquire(ctx)
		l.Release()
		if third := l.Acquire(t.Context()); first != nil || !errors.Is(second, context.DeadlineExceeded) || third != nil {
			t.Errorf("got %v, %v and %v", first, second, third)
		}
	})
}
