package intake

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"time"

	"github.com/sinkworker/sinkworker/client"
	"github.com/sinkworker/sinkworker/internal/intake/rowfile"
	"github.com/sinkworker/sinkworker/internal/jsonl"
	"github.com/sinkworker/sinkworker/internal/partition"
)

// Attempt is one try at sending a partition.
type Attempt struct {
	writer  *client.PartitionWriter
	timeout time.Duration
}

// Begin returns an attempt that waits for the broker or the verdict for timeout at a time, or
// without a limit if that is 0.
func Begin(ctx context.Context, c *client.Client, id partition.ID, timeout time.Duration) (Attempt, error) {
	w, err := c.WritePartition(ctx, id.Key, id.RunID)
	return Attempt{w, timeout}, err
}

// Send returns nil only if it has written every row of the input, and as many as meta counts.
func (a Attempt) Send(ctx context.Context, in Input, meta Description) error {
	limit := newWaitLimit(ctx, a.timeout)
	defer limit.release()
	for run, err := range in.rows(ctx) {
		if errors.Is(err, rowfile.ErrBlank) && meta.counted && meta.RecordCount == 0 {
			break
		}
		if err != nil {
			return in.explain(err)
		}
		// A digest vouches for the rows, so that any stored partition can be copied.
		if in.RowsAt == "" && meta.PayloadSHA256 == "" {
			if err := run.CheckAreRows(); err != nil {
				return in.explain(err)
			}
		}
		before := a.Rows()
		if err := limit.do(func(ctx context.Context) error { return a.writer.WriteRows(ctx, run.Rows) }); err != nil {
			return fmt.Errorf("%s, %s: %w", in.Name, run.StartOf(a.Rows()-before), err)
		}
	}
	if err := in.confirmEnd(ctx); err != nil {
		return err
	}
	return meta.checkCount(a.Rows())
}

func (a Attempt) write(ctx context.Context, runs iter.Seq2[jsonl.Rows, error]) error {
	limit := newWaitLimit(ctx, a.timeout)
	defer limit.release()
	for rows, err := range runs {
		if err == nil {
			err = limit.do(func(ctx context.Context) error { return a.writer.WriteRows(ctx, rows) })
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Rows returns how many have been written.
func (a Attempt) Rows() int64 { return a.writer.Rows() }

// Flush returns once the broker has the rows.
func (a Attempt) Flush(ctx context.Context) error { return a.limited(ctx, a.writer.Flush) }

// Queue ends the partition, and does not wait for the verdict.
func (a Attempt) Queue(ctx context.Context, meta partition.Metadata) error {
	return a.limited(ctx, func(ctx context.Context) error { return a.writer.End(ctx, meta) })
}

// Finalize ends the partition, and waits for the verdict.
func (a Attempt) Finalize(ctx context.Context, meta partition.Metadata) (verdict client.Finalized, err error) {
	err = a.limited(ctx, func(ctx context.Context) error {
		verdict, err = a.writer.Finalize(ctx, meta)
		return err
	})
	return verdict, err
}

// Abort has the rows dropped, even after ctx has ended. If cause is a timeout, it waits no longer than that.
func (a Attempt) Abort(ctx context.Context, cause error) error {
	patience := 3 * time.Second
	if errors.Is(cause, errTimeout) {
		patience = min(patience, a.timeout)
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
	defer cancel()
	return a.writer.Abort(ctx)
}

func (a Attempt) limited(ctx context.Context, call func(context.Context) error) error {
	limit := newWaitLimit(ctx, a.timeout)
	defer limit.release()
	return limit.do(call)
}

var errTimeout = errors.New("--timeout has passed")

// waitLimit gives each of many calls the same time, without the cost of a context
// for each. The time between calls, in which a slow extractor works, is free.
type waitLimit struct {
	ctx     context.Context
	timeout time.Duration
	timer   *time.Timer
	release func()
}

// newWaitLimit takes a timeout of 0 for none.
func newWaitLimit(ctx context.Context, timeout time.Duration) waitLimit {
	if timeout == 0 {
		timeout = math.MaxInt64
	}
	ctx, cancel := context.WithCancelCause(ctx)
	timer := time.AfterFunc(math.MaxInt64, func() { cancel(errTimeout) })
	return waitLimit{ctx, timeout, timer, func() { timer.Stop(); cancel(nil) }}
}

func (l waitLimit) do(call func(context.Context) error) error {
	l.timer.Reset(l.timeout)
	defer l.timer.Stop()
	err := call(l.ctx)
	if err != nil && errors.Is(context.Cause(l.ctx), errTimeout) && !errors.Is(err, errTimeout) {
		return fmt.Errorf("%w: %w", errTimeout, err)
	}
	return err
}
