package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sinkworker/sinkworker/internal/config"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/ledger"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/plan"
	"github.com/sinkworker/sinkworker/internal/sched"
	"github.com/sinkworker/sinkworker/internal/sink"
	"github.com/sinkworker/sinkworker/internal/sink/backend"
	"github.com/sinkworker/sinkworker/internal/testing/plantest"
	"github.com/sinkworker/sinkworker/internal/testing/testbed"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/stores"
)

// consoleScenario times the console's page of a large run and its pages of a year, and counts what
// open tabs of an ordinary run cost a bucket.
func (b *bench) consoleScenario(ctx context.Context) error {
	const ordinary = 3000
	for _, kind := range b.Backends {
		err := b.withNights(ctx, kind, 2, max(b.scaled(100_000), 2*lacking), func(s *site, ctx context.Context, want string) error {
			return s.timePage(ctx, "the run", runPage(1), want)
		})
		if err == nil {
			err = b.withNights(ctx, kind, nights, max(b.scaled(ordinary), 2*lacking), (*site).timeYear)
		}
		if err == nil && kind != stores.OnDisk {
			err = b.withNights(ctx, kind, 2, ordinary, (*site).countTabs)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func runPage(night int) string { return "run?id=" + string(nightsRun(night)) }

// withNights plans and records some runs. The last lacks some partitions, and so does the one a
// month before it. measure gets what a page says of the last.
func (b *bench) withNights(ctx context.Context, kind stores.Backend, count, size int, measure func(*site, context.Context, string) error) error {
	return b.withSite(ctx, setup{name: "console", backend: kind, env: []string{"SINK_CHECKPOINT_INTERVAL=200ms"}}, func(s *site) error {
		last := nightsEntries(count-1, size)
		if err := s.leaveUnfinished(ctx, last[0].ID, last[1].ID); err != nil {
			return err
		}
		cfg, err := config.Load(s.storage.Env())
		if err != nil {
			return err
		}
		store, err := backend.Open(ctx, cfg.Sink())
		if err != nil {
			return err
		}
		writer := ledger.NewWriter(store.Store, sched.System{})
		for night := range count {
			unmet := 0
			if ago := count - 1 - night; ago == 0 || ago == 30 {
				unmet = lacking
			}
			if err := recordNight(ctx, store, writer, nightsEntries(night, size), unmet); err != nil {
				return err
			}
		}
		b.heading(s.setup, fmt.Sprintf("%d planned runs of %s partitions", count, comma(size)))
		return measure(s, ctx, fmt.Sprintf("%s of %s", comma(size-lacking), comma(size)))
	})
}

// recordNight plans a run, and records all but its first unmet partitions, as workers would.
func recordNight(ctx context.Context, store *sink.Site, writer *ledger.Writer, entries []ledger.Entry, unmet int) error {
	keys := make([]partition.Key, len(entries))
	for i, e := range entries {
		keys[i] = e.Key
	}
	terms := partition.Terms{Pipeline: "nightly", DueSeconds: (6 * time.Hour).Seconds()}
	planned, err := plantest.Write(ctx, store, entries[0].RunID, slices.Values(keys), terms, entries[0].Time)
	if err != nil {
		return err
	}
	progress, err := plan.Open(ctx, store, planned)
	if err != nil {
		return err
	}
	for some := range slices.Chunk(entries[unmet:], 10_000) {
		if _, err := writer.Append(ctx, some); err != nil {
			return err
		}
		for _, e := range some {
			progress.Take(e)
		}
	}
	if unmet > 0 {
		return nil
	}
	outcome, err := store.EndPlan(ctx, progress.Summary())
	if err != nil {
		return err
	}
	return writer.AppendRuns(ctx, []events.Run{outcome})
}

func (s *site) timeYear(ctx context.Context, want string) error {
	return errors.Join(s.timePage(ctx, "the overview", "", want), s.timePage(ctx, "the pipeline", "pipeline?name=nightly", want))
}

// withConsole starts a console that has read nothing yet.
func (s *site) withConsole(ctx context.Context, use func(process *testbed.Process, root string) error) error {
	addr, err := testbed.FreeAddr()
	if err != nil {
		return err
	}
	process, err := testbed.StartSinkworker(testbed.Command{Args: []string{"ui", "--addr", addr}, Env: slices.Concat(s.broker.Env(testbed.OperatorUser), s.storage.Env())})
	if err != nil {
		return err
	}
	defer process.Kill()
	err = testbed.Poll(ctx, func() error {
		_, err := getPage(ctx, "http://"+addr+"/static/style.css", "")
		return err
	})
	if err != nil {
		return err
	}
	return use(process, "http://"+addr+"/")
}

func (s *site) timePage(ctx context.Context, name, page, want string) error {
	var elapsed timings
	var size int
	var peak int64
	var cpu time.Duration
	for range s.bench.Runs {
		err := s.withConsole(ctx, func(process *testbed.Process, root string) (err error) {
			began := time.Now()
			size, err = getPage(ctx, root+page, want)
			elapsed = append(elapsed, time.Since(began))
			process.NoteMemory()
			process.Kill()
			peak, cpu = max(peak, process.Usage().PeakRSS), max(cpu, process.Usage().CPU)
			return err
		})
		if err != nil {
			return err
		}
	}
	s.bench.figure("first page of "+name, fmt.Sprintf("%s, at most %.2f s of CPU, %s bytes of HTML, peak memory %d MiB", elapsed, cpu.Seconds(), comma(size), peak>>20))
	return nil
}

// countTabs has tabs ask as the pages' script does, each with its own filter and at its own
// moments. The window is a whole number of the console's periods of renewal.
func (s *site) countTabs(ctx context.Context, want string) error {
	const pause, period, window = 2 * time.Second, 5 * time.Second, 15 * time.Second
	proxy, err := s.storage.(*stores.Bucket).Interpose()
	if err != nil {
		return err
	}
	for _, tabs := range []int{1, 10} {
		err := s.withConsole(ctx, func(_ *testbed.Process, root string) error {
			start := time.Now().Truncate(period).Add(period)
			end := start.Add(window - pause/4)
			proxy.ResetCounts()
			var open errgroup.Group
			for tab := range tabs {
				open.Go(func() (err error) {
					next := start.Add(pause * time.Duration(tab) / time.Duration(tabs))
					for ; err == nil && next.Before(end); next = time.Now().Add(pause) {
						if err = sched.Sleep(ctx, sched.System{}, time.Until(next)); err == nil {
							_, err = getPage(ctx, fmt.Sprint(root, runPage(1), "&customer_id=", tab), want)
						}
					}
					return err
				})
			}
			return open.Wait()
		})
		if err != nil {
			return err
		}
		s.bench.figure(fmt.Sprint("open tabs: ", tabs), fmt.Sprintf("%d requests in %s", proxy.Requests(), window))
	}
	return nil
}

// getPage returns the size of a page, which must be a whole answer with some text.
func getPage(ctx context.Context, url, want string) (int, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return 0, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	if err == nil && (response.StatusCode != http.StatusOK || !strings.Contains(string(page), want) || strings.Contains(string(page), "Could not check")) {
		err = fmt.Errorf("%s answers %s, and should have checked everything and say %q:\n%.3000s", url, response.Status, want, page)
	}
	return len(page), err
}
