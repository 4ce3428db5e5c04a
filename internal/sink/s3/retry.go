package s3

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/sinkworker/sinkworker/internal/sched"
	"github.com/sinkworker/sinkworker/internal/sink/store"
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
// gets past a hiccup and waits for a busy store; sitting out an outage is left to the caller.
//
// Its errors are never retry.Final: a refusal such as 403 can be mended, so callers do try again.
func (s *Store) retry(ctx context.Context, try func() error) (result error) {
	failures, stalls := 0, 0
	var busySince time.Time
	var cause string
	defer func() {
		if cause != "" && errors.Is(result, context.DeadlineExceeded) {
			result = fmt.Errorf("%w; until then: %s", context.DeadlineExceeded, cause)
		}
	}()
	for {
		err := onOwnStack(try)
		if !transient(err) || errors.Is(err, errStartOver) {
			s.line.noteServed()
			return err
		}
		cause = err.Error()
		if stalled(err) {
			stalls++
		}
		if busy(err) {
			busySince = cmp.Or(busySince, time.Now())
		} else {
			failures++
		}
		var ended error
		switch {
		case failures == maxTries, stalls == maxStalls:
			return err
		case !busy(err):
			ended = sched.Sleep(ctx, sched.System{}, s.pauses.Pause(failures))
		case time.Since(busySince) > maxStalls*s.transport.stallTimeout:
			return fmt.Errorf("%w: %w", store.ErrBusy, err) // Some stores say the same when they are down.
		default:
			ended = s.line.wait(ctx, err)
		}
		if ended != nil {
			return ctx.Err()
		}
	}
}

// call is retry for one operation of the SDK's client.
func call[In, Out any](ctx context.Context, s *Store, operation func(context.Context, In, ...func(*s3.Options)) (Out, error), in In) (out Out, err error) {
	err = s.retry(ctx, func() (err error) {
		out, err = operation(ctx, in)
		return translate(err)
	})
	return out, err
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

// growStack has Go enlarge a new goroutine's stack once, by calling for an array of the size that
// the SDK's middleware needs. Otherwise the stack is doubled several times in each request, and
// copied each time. Without it, BenchmarkCreate on 4 KiB takes a sixth more CPU, its server's included.
//
//go:noinline
func growStack(i int) byte {
	var frame [40 << 10]byte
	return frame[i] // The index keeps the compiler from dropping the array.
}
