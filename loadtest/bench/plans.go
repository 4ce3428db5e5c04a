package bench

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sinkworker/sinkworker/internal/config"
	"github.com/sinkworker/sinkworker/internal/ledger"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sched"
	"github.com/sinkworker/sinkworker/internal/sink/backend"
	"github.com/sinkworker/sinkworker/internal/testing/plantest"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/stores"
)

// plansScenario times the largest plan, and what a plan costs the draining of its run.
func (b *bench) plansScenario(ctx context.Context) error {
	for _, kind := range b.Backends {
		if err := b.withSite(ctx, setup{name: "plan", backend: kind}, func(s *site) error { return s.planLargeRun(ctx) }); err != nil {
			return err
		}
		if err := b.drainPlanned(ctx, kind); err != nil {
			return err
		}
	}
	return nil
}

func (s *site) planLargeRun(ctx context.Context) error {
	entries := nightsEntries(0, max(s.bench.scaled(partition.MaxPlanned), 2*lacking))
	s.bench.heading(s.setup, comma(len(entries))+" keys of five to a customer, from CSV in reverse order")
	list := []byte("source,customer_id,query_name,logical_date\n")
	for _, e := range slices.Backward(entries) {
		list = fmt.Appendf(list, "%s,%s,%s,%s\n", e.Source, e.CustomerID, e.QueryName, e.LogicalDate)
	}
	file, run := filepath.Join(s.dir, "keys.csv"), string(nightsRun(0))
	if err := os.WriteFile(file, list, 0o600); err != nil {
		return err
	}
	if err := s.startBalanced(ctx, 1); err != nil {
		return err
	}
	// A run has one plan, so each of these is measured once.
	measure := func(label, want string, lines int, args ...string) error {
		took, process, err := s.timeCommand(ctx, append(args, "--run-id", run, "--json"))
		if err != nil {
			return err
		}
		if output := process.Log(); !strings.Contains(output, want) || strings.Count(output, `"run_id"`) != lines {
			return fmt.Errorf("%s gave a wrong answer, which ends:\n%s", label, lastLines(output))
		}
		s.bench.figure(label, fmt.Sprintf("%6.2f s, %s", took.Seconds(), drainages{{Usage: process.Usage()}}.usage()))
		return nil
	}
	if err := measure("plan", fmt.Sprintf(`"planned":%d}`, len(entries)), 1, "plan", file); err != nil {
		return err
	}
	if err := measure("wait, all unmet", "lacks", len(entries), "wait", "--timeout", "1ms"); err != nil {
		return err
	}
	if err := s.workers[0].Stop(ctx); err != nil {
		return err
	}
	s.bench.figure("worker's usage", drainages{{Usage: s.workers[0].Usage()}}.usage())
	files, err := s.openStore(ctx)
	if err != nil {
		return err
	}
	if _, err := ledger.NewWriter(files, sched.System{}).Append(ctx, entries[lacking:]); err != nil {
		return err
	}
	return measure(fmt.Sprintf("wait, %d unmet", lacking), "lacks", lacking, "wait", "--timeout", "1ms")
}

// drainPlanned shortens the checkpoint interval, so that the worker compares the run with its plan as often as in a long night.
func (b *bench) drainPlanned(ctx context.Context, kind stores.Backend) error {
	l := small(b.scaled(20_000))
	unplanned := setup{name: "planned", backend: kind, env: []string{"SINK_CHECKPOINT_INTERVAL=1s"}}
	planned := unplanned
	planned.prepare = func(ctx context.Context, s *site) error {
		cfg, err := config.Load(s.storage.Env())
		if err != nil {
			return err
		}
		store, err := backend.Open(ctx, cfg.Sink())
		if err != nil {
			return err
		}
		defer store.Close()
		var keys []partition.Key
		var id partition.ID
		for _, p := range l.Partitions {
			if id, err = partition.ParsePath(p.Attempt.ID.Path()); err != nil {
				return err
			}
			keys = append(keys, id.Key)
		}
		if _, err := store.Prepare(ctx); err != nil {
			return err
		}
		_, err = plantest.Write(ctx, store, id.RunID, slices.Values(keys), partition.Terms{Pipeline: "nightly", DueSeconds: 3600}, time.Now())
		return err
	}
	return b.withBacklog(ctx, l, "", func(full backlog) error {
		b.heading(planned, full.about)
		var with, without drainages
		turnOf := func(s setup, runs *drainages) func() error {
			return func() error {
				d, err := b.drain(ctx, full, s)
				*runs = append(*runs, d)
				return err
			}
		}
		if err := b.inTurns(turnOf(planned, &with), turnOf(unplanned, &without)); err != nil {
			return err
		}
		b.speed("with a plan", with.elapsed(), l)
		b.figure("usage", with.usage())
		b.speed("without", without.elapsed(), l)
		b.figure("usage", without.usage())
		b.figure("with against without", with.elapsed().against(without.elapsed()))
		return nil
	})
}
