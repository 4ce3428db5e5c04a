package s3

import (
	"context"
	"errors"
	"time"

	"github.com/sinkworker/sinkworker/internal/retry"
	"github.com/sinkworker/sinkworker/internal/sched"
)

const (
	maxTries  = 8
	maxStalls = 3
	// maxDoublings keeps the pauses of one request under 2.4 seconds in all, at
	// the default delay.
	maxDoublings = 5

	// graceTime is how long cleaning up may go on after its context has ended.
	graceTime = 5 * time.Second
)

// retry calls try until it succeeds, fails for good, or has used its tries. It
// gets past a hiccup; sitting out an outage is left to the caller.
func (s *Store) retry(ctx context.Context, try func() error) error {
	policy := retry.Policy{First: s.retryDelay, Longest: s.retryDelay << maxDoublings, Tries: maxTries}
	var last error
	stalls := 0
	err := policy.Do(ctx, func() error {
		last = onOwnStack(try)
		if stalled(last) {
			stalls++
		}
		if !transient(last) || errors.Is(last, errStartOver) || stalls == maxStalls {
			return retry.Final(last)
		}
		return last
	})
	if err != nil && !retry.IsFinal(err) && ctx.Err() != nil {
		return ctx.Err()
	}
	// The mark stays here: a refusal such as 403 can be mended, so callers do try again.
	return last
}

// growStack makes room for the SDK's middleware while the stack is shallow and cheap to
// move. Left to grow inside a request, it takes a seventh of a worker's time on small files.
//
//go:noinline
func growStack(i int) byte {
	var frame [40 << 10]byte
	return frame[i]
}

// withGrace returns a context that ends graceTime after ctx does.
func withGrace(ctx context.Context) (context.Context, context.CancelFunc) {
	grace, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		_ = sched.Sleep(grace, sched.System{}, graceTime) // It fails only once grace has ended.
		cancel()
	})
	return grace, func() {
		stop()
		cancel()
	}
}

// onOwnStack calls try in a goroutine that ends with it. A request needs 64 KiB of stack, which
// each of a worker's hundreds of runners would otherwise keep while it waits for something else.
func onOwnStack(try func() error) error {
	result := make(chan error, 1)
	go func() {
		growStack(0)
		result <- try()
	}()
	return <-result
}
