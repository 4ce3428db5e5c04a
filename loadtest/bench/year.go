package bench

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sinkworker/sinkworker/client"
	"github.com/sinkworker/sinkworker/internal/testing/testbed"
	"github.com/sinkworker/sinkworker/loadtest/observe"
	"github.com/sinkworker/sinkworker/loadtest/wire"
)

const (
	lookback = 30
	// firstWeek is the first in which every key that is pruned has had all of its fetches.
	firstWeek, lastWeek = 6, 52
)

// yearScenario has a worker take a year of planned nights, each of which fetches the last 30 days
// again, with a prune every week. It measures the same work in an early week and in the last.
func (b *bench) yearScenario(ctx context.Context) error {
	for _, backend := range b.Backends {
		s := setup{name: "year", backend: backend, env: []string{"SINK_CHECKPOINT_INTERVAL=1s", "SINK_SHARDS=4"}}
		err := b.withSite(ctx, s, func(at *site) (err error) {
			y := &year{site: at, customers: b.scaled(4), costs: map[string][]string{}}
			b.heading(s, fmt.Sprintf("%d nights of %d partitions; week %d, and then week %d", 7*lastWeek, y.customers*lookback, firstWeek, lastWeek))
			if y.proxy, err = at.interpose(); err != nil {
				return err
			}
			if y.client, err = client.New(at.js.Conn()); err != nil {
				return err
			}
			defer y.client.Close()
			return y.play(ctx)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

type year struct {
	*site
	client    *client.Client
	proxy     requestCounter
	customers int
	// costs has a figure for each measured week, by label, and labels their order.
	costs  map[string][]string
	labels []string
}

func (y *year) play(ctx context.Context) error {
	if err := y.startBalanced(ctx, 1); err != nil {
		return err
	}
	for week := 1; week <= lastWeek; week++ {
		var nightly sample
		for night := 7 * (week - 1); night < 7*week; night++ {
			if err := nightly.take(y.proxy, func() error { return y.night(ctx, night) }); err != nil {
				return err
			}
		}
		var pruning sample
		if err := pruning.take(y.proxy, func() error { return y.ask(ctx, "Pruned", "prune", "--keep", "1", "--yes") }); err != nil {
			return err
		}
		if week != firstWeek && week != lastWeek {
			continue
		}
		y.note("a night", nightly)
		if err := y.measure(ctx, 7*week-1); err != nil {
			return err
		}
		y.note("the prune", pruning)
	}
	for _, label := range y.labels {
		y.bench.figure(label, strings.Join(y.costs[label], "   "))
	}
	return y.wantVerified(ctx, y.customers*(7*lastWeek+lookback-1))
}

// night returns once each partition has its event.
func (y *year) night(ctx context.Context, night int) error {
	var keys []client.Key
	for n := range y.customers * lookback {
		day := time.Date(2024, 1, 1+night-n%lookback, 0, 0, 0, 0, time.UTC).Format(time.DateOnly)
		keys = append(keys, client.Key{Source: "google_ads", CustomerID: fmt.Sprint(1234560000 + n/lookback), QueryName: "report", LogicalDate: day})
	}
	run := nightsRun(night)
	if err := y.client.Plan(ctx, run, slices.Values(keys), client.PlanOptions{Pipeline: "nightly"}); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, key := range keys {
		group.Go(func() error {
			id := wire.ID{Source: key.Source, CustomerID: key.CustomerID, QueryName: key.QueryName, LogicalDate: key.LogicalDate, RunID: string(run)}
			return writePartition(ctx, y.client, wire.Attempt{ID: id, Number: 1}, []byte("{\"clicks\":1}\n"))
		})
	}
	return group.Wait()
}

// measure stops the worker while it asks, so that only the commands' requests are counted.
func (y *year) measure(ctx context.Context, night int) error {
	run := string(nightsRun(night))
	// A worker records that a run is complete a little after it is.
	err := testbed.Poll(ctx, func() error {
		view, err := y.viewLedger(ctx)
		if err != nil {
			return err
		}
		if ended, err := view.EndedRuns(ctx); err != nil || len(ended) <= night {
			return errors.Join(err, errors.New("the ledger lacks a completed run"))
		}
		return nil
	})
	if err != nil {
		return err
	}
	var starts sample
	for round := range y.bench.Runs {
		if err := y.workers[len(y.workers)-1].Stop(ctx); err != nil {
			return err
		}
		if round == 0 {
			if err := y.askAbout(ctx, run); err != nil {
				return err
			}
		}
		err := starts.take(y.proxy, func() error {
			if _, err := y.startWorker(); err != nil {
				return err
			}
			return observe.AwaitBalance(ctx, y.js, 1)
		})
		if err != nil {
			return err
		}
	}
	y.note("a worker's start", starts)
	return nil
}

func (y *year) askAbout(ctx context.Context, run string) error {
	for _, q := range []struct {
		label, want string
		args        []string
	}{
		{"runs", run, []string{"runs"}},
		{"runs, latest", `"complete":true`, []string{"runs", "--run-id", "latest", "--json"}},
		{"where, latest", run, []string{"where", "--run-id", "latest"}},
		{"wait", "Complete", []string{"wait", "--run-id", run}},
		{"status", "nightly", []string{"status"}},
	} {
		var asked sample
		for range y.bench.Runs {
			if err := asked.take(y.proxy, func() error { return y.ask(ctx, q.want, q.args...) }); err != nil {
				return err
			}
		}
		y.note(q.label, asked)
	}
	return nil
}

func (y *year) ask(ctx context.Context, want string, args ...string) error {
	_, process, err := y.timeCommand(ctx, args)
	if err == nil && !strings.Contains(process.Log(), want) {
		err = fmt.Errorf("%s did not say %q, and ends:\n%s", args[0], want, lastLines(process.Log()))
	}
	return err
}

// sample is the repeats of one piece of work.
type sample struct {
	elapsed  timings
	requests []int
}

func (s *sample) take(proxy requestCounter, work func() error) error {
	proxy.ResetCounts()
	began := time.Now()
	err := work()
	s.elapsed, s.requests = append(s.elapsed, time.Since(began)), append(s.requests, proxy.Requests())
	return err
}

func (y *year) note(label string, s sample) {
	if y.costs[label] == nil {
		y.labels = append(y.labels, label)
	}
	cost := fmt.Sprintf("%5d ms", s.elapsed.median().Milliseconds())
	if requests := percentile(s.requests, 50); requests > 0 {
		cost += fmt.Sprintf(", %4d requests", requests)
	}
	y.costs[label] = append(y.costs[label], cost)
}
