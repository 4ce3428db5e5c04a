package chaos

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sinkworker/sinkworker/internal/testbed"
	"github.com/sinkworker/sinkworker/internal/testbed/s3test"
	"github.com/sinkworker/sinkworker/internal/testbed/stores"
	"github.com/sinkworker/sinkworker/loadtest/wire"
)

// inflict causes one fault. On nil it is over, and all that it broke is put
// back, but for a leader killed for good.
func (s *storm) inflict(ctx context.Context, in incident) error {
	worker := s.fleet.workers[in.target]
	switch in.fault {
	case KillWorker, KillWorkerAndWipeScratch, StopWorker:
		return s.takeDown(ctx, in, worker)
	case FreezeAndWakeWorker:
		return s.fleet.freeze(ctx, worker, in.lasts)
	case AddWorker:
		return s.addWorker(ctx, in.lasts)
	case WipeScratch:
		return worker.wipeScratch()
	case RestartExtractor:
		return s.restartExtractor(ctx, in.jobs)
	case KillBroker, KillLeader, KillLeaderForGood:
		return s.killBroker(ctx, in)
	case CutWorkerConnection:
		defer s.outages.begin()()
		worker.link.cut(ctx, in.lasts)
		return nil
	case CutExtractorConnection:
		s.extractorLink.cut(ctx, in.lasts)
		return nil
	case FailStorage:
		return s.failStorage(ctx, in)
	default:
		return fmt.Errorf("unknown fault %d", in.fault)
	}
}

func (s *storm) takeDown(ctx context.Context, in incident, w *worker) error {
	end := s.fleet.kill
	if in.fault == StopWorker {
		end = s.fleet.stop
	}
	if err := end(ctx, w); err != nil {
		return err
	}
	if in.fault == KillWorkerAndWipeScratch {
		if err := w.wipeScratch(); err != nil {
			return err
		}
	}
	sleep(ctx, in.lasts)
	s.fleet.want(w)
	return nil
}

func (s *storm) addWorker(ctx context.Context, stays time.Duration) error {
	spare := s.fleet.workers[steadyWorkers]
	s.fleet.want(spare)
	if err := s.fleet.withLife(ctx, spare, true, func(*life) {}); err != nil {
		return err
	}
	sleep(ctx, stays)
	return s.fleet.stop(ctx, spare)
}

// restartExtractor has one extractor begin the jobs and another do them over.
func (s *storm) restartExtractor(ctx context.Context, jobs []job) error {
	leftovers := make([]leftover, len(jobs))
	err := s.extract(ctx, len(jobs), func(ctx context.Context, e *extractor, i int) (err error) {
		leftovers[i], err = e.begin(ctx, jobs[i])
		return err
	})
	if err != nil {
		return err
	}
	return s.extract(ctx, len(jobs), func(ctx context.Context, e *extractor, i int) error {
		return e.resume(ctx, leftovers[i])
	})
}

// extract runs n tasks at once, on an extractor that lives as long as they do.
func (s *storm) extract(ctx context.Context, n int, task func(context.Context, *extractor, int) error) error {
	e := &extractor{clock: s.clock, ledger: s.ledger}
	err := testbed.Poll(ctx, func() (err error) {
		e.js, err = s.connect(s.extractorLink.url())
		return err
	})
	if err != nil {
		return fmt.Errorf("connect an extractor: %w", err)
	}
	defer e.js.Conn().Close()
	tasks, ctx := errgroup.WithContext(ctx)
	for i := range n {
		tasks.Go(func() error { return task(ctx, e, i) })
	}
	return tasks.Wait()
}

func (s *storm) killBroker(ctx context.Context, in incident) (err error) {
	var node *testbed.Node
	if in.fault == KillBroker {
		node = s.broker.Nodes[in.target]
	} else if node, err = s.broker.Leader(ctx, wire.RawStream); err != nil {
		return err
	}
	defer s.outages.begin()()
	s.log.Info("killing", "node", node.Name)
	node.Kill()
	sleep(ctx, in.lasts)
	if in.fault != KillLeaderForGood {
		if err := node.Start(); err != nil {
			return err
		}
	}

	defer s.clock.pause()()
	if err := s.broker.WaitReady(ctx); err != nil {
		return err
	}
	for _, stream := range []string{wire.RawStream, wire.EventStream, wire.DeadLetterStream, "KV_" + wire.StateBucket} {
		if _, err := s.broker.Leader(ctx, stream); err != nil {
			return err
		}
	}
	return nil
}

// failStorage takes the root away, or has an S3 store fail every request or half
// of them, some after they have taken effect.
func (s *storm) failStorage(ctx context.Context, in incident) error {
	defer s.outages.begin()()
	if disk, ok := s.storage.(*stores.Disk); ok {
		// A worker that starts without a root rightly makes a new, empty store.
		defer s.fleet.holdStarts()()
		if err := disk.SetOutage(true); err != nil {
			return err
		}
		sleep(ctx, in.lasts)
		return disk.SetOutage(false)
	}
	share := []float64{0.5, 1}[in.seed%2]
	s.storageProxy.SetScript(s3test.Random(in.seed, share,
		s3test.InternalError, s3test.SlowDown, s3test.Reset, s3test.LoseReply, s3test.CutReply))
	sleep(ctx, in.lasts)
	s.storageProxy.SetScript(nil)
	return nil
}
