package s3

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"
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
	growStack(0)
	tries := backoff{delay: s.retryDelay}
	for {
		err := try()
		if err == nil {
			return nil
		}
		if err := tries.pause(ctx, err); err != nil {
			return err
		}
	}
}

// growStack makes room for the SDK's middleware while the stack is shallow and cheap to
// move. Left to grow inside a request, it takes a seventh of a worker's time on small files.
//
//go:noinline
func growStack(i int) byte {
	var frame [40 << 10]byte
	return frame[i]
}

// backoff counts the failures of one request.
type backoff struct {
	delay            time.Duration
	failures, stalls int
}

// pause returns nil when it is time to try again after err, or else the error
// to give up with.
func (b *backoff) pause(ctx context.Context, err error) error {
	if !transient(err) || errors.Is(err, errStartOver) {
		return err
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	limit := b.delay << min(b.failures, maxDoublings)
	b.failures++
	if stalled(err) {
		b.stalls++
	}
	if b.failures >= maxTries || b.stalls >= maxStalls {
		return err
	}
	select {
	case <-time.After(limit - rand.N(limit)/2):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// withGrace returns a context that ends graceTime after ctx does.
func withGrace(ctx context.Context) (context.Context, context.CancelFunc) {
	grace, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		select {
		case <-time.After(graceTime):
			cancel()
		case <-grace.Done():
		}
	})
	return grace, func() {
		stop()
		cancel()
	}
}
