// Package chaos is the fault run. It publishes partitions to real brokers and
// workers, breaks things meanwhile, and has the checker compare the outcome with
// what was sent.
//
// A seed fixes the schedule of faults and every attempt's rows and messages. It
// cannot fix how the processes interleave, so a failure may need several tries
// to show again.
package chaos

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sinkworker/sinkworker/internal/testing/testbed"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/stores"
	"github.com/sinkworker/sinkworker/loadtest/check"
	"github.com/sinkworker/sinkworker/loadtest/observe"
	"github.com/sinkworker/sinkworker/loadtest/wire"
)

// The workers' settings are short, so that seconds hold many checkpoints and
// faults outlast every timeout.
const (
	steadyWorkers      = 3
	shards             = 8
	leaseTimeout       = time.Second
	checkpointInterval = 300 * time.Millisecond
	gapTimeout         = 2 * time.Second
	// A flood fills both streams.
	rawSize, deadLetterSize = 8 << 20, 1 << 20
)

// Options describes one run.
type Options struct {
	Seed    uint64
	Backend stores.Backend
	// Brokers is 1 or 3.
	Brokers int
	// Faults are spread over Duration, as the partitions are. The time that the
	// broker takes to recover comes on top, and so does one accident.
	Faults   int
	Duration time.Duration
	// Timeout bounds the run up to the checker's verdict.
	Timeout time.Duration
	// Dir is an empty folder, by its absolute path, for logs and data.
	Dir string
	// Python, if set, is an interpreter that has the client. A loader then runs in that too.
	Python string
}

// Run plays one seed. An error means that the run failed in a way that the
// checker does not count, such as a worker's crash or a stream that never drains;
// the Tally then holds what is known.
func Run(ctx context.Context, opts Options) (Tally, error) {
	if err := testbed.Build(); err != nil {
		return Tally{}, err
	}
	bounded, cancel := context.WithTimeoutCause(ctx, opts.Timeout, fmt.Errorf("ran past its --timeout of %s", opts.Timeout))
	defer cancel()
	w := &world{opts: opts}
	defer w.close()
	if err := w.build(bounded); err != nil {
		return Tally{}, err
	}

	checker := check.New(w.storage)
	feed := observe.NewFeed(w.observer, checker)
	s := &storm{world: w, ledger: newLedger(), feed: feed, accidentOver: make(chan struct{})}
	runErr := s.run(bounded)
	if runErr == nil {
		runErr = s.dropUnsynced(bounded)
	}

	const verdictTimeout = 30 * time.Second
	ctx, cancel = context.WithTimeout(ctx, verdictTimeout)
	defer cancel()
	feedErr := errors.Join(observe.ReadStoredLetters(ctx, w.storage, checker), testbed.Poll(ctx, func() error { return feed.CatchUp(ctx) }))
	s.ledger.sent.Recorded = runErr == nil
	result, err := checker.Verdict(ctx, s.ledger.sent)

	tally := Tally{Seeds: 1, Faults: s.inflicted, Rejections: checker.Rejections(), Result: result}
	for _, p := range s.ledger.sent.Partitions {
		tally.Partitions++
		tally.Rows += p.Report.Rows
	}
	return tally, errors.Join(runErr, feedErr, err)
}

// run plays the schedule while the fleet is supervised and the checker is fed.
// On nil, the workers have finished and stopped.
func (s *storm) run(ctx context.Context) error {
	ctx, finish := context.WithCancel(ctx)
	defer finish()
	group, ctx := errgroup.WithContext(ctx)
	loaders := s.newLoaders()
	group.Go(func() error { return s.fleet.supervise(ctx) })
	group.Go(func() error { return s.runLoaders(ctx, loaders) })
	group.Go(func() error {
		for ctx.Err() == nil {
			_ = s.feed.CatchUp(ctx) // it fails with the broker, and the last call makes up for that
			sleep(ctx, 20*time.Millisecond)
		}
		return nil
	})
	group.Go(func() error {
		if err := observe.AwaitBalance(ctx, s.observer, steadyWorkers); err != nil {
			return err
		}
		if err := s.play(ctx, newSchedule(s.opts)); err != nil {
			return err
		}
		s.log.Info("all is sent")
		if err := testbed.Poll(ctx, func() error { return s.settled(ctx) }); err != nil {
			return err
		}
		s.log.Info("all is settled")
		if err := testbed.Poll(ctx, func() error { return s.loaded(ctx, loaders) }); err != nil {
			return err
		}
		s.log.Info("all is loaded")
		for _, w := range s.fleet.workers[:steadyWorkers] {
			if err := s.fleet.stop(ctx, w); err != nil {
				return err
			}
		}
		finish()
		return nil
	})
	return group.Wait()
}

// handledAll returns nil if no message is left in the stream, or parked.
func (s *storm) handledAll(ctx context.Context) error {
	raw, err := observe.OpenStream(ctx, s.observer, wire.RawStream)
	if err != nil {
		return err
	}
	if state := raw.CachedInfo().State; state.Msgs > 0 {
		return fmt.Errorf("%s still holds %d messages, from sequence %d", wire.RawStream, state.Msgs, state.FirstSeq)
	}
	parked, err := s.storage.ListBelow(ctx, wire.ParkedDir)
	if i := slices.IndexFunc(parked, func(name string) bool { return !strings.HasSuffix(name, "/") }); i >= 0 {
		return fmt.Errorf("%s is still there", parked[i])
	}
	return err
}

// settled returns nil if the workers claim to be done: nothing is left to handle, or in staging.
func (s *storm) settled(ctx context.Context) error {
	if err := s.handledAll(ctx); err != nil {
		return err
	}
	names, err := s.storage.List(ctx)
	if i := slices.IndexFunc(names, isUnsettled); i >= 0 {
		return fmt.Errorf("%s is still there", names[i])
	}
	return err
}

// isUnsettled reports whether a file is staged, or is left of a deleted partition.
func isUnsettled(name string) bool {
	return strings.HasPrefix(name, wire.StagingDir+"/") || strings.HasPrefix(name, erasedSource+"/")
}
