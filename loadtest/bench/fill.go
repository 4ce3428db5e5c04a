package bench

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sinkworker/sinkworker/client"
	"github.com/sinkworker/sinkworker/internal/iterate"
	"github.com/sinkworker/sinkworker/internal/ledger"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sched"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/stores"
)

// fillScenario has a new loader filled with a year's partitions through a RAW_EVENTS that holds a
// twentieth of their events, while an extractor goes on and a second loader takes what it sends.
func (b *bench) fillScenario(ctx context.Context) error {
	size, stream := b.scaled(2740), max(b.scaled(64<<20), 1<<20)
	at := setup{name: "fill", backend: stores.OnDisk, env: []string{fmt.Sprint("NATS_EVENTS_MAX_BYTES=", stream)}}
	return b.withSite(ctx, at, func(s *site) error {
		if err := s.storeYear(ctx, size); err != nil {
			return err
		}
		if err := s.startBalanced(ctx, 1); err != nil {
			return err
		}
		b.heading(s.setup, fmt.Sprintf("%s recorded partitions through %d MiB of RAW_EVENTS", comma(nights*size), stream>>20))
		return s.fill(ctx, nights*size)
	})
}

// storeYear writes partitions with no rows, and their entries in the ledger.
func (s *site) storeYear(ctx context.Context, size int) error {
	const noRows = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
	files, err := s.openStore(ctx)
	if err != nil {
		return err
	}
	root, writer := s.storage.(*stores.Disk).Path, ledger.NewWriter(files, sched.System{})
	for night := range nights {
		entries, err := iterate.Collect(iterate.Overlap(ctx, iterate.Each(nightsEntries(night, size)), func(_ context.Context, e ledger.Entry) (ledger.Entry, error) {
			e.RecordCount, e.PayloadBytes, e.PayloadSHA256 = 0, 0, noRows
			metadata := fmt.Appendf(nil, `{"source":%q,"customer_id":%q,"query_name":%q,"logical_date":%q,"run_id":%q,"extracted_at":%[5]q,`+
				`"schema_version":"v1","record_count":0,"api_version":"v16","query_hash":"9f2c","payload_bytes":0,"payload_sha256":%[6]q}`,
				e.Source, e.CustomerID, e.QueryName, e.LogicalDate, e.RunID, noRows)
			dir := filepath.Join(root, e.Path())
			return e, errors.Join(os.MkdirAll(dir, 0o755),
				os.WriteFile(filepath.Join(dir, partition.PayloadFile), nil, 0o600), os.WriteFile(filepath.Join(dir, partition.MetadataFile), metadata, 0o600))
		}))
		if err == nil {
			_, err = writer.Append(ctx, entries)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// tally counts a loader's deliveries, and the different partitions among them.
type tally struct {
	mu         sync.Mutex
	deliveries int
	seen       map[string]bool
}

func (t *tally) handle(_ context.Context, event client.Finalized) error {
	if event.MetadataOmitted {
		return client.Permanent(errors.New("it came without its metadata"))
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.seen[event.Path] = true
	t.deliveries++
	return nil
}

func (s *site) fill(ctx context.Context, recorded int) error {
	c, err := client.New(s.js.Conn(), client.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		return err
	}
	filled, other := &tally{seen: map[string]bool{}}, &tally{seen: map[string]bool{}}
	live := client.Subscription{Name: "other", Start: client.StartNow, UntilIdle: true}
	if err := c.Subscribe(ctx, live, other.handle); err != nil {
		return err
	}

	var sent, missed int
	filling, stop := context.WithCancel(ctx)
	defer stop()
	group, filling := errgroup.WithContext(filling)
	group.Go(func() error { return c.Subscribe(filling, client.Subscription{Name: live.Name}, other.handle) })
	group.Go(func() error {
		for ; sched.Sleep(filling, sched.System{}, 100*time.Millisecond) == nil; sent++ {
			s.workers[0].NoteMemory()
			if err := sendOne(ctx, c, sent); err != nil {
				return err
			}
			if sent%10 == 0 {
				all, err := c.Loaders(ctx)
				if err != nil {
					return err
				}
				missed = max(missed, int(all[len(all)-1].Missed))
			}
		}
		return nil
	})
	began := time.Now()
	history := client.Subscription{Name: "new", Filter: client.Key{Source: "google_ads"}, Concurrency: 16, UntilIdle: true}
	err = c.Subscribe(filling, history, filled.handle)
	took := time.Since(began)
	stop()
	if err := errors.Join(group.Wait(), err, c.Subscribe(ctx, live, other.handle), s.workers[0].Stop(ctx)); err != nil {
		return err
	}
	if len(filled.seen) != recorded || len(other.seen) != sent {
		return fmt.Errorf("the loaders got %d of %d, and %d of %d", len(filled.seen), recorded, len(other.seen), sent)
	}
	usage := s.workers[0].Usage()
	s.bench.figure("new loader", fmt.Sprintf("%s, %s events a second, %d repeats", took.Round(time.Second/10), comma(int(float64(recorded)/took.Seconds())), filled.deliveries-recorded))
	s.bench.figure("other loader", fmt.Sprintf("all %d new partitions, %d repeats, at most %d missed", sent, other.deliveries-sent, missed))
	s.bench.figure("worker", fmt.Sprintf("peak memory %d MiB, CPU %s", usage.PeakRSS>>20, usage.CPU.Round(time.Second/10)))
	return nil
}

func sendOne(ctx context.Context, c *client.Client, customer int) error {
	key := client.Key{Source: "live", CustomerID: fmt.Sprint(customer), QueryName: "report", LogicalDate: "2025-01-01"}
	w, err := c.WritePartition(ctx, key, nightsRun(nights))
	if err == nil {
		_, err = w.Finalize(ctx, client.Metadata{SchemaVersion: "v1", APIVersion: "v16", QueryHash: "9f2c"})
	}
	return err
}
