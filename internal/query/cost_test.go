package query_test

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/ledger"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/query"
	"github.com/sinkworker/sinkworker/internal/sink"
	"github.com/sinkworker/sinkworker/internal/sink/endings"
	"github.com/sinkworker/sinkworker/internal/sink/filesystem"
	"github.com/sinkworker/sinkworker/internal/sink/memory"
	"github.com/sinkworker/sinkworker/internal/sink/s3"
	"github.com/sinkworker/sinkworker/internal/sink/store"
	"github.com/sinkworker/sinkworker/internal/status"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/s3test"
)

// A place is a back end that can be filled quickly, and that counts what it is asked.
type place struct {
	files store.Store
	put   func(name string) error
	spent func(*world) int64
}

func onDisk(t *testing.T) place {
	root := t.TempDir()
	files, err := filesystem.Open(root)
	rig.Check(t, err)
	put := func(name string) error {
		name = filepath.Join(root, name)
		return errors.Join(os.MkdirAll(filepath.Dir(name), 0o700), os.WriteFile(name, nil, 0o600))
	}
	return place{files, put, func(w *world) int64 { return w.files.requests.Load() + w.files.listed.Load() }}
}

func inBucket(t *testing.T) place {
	server := s3test.Get(t, s3test.Fake)
	name, proxy := server.Bucket(t), server.Proxy(t)
	files, err := s3.Open(t.Context(), s3.Config{
		Bucket: name, Endpoint: proxy.Endpoint, Region: proxy.Region, AccessKeyID: proxy.AccessKey, SecretAccessKey: proxy.SecretKey,
		PathStyle: new(true), ConditionalWrites: true,
	})
	rig.Check(t, err)
	return place{files, func(key string) error { return server.PutEmpty(name, key) }, func(*world) int64 { return int64(proxy.Requests()) }}
}

// addPast gives a store so many deletions and aborts, half of each, in runs of 2,000.
func (w *world) addPast(p place, n int) {
	var entries []ledger.Entry
	for i := range n {
		run := partition.NewRunID(time.Date(2023, 1, 1+i/2000, 0, 0, 0, 0, time.UTC))
		id, kind, position := oldID(i%2000, string(run)), endings.Abort, 7
		if i%2 == 0 {
			kind, position = endings.Deletion, math.MaxInt64
			entries = append(entries, ledger.Entry{Action: ledger.Deleted, ID: id})
		}
		rig.Check(w.t, p.put(fmt.Sprintf("%s/%ss/%s/ads.0/q.%s/%020d.%s", endings.Root, kind, run, id.LogicalDate, position, kind)))
	}
	// The newest folder of the chain is listed too, so both stores get as many files of it.
	const files = 7
	for i := range files {
		share := entries[i*len(entries)/files : (i+1)*len(entries)/files]
		w.record(append(slices.Clone(share), ledger.Entry{Action: ledger.Finalized, ID: oldID(9000+i, oldRun)})...)
	}
}

func TestAHundredThousandEarlierDeletionsAndAbortsCostTheLatestRunNothing(t *testing.T) {
	rig.OfSize(t)
	t.Parallel()
	for name, open := range map[string]func(*testing.T) place{"disk": onDisk, "s3": inBucket} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			without, with := costsAfter(t, open(t), 0), costsAfter(t, open(t), 100_000)
			for question, cost := range with {
				if cost > without[question] {
					t.Errorf("%s costs %d with them, and %d without", question, cost, without[question])
				}
			}
		})
	}
}

func costsAfter(t *testing.T, p place, past int) map[string]int64 {
	w := newWorld(t, p.files)
	w.addPast(p, past)
	w.enlarged()
	w.foldLedger()
	w.finalize(customersOfLastRun(4)...)
	w.delete(inLastRun(3))
	w.abort(inLastRun(4), 1, 0)
	w.stage(inLastRun(5), w.send(inLastRun(5), events.Rows, 1).Sequence, 1)
	if past > 0 {
		w.wantStates(query.Exactly(oldID(1, "2023-01-01T00:00:00.000Z")), aborted)
	}

	costs := map[string]int64{}
	for question, ask := range map[string]func() bool{
		"where":                func() bool { return len(w.where(latest)) == 6 },
		"runs --run-id latest": func() bool { return w.runs(latest, 20)[0].Aborted == 1 },
		"runs --limit 2":       func() bool { return w.runs(partition.Selection{}, 2)[0].Deleted == 1 },
		"wait, met":            func() bool { return w.waitForCount(3).Done() },
		"wait, unmet":          func() bool { return len(w.waitForCount(6).Lacking) == 3 },
		"status": func() bool {
			report, err := status.Read(t.Context(), w.System)
			return err == nil && *report.Unfinished.Partitions == 1
		},
	} {
		w.Sink = sink.NewSite(w.files, sink.Options{Volume: memory.NewVolume()}) // Each command starts afresh.
		before := p.spent(w)
		if !ask() {
			t.Errorf("%s is wrong after %d", question, past)
		}
		costs[question] = p.spent(w) - before
	}
	return costs
}

// foldLedger leaves the index with one catalog, as it has some minutes after its last change,
// and no file outside it.
func (w *world) foldLedger() {
	for i := 0; ; i++ {
		view, err := w.ledger.View(w.t.Context())
		rig.Check(w.t, err)
		if len(view.Tail()) == 0 {
			break
		}
		w.record(ledger.Entry{Action: ledger.Finalized, ID: oldID(10_000+i, oldRun)})
	}
	catalogs, err := store.ListAll(w.t.Context(), w.files, ledger.IndexDir+"/catalogs")
	rig.Check(w.t, err)
	for _, old := range catalogs[:len(catalogs)-1] {
		rig.Check(w.t, w.files.Delete(w.t.Context(), old.Name))
	}
}
