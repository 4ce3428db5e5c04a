package bench

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/sinkworker/sinkworker/loadtest/check"
)

const (
	brokerDisk     = 64 << 20
	goodExtractors = 8
	// The store refuses one source, and an extractor floods another.
	refusedSource, floodedSource = "refused", "flooded"
)

// isolationRun is what one run of the isolation scenario measured.
type isolationRun struct {
	// perPartition is the time from one good partition's event to the next, on average.
	perPartition      time.Duration
	parking, flooding time.Duration
	peak              int64
}

// isolationScenario sets the rate of good partitions on an undisturbed worker against that on
// one with many parked partitions and a flood of bad messages. The two take turns.
func (b *bench) isolationScenario(ctx context.Context) error {
	parked, flood := b.scaled(10_000), b.scaled(10*brokerDisk)
	for _, backend := range b.Backends {
		s := setup{
			name: "isolation", backend: backend, proxied: true,
			brokerEnv: []string{fmt.Sprint("BROKER_MAX_STORE=", brokerDisk)}, env: []string{fmt.Sprint("NATS_MAX_BYTES=", brokerDisk/2)},
		}
		b.heading(s, fmt.Sprintf("%s partitions parked, and %d MiB of bad messages through a broker of %d MiB", comma(parked), flood>>20, brokerDisk>>20))
		var calm, disturbed, parking, flooding timings
		var peak int64
		turns := []func(*site) error{
			func(at *site) error {
				run, err := at.runCalmly(ctx, time.Duration(b.scaled(5000))*time.Millisecond)
				calm = append(calm, run.perPartition)
				return err
			},
			func(at *site) error {
				run, err := at.runDisturbed(ctx, parked, flood)
				disturbed, parking, flooding = append(disturbed, run.perPartition), append(parking, run.parking), append(flooding, run.flooding)
				peak = max(peak, run.peak)
				return err
			},
		}
		for range b.Runs {
			for _, i := range rand.Perm(len(turns)) {
				if err := b.withSite(ctx, s, turns[i]); err != nil {
					return err
				}
			}
		}
		b.figure("undisturbed", partitionRates(calm))
		b.figure("disturbed", partitionRates(disturbed))
		b.figure("share kept", fmt.Sprintf("%.2f", calm.over(disturbed)))
		b.figure("parking", parking.String())
		b.figure("the flood", flooding.String())
		b.figure("peak memory", fmt.Sprintf("%d MiB", peak>>20))
	}
	return nil
}

func partitionRates(perPartition timings) string {
	return fmt.Sprintf("%s good partitions/s (%s to %s)",
		perPartition.rate(1), timings{slices.Max(perPartition)}.rate(1), timings{slices.Min(perPartition)}.rate(1))
}

func (s *site) runCalmly(ctx context.Context, lasts time.Duration) (run isolationRun, err error) {
	if err := s.startBalanced(ctx, 1); err != nil {
		return run, err
	}
	good := &goodTraffic{traffic: traffic{site: s}}
	run.perPartition, err = good.during(ctx, func(ctx context.Context) error {
		select {
		case <-time.After(lasts):
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	})
	if err != nil {
		return run, err
	}
	return run, s.stopAndCheck(ctx, good.sent.Sent, good.heard...)
}

func (s *site) runDisturbed(ctx context.Context, parked, floodBytes int) (run isolationRun, err error) {
	mend, err := s.storage.Refuse(refusedSource)
	if err != nil {
		return run, err
	}
	if err := s.startBalanced(ctx, 1); err != nil {
		return run, err
	}
	began := time.Now()
	if err := s.park(ctx, parked); err != nil {
		return run, err
	}
	run.parking = time.Since(began)

	good, excuses := &goodTraffic{traffic: traffic{site: s}}, map[string]check.Excuse{}
	run.perPartition, err = good.during(ctx, func(ctx context.Context) error {
		began := time.Now()
		err := s.flood(ctx, floodBytes, excuses)
		run.flooding = time.Since(began)
		return err
	})
	if err != nil {
		return run, err
	}

	worker := s.workers[0]
	if err := errors.Join(s.awaitHandled(ctx), worker.Stop(ctx), s.wantParked(ctx, parked), mend()); err != nil {
		return run, err
	}
	run.peak = worker.Usage().PeakRSS
	return run, s.stopAndCheck(ctx, check.Sent{Partitions: good.sent.Partitions, Excuses: excuses}, good.heard...)
}
