package consumer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sinkworker/sinkworker/internal/broker"
)

// errStreamReplaced ends a session: its positions belong to a stream that is gone.
var errStreamReplaced = errors.New("the stream was deleted and created again")

// inspect returns the state of RAW, which must be the session's stream and must
// have reached position.
func (s *session) inspect(ctx context.Context, position uint64) (broker.Raw, error) {
	const doubts = 5
	for doubt := 0; ; doubt++ {
		raw, err := s.broker.Raw(ctx)
		switch {
		case err != nil:
			return raw, err
		case raw.Origin != s.origin:
			return raw, errStreamReplaced
		case position <= raw.Last:
			return raw, nil
		case !raw.Replicated || doubt == doubts:
			return raw, fmt.Errorf("%w: workers have read stream %s up to sequence %d, but it ends at %d, so new messages would be skipped. "+
				"It was restored from a backup, recreated from a saved configuration, or lost writes that it had not synced. "+
				"Save what it holds, delete it, run sinkworker init, and have extractors resend their unfinalized partitions",
				broker.ErrUnusable, broker.RawStream, position, raw.Last)
		}
		// A server that has not yet learnt that it was deposed may have answered.
		if err := sleep(ctx, 2*time.Second); err != nil {
			return raw, err
		}
	}
}

// keepStream tells the table the broker's time, and trims the stream.
func (s *session) keepStream(ctx context.Context) error {
	return every(ctx, s.tickInterval(), func() error {
		return s.brokerCalls.retry(ctx, func() error {
			// Both are taken before the stream's state, which must cover them.
			r, checkpoints := s.table.reading(), s.checkpoints.Load()
			raw, err := s.inspect(ctx, max(r.furthest, checkpoints.highest))
			if err != nil {
				return err
			}
			s.raw.Store(&raw)
			s.table.expect(raw.Last, raw.Now)
			s.backlog.measure(s.table.summarize(), raw)
			if !r.hasChores() || checkpoints.lowest < raw.First {
				return nil
			}
			return s.broker.Trim(ctx, checkpoints.lowest)
		})
	})
}

// hasChores picks the one worker that trims and sweeps. For two to overlap is
// harmless.
func (r reading) hasChores() bool { return len(r.shards) > 0 && r.shards[0] == 0 }

// keepAssets creates the assets again if they go missing. It first waits out a
// lease timeout, in which an operator may be creating one, or a cluster electing.
func (s *session) keepAssets(ctx context.Context) error {
	return every(ctx, s.LeaseTimeout/4, func() error {
		if failing, _ := s.brokerCalls.trouble(); failing < s.LeaseTimeout {
			return nil
		}
		if _, err := s.broker.Ensure(ctx, s.Assets); isFatal(err) {
			return err
		}
		return nil // The calls that are failing report the rest.
	})
}

// sweep deletes staging that nothing needs, and counts what is left.
func (s *session) sweep(ctx context.Context) error {
	// Most sweeps look closely only at what was staged lately. A frozen worker's segment
	// may bear an older date, so now and then one looks at everything.
	const clockSkew, thoroughEvery = 5 * time.Minute, 120
	var since, last time.Time
	sweeps := 0
	return every(ctx, s.tickInterval(), func() error {
		if !s.table.reading().hasChores() {
			s.swept.Store(nil)
			since, last = time.Time{}, time.Time{}
			return nil
		}
		if time.Since(last) < s.CheckpointInterval {
			return nil
		}
		began := time.Now()
		swept, err := s.sink.Sweep(ctx, s.checkpoints.Load().lowest, since)
		if last = time.Now(); err == nil {
			s.swept.Store(&swept)
			since = began.Add(-clockSkew)
			if sweeps++; sweeps%thoroughEvery == 0 {
				since = time.Time{}
			}
		} else if ctx.Err() == nil {
			s.storageCalls.failed(ctx, fmt.Errorf("sweeping: %w", err))
		}
		return nil
	})
}

// tidyScratch removes the scratch folders of dead workers.
func (s *session) tidyScratch(ctx context.Context) error {
	return every(ctx, s.LeaseTimeout, func() error {
		if err := s.sink.TidyScratch(6 * s.LeaseTimeout); err != nil {
			s.log.Warn("could not tidy scratch folders", "error", err)
		}
		return nil
	})
}
