package consumer

import (
	"context"
	"fmt"
	"time"

	"github.com/sinkworker/sinkworker/internal/consumer/dispatch"
	"github.com/sinkworker/sinkworker/internal/sched"
)

// maintenance is the work that time calls for. Each method runs in a goroutine of its own
// until ctx ends, so that one whose calls hang holds up no other.
type maintenance struct {
	env    *environment
	engine *engine
	stream stream
}

func (m maintenance) tick(ctx context.Context) error {
	return sched.Every(ctx, m.env.scheduler, m.env.config.tickInterval(), func() error {
		raw := m.env.raw.Load()
		m.engine.tick(dispatch.Stream{First: raw.First, Last: raw.Last, Now: raw.Now, Usage: raw.Usage})
		return nil
	})
}

// watchStream keeps the stream's state fresh, and trims the stream.
func (m maintenance) watchStream(ctx context.Context) error {
	return sched.Every(ctx, m.env.scheduler, m.env.config.tickInterval(), func() error {
		return m.env.brokerCalls.Retry(ctx, func() error {
			// Positions are taken before the stream's state, which must have reached them.
			reading, checkpoints := m.engine.reading(), m.env.checkpoints.Load()
			raw, err := m.stream.inspect(ctx, max(reading.Furthest, checkpoints.Highest))
			if err != nil {
				return err
			}
			m.env.raw.Store(&raw)
			m.env.backlog.measure(m.engine.summary(), raw, m.env.scheduler.Now())
			if !m.engine.doesChores() || checkpoints.Lowest < raw.First {
				return nil
			}
			return m.env.broker.Trim(ctx, checkpoints.Lowest)
		})
	})
}

// restoreAssets creates the assets again if they go missing. It first waits out a lease
// timeout, in which an operator may be creating one, or a cluster electing.
func (m maintenance) restoreAssets(ctx context.Context) error {
	config := m.env.config
	return sched.Every(ctx, m.env.scheduler, config.LeaseTimeout/4, func() error {
		if failing, _ := m.env.brokerCalls.Trouble(); failing < config.LeaseTimeout {
			return nil
		}
		if _, err := m.env.broker.Ensure(ctx, config.Assets); isFatal(err) {
			return err
		}
		return nil // The calls that are failing report the rest.
	})
}

// sweep deletes staging that nothing needs, and counts what is left.
func (m maintenance) sweep(ctx context.Context) error {
	// Most sweeps look closely only at what was staged since the last one. A frozen worker's
	// segment may bear an older date, so now and then one looks at everything.
	const clockSkew, thoroughEvery = 5 * time.Minute, 120
	var since, next time.Time
	sweeps := 0
	return sched.Every(ctx, m.env.scheduler, m.env.config.tickInterval(), func() error {
		if !m.engine.doesChores() {
			m.env.swept.Store(nil)
			since, next = time.Time{}, time.Time{}
			return nil
		}
		began := m.env.scheduler.Now()
		if began.Before(next) {
			return nil
		}
		swept, err := m.env.sink.Sweep(ctx, m.env.checkpoints.Load().Lowest, since)
		next = m.env.scheduler.Now().Add(m.env.config.CheckpointInterval)
		if err != nil {
			if ctx.Err() == nil {
				m.env.storageCalls.Failed(ctx, fmt.Errorf("sweeping: %w", err))
			}
			return nil
		}
		m.env.swept.Store(&swept)
		since = began.Add(-clockSkew)
		sweeps++
		if sweeps%thoroughEvery == 0 {
			since = time.Time{}
		}
		return nil
	})
}

// tidyScratch removes the scratch folders of dead workers.
func (m maintenance) tidyScratch(ctx context.Context) error {
	timeout := m.env.config.LeaseTimeout
	return sched.Every(ctx, m.env.scheduler, timeout, func() error {
		if err := m.env.sink.TidyScratch(6 * timeout); err != nil {
			m.env.log.Warn("could not tidy scratch folders", "error", err)
		}
		return nil
	})
}
