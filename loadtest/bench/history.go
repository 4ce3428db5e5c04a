package bench

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sinkworker/sinkworker/internal/config"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/iterate"
	"github.com/sinkworker/sinkworker/internal/ledger"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sched"
	"github.com/sinkworker/sinkworker/internal/sink/backend"
	"github.com/sinkworker/sinkworker/internal/sink/store"
	"github.com/sinkworker/sinkworker/internal/testing/testbed"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/s3test"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/stores"
)

const (
	nights = 365
	// The last night lacks this many partitions: one staged, one rejected, and the rest never sent.
	lacking = 17
	// lastNightFiles is how many ledger files the last night takes: two hours at 30 seconds each.
	lastNightFiles = 240
)

func nightsRun(night int) partition.RunID {
	return partition.NewRunID(time.Date(2024, 1, 2+night, 4, 0, 0, 0, time.UTC))
}

// nightsEntries returns a run of size partitions: five queries of each customer, for the day before.
func nightsEntries(night, size int) []ledger.Entry {
	entries := make([]ledger.Entry, size)
	day := time.Date(2024, 1, 1+night, 0, 0, 0, 0, time.UTC)
	for i := range entries {
		id := partition.Parts{"google_ads", fmt.Sprint(1234560000 + i/5), fmt.Sprint("report_", i%5), day.Format(time.DateOnly), string(nightsRun(night))}.ID()
		digest := func(file string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(id.Path()+file))) }
		entries[i] = ledger.Entry{Action: ledger.Finalized, ID: id, Time: day.Add(28*time.Hour + time.Duration(i)*time.Second), Contents: ledger.Contents{
			RecordCount: int64(i), PayloadBytes: int64(300 * i), PayloadSHA256: digest(partition.PayloadFile), MetadataSHA256: digest(partition.MetadataFile),
		}}
	}
	return entries
}

// historyScenario times the commands that ask about the last run of a year.
func (b *bench) historyScenario(ctx context.Context) error {
	size := max(b.scaled(2740), lastNightFiles+lacking)
	for _, kind := range b.Backends {
		err := b.withSite(ctx, setup{name: "history", backend: kind, env: []string{"SINK_CHECKPOINT_INTERVAL=200ms"}}, func(s *site) error {
			last := nightsEntries(nights-1, size)
			if err := s.leaveUnfinished(ctx, last[0].ID, last[1].ID); err != nil {
				return err
			}
			if err := s.recordYear(ctx, size, last[lacking:]); err != nil {
				return err
			}
			b.heading(s.setup, fmt.Sprintf("%s recorded partitions in %d runs", comma(nights*size-lacking), nights))
			return s.askAboutLastNight(ctx, last)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// leaveUnfinished has a worker start the ledger, stage one partition and reject another.
func (s *site) leaveUnfinished(ctx context.Context, staged, rejected partition.ID) error {
	_, err := s.js.Publish(ctx, events.Subject(staged, events.Rows), []byte(`{"clicks":1}`))
	if err == nil {
		_, err = s.js.Publish(ctx, events.Subject(rejected, events.Rows), []byte(`{"clicks":NaN}`))
	}
	if err == nil {
		err = s.startBalanced(ctx, 1)
	}
	if err == nil {
		_, err = s.awaitEvents(ctx, 1)
	}
	if err != nil {
		return err
	}
	err = testbed.Poll(ctx, func() error {
		if view, err := s.viewLedger(ctx); err != nil || !view.Complete() {
			return errors.Join(err, errors.New("the worker has not started the ledger"))
		}
		return nil
	})
	return errors.Join(err, s.workers[0].Stop(ctx))
}

func (s *site) viewLedger(ctx context.Context) (*ledger.View, error) {
	files, err := s.openStore(ctx)
	if err != nil {
		return nil, err
	}
	return ledger.Open(ctx, files)
}

func (s *site) openStore(ctx context.Context) (store.Store, error) {
	cfg, err := config.Load(s.storage.Env())
	if err != nil {
		return nil, err
	}
	sink, err := backend.Open(ctx, cfg.Sink())
	if err != nil {
		return nil, err
	}
	return sink.Store, nil
}

// recordYear writes the ledger with the workers' own writer. Of the partitions' files it writes
// only the last night's metadata, which a wait looks for. It leaves as many files outside the
// index as there can be.
func (s *site) recordYear(ctx context.Context, size int, last []ledger.Entry) error {
	files, err := s.openStore(ctx)
	if err != nil {
		return err
	}
	writer := ledger.NewWriter(files, sched.System{})
	for night := range nights - 1 {
		if _, err := writer.Append(ctx, nightsEntries(night, size)); err != nil {
			return err
		}
	}
	_, err = iterate.Collect(iterate.Overlap(ctx, iterate.Each(last), func(ctx context.Context, e ledger.Entry) (struct{}, error) {
		return struct{}{}, errors.Join(
			files.Create(ctx, e.Path()+"/"+partition.PayloadFile, store.Bytes(nil)), files.Create(ctx, e.Path()+"/"+partition.MetadataFile, store.Bytes([]byte("{}"))))
	}))
	if err != nil {
		return err
	}
	const longestTail = 16
	for left := lastNightFiles; len(last) > 0; left-- {
		view, err := writer.View(ctx)
		if err != nil {
			return err
		}
		share := len(last) / max(left, longestTail+1)
		if left <= longestTail && len(view.Tail()) == longestTail-1 {
			share = len(last)
		}
		share = max(share, 1)
		if _, err := writer.Append(ctx, last[:share]); err != nil {
			return err
		}
		last = last[share:]
	}
	return nil
}

func (s *site) askAboutLastNight(ctx context.Context, last []ledger.Entry) error {
	var proxy *s3test.Proxy
	if bucket, ok := s.storage.(*stores.Bucket); ok {
		var err error
		if proxy, err = bucket.Interpose(); err != nil {
			return err
		}
	}
	var paths strings.Builder
	for _, e := range last {
		fmt.Fprintln(&paths, e.Path())
	}
	expected := filepath.Join(s.dir, "expected.txt")
	if err := os.WriteFile(expected, []byte(paths.String()), 0o600); err != nil {
		return err
	}
	run, finalized, short := string(nightsRun(nights-1)), len(last)-lacking, fmt.Sprintf("%d of %s", lacking, comma(len(last)))
	for _, q := range []struct {
		label, want string
		lines       int
		args        []string
	}{
		{"runs", fmt.Sprintf(`"finalized":%d,`, finalized), 20, []string{"runs"}},
		{"where, latest", "invalid_row", finalized + 2, []string{"where", "--run-id", "latest"}},
		{"wait --count, met", "as expected", 0, []string{"wait", "--run-id", run, "--count", fmt.Sprint(finalized)}},
		{"wait --like, short", short, lacking, []string{"wait", "--timeout", "1ms", "--run-id", run, "--like", string(nightsRun(nights - 2))}},
		{"wait --expect, short", short, lacking, []string{"wait", "--timeout", "1ms", "--expect", expected}},
	} {
		var elapsed timings
		var peak int64
		requests := ""
		for range s.bench.Runs {
			if proxy != nil {
				proxy.ResetCounts()
			}
			took, process, err := s.timeCommand(ctx, append(q.args, "--json"))
			if err != nil {
				return err
			}
			if output := process.Log(); !strings.Contains(output, q.want) || strings.Count(output, `"run_id"`) != q.lines {
				return fmt.Errorf("%s gave a wrong answer, which ends:\n%s", q.label, lastLines(output))
			}
			elapsed, peak = append(elapsed, took), max(peak, process.Usage().PeakRSS)
			if proxy != nil {
				requests = fmt.Sprintf(", %d requests", proxy.Requests())
			}
		}
		s.bench.figure(q.label, fmt.Sprintf("%s, peak memory %d MiB%s", elapsed, peak>>20, requests))
	}
	return nil
}

// timeCommand runs sinkworker to its end, whatever its exit status.
func (s *site) timeCommand(ctx context.Context, args []string) (time.Duration, *testbed.Process, error) {
	began := time.Now()
	process, err := testbed.StartSinkworker(testbed.Command{Args: args, Env: slices.Concat(s.broker.Env(testbed.WorkerUser), s.storage.Env())})
	if err != nil {
		return 0, nil, err
	}
	defer process.Kill()
	for !process.Exited() {
		process.NoteMemory()
		if err := sched.Sleep(ctx, sched.System{}, time.Millisecond); err != nil {
			return 0, nil, err
		}
	}
	return time.Since(began), process, nil
}
