package chaos

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/sinkworker/sinkworker/loadtest/observe"
)

// storm plays a schedule in a world.
type storm struct {
	*world
	clock  *clock
	ledger *ledger
	feed   *observe.Feed

	// faults is locked by the accident, and read-locked by every other fault. traffic is the
	// extractors'.
	faults, traffic sync.RWMutex
	accidentOver    chan struct{}

	mu        sync.Mutex
	inflicted FaultCounts
}

// play returns nil once every partition is sent and every fault is over.
func (s *storm) play(ctx context.Context, plan schedule) error {
	s.clock = startClock()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		return s.extractBy(ctx, s.clock, len(plan.jobs), func(ctx context.Context, e *extractor, i int) error {
			return e.deliver(ctx, plan.jobs[i].firstFetch())
		})
	})
	group.Go(func() error { return s.erase(ctx) })
	lanes := map[string][]incident{}
	for _, in := range plan.incidents {
		lanes[in.lane()] = append(lanes[in.lane()], in)
	}
	for _, lane := range lanes {
		group.Go(func() error { return s.playLane(ctx, lane) })
	}
	return group.Wait()
}

func (s *storm) playLane(ctx context.Context, lane []incident) error {
	for _, in := range lane {
		if err := s.clock.await(ctx, in.at); err != nil {
			return err
		}
		log := s.log.With("fault", in.fault, "target", in.target)
		log.Info("begins", "lasts", in.lasts)
		if err := s.inflict(ctx, in); errors.Is(err, errMissed) {
			log.Info("has missed")
			continue
		} else if err != nil {
			return fmt.Errorf("%s: %w", in.fault, err)
		}
		log.Info("is over")
		s.mu.Lock()
		s.inflicted[in.fault]++
		s.mu.Unlock()
	}
	return nil
}
