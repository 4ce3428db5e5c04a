package bench

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/sinkworker/sinkworker/internal/iterate"
	"github.com/sinkworker/sinkworker/internal/ledger"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sched"
	"github.com/sinkworker/sinkworker/internal/sink/store"
	"github.com/sinkworker/sinkworker/internal/testing/testbed"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/s3test"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/stores"
	"github.com/sinkworker/sinkworker/loadtest/wire"
)

// fetches is how many runs each key has before the prune.
const fetches = 8

// pruneScenario times a prune beside a running worker, and on disk rm -r of the same folders.
func (b *bench) pruneScenario(ctx context.Context) error {
	keys := (b.scaled(100_000) + fetches - 2) / (fetches - 1)
	superseded := keys * (fetches - 1)
	for _, backend := range b.Backends {
		s := setup{name: "prune", backend: backend}
		b.heading(s, fmt.Sprintf("%s superseded partitions, of %s keys with %d runs each", comma(superseded), comma(keys), fetches))
		var pruning drainages
		var removing timings
		var last pruneRun
		for range b.Runs {
			err := b.withSite(ctx, s, func(at *site) (err error) {
				if last, err = at.prune(ctx, keys); err != nil || backend != stores.OnDisk {
					return err
				}
				took, err := at.removeByHand(ctx, keys)
				removing = append(removing, took)
				return err
			})
			if err != nil {
				return err
			}
			pruning = append(pruning, last.drainage)
		}
		b.figure("prune", fmt.Sprintf("%s %7s partitions/s, %s", pruning.elapsed(), pruning.elapsed().rate(superseded), pruning.usage()))
		if removing != nil {
			b.figure("rm -r and sync", fmt.Sprintf("%s; prune has %.2f of its rate", removing, removing.over(pruning.elapsed())))
		}
		if last.deletes > 0 {
			b.figure("requests", fmt.Sprintf("%s to delete, one for %s files; %s in all, the worker's included", comma(last.deletes), comma(2*superseded/last.deletes), comma(last.requests)))
		}
		b.figure("ledger", fmt.Sprintf("%d files of deletions, with %s entries each", last.files, comma(superseded/last.files)))
	}
	return nil
}

type pruneRun struct {
	drainage
	deletes, requests, files int
}

func (s *site) prune(ctx context.Context, keys int) (run pruneRun, err error) {
	if err := s.startLedger(ctx); err != nil {
		return run, err
	}
	files, err := s.openStore(ctx)
	if err != nil {
		return run, err
	}
	put := func(name string, content []byte) error { return files.Create(ctx, name, store.Bytes(content)) }
	if disk, ok := s.storage.(*stores.Disk); ok {
		put = putBelow(disk.Path)
	}
	writer := ledger.NewWriter(files, sched.System{})
	for night := range fetches {
		entries, err := writeFetch(ctx, night, keys, put)
		if err == nil {
			_, err = writer.Append(ctx, entries)
		}
		if err != nil {
			return run, err
		}
	}
	proxy, err := s.interpose()
	if err != nil {
		return run, err
	}
	if err := s.startBalanced(ctx, 1); err != nil {
		return run, err
	}
	syscall.Sync()
	proxy.ResetCounts()
	took, process, err := s.timeCommand(ctx, []string{"prune", "--keep", "1", "--yes"})
	if err != nil {
		return run, err
	}
	run.elapsed, run.Usage = took, process.Usage()
	run.deletes, run.requests = proxy.Requests(s3test.DeleteObject, s3test.DeleteObjects), proxy.Requests()
	if output, want := process.Log(), "Pruned "+comma(keys*(fetches-1))+" partitions"; !strings.Contains(output, want) {
		return run, fmt.Errorf("prune did not say %q, and ends:\n%s", want, lastLines(output))
	}
	for link, err := range ledger.Chain(ctx, files) {
		if err != nil {
			return run, err
		}
		if len(link.Entries) > 0 && link.Entries[0].Action == ledger.Deleted {
			run.files++
		}
	}
	return run, errors.Join(s.wantVerified(ctx, keys), s.workers[len(s.workers)-1].Stop(ctx))
}

// requestCounter is a proxy before a bucket. On a disk it counts nothing.
type requestCounter interface {
	Requests(...s3test.Op) int
	ResetCounts()
}

type noRequests struct{}

func (noRequests) Requests(...s3test.Op) int { return 0 }
func (noRequests) ResetCounts()              {}

func (s *site) interpose() (requestCounter, error) {
	if bucket, ok := s.storage.(*stores.Bucket); ok {
		return bucket.Interpose()
	}
	return noRequests{}, nil
}

// startLedger has a worker take the store and start its ledger, and stops that worker.
func (s *site) startLedger(ctx context.Context) error {
	if err := s.startBalanced(ctx, 1); err != nil {
		return err
	}
	err := testbed.Poll(ctx, func() error {
		if view, err := s.viewLedger(ctx); err != nil || !view.Complete() {
			return errors.Join(err, errors.New("the worker has not started the ledger"))
		}
		return nil
	})
	return errors.Join(err, s.workers[0].Stop(ctx))
}

func (s *site) wantVerified(ctx context.Context, partitions int) error {
	_, process, err := s.timeCommand(ctx, []string{"verify"})
	if err != nil {
		return err
	}
	if output := process.Log(); process.Wait(ctx) != nil || !strings.Contains(output, "Verified "+comma(partitions)+" partition") {
		return fmt.Errorf("verify should pass with %d partitions, and ends:\n%s", partitions, lastLines(output))
	}
	return nil
}

func putBelow(root string) func(string, []byte) error {
	return func(name string, content []byte) error {
		name = filepath.Join(root, name)
		return errors.Join(os.MkdirAll(filepath.Dir(name), 0o755), os.WriteFile(name, content, 0o600))
	}
}

// fetchedID is the nth key of a night's run: 30 dates of five queries for each customer.
func fetchedID(night, n int) partition.ID {
	day := time.Date(2023, 12, 1+n%30, 0, 0, 0, 0, time.UTC).Format(time.DateOnly)
	return partition.Parts{"google_ads", fmt.Sprint(1234560000 + n/150), fmt.Sprint("report_", n/30%5), day, string(nightsRun(night))}.ID()
}

// writeFetch puts a night's partitions of ten rows straight into a store, and returns their entries.
func writeFetch(ctx context.Context, night, keys int, put func(string, []byte) error) ([]ledger.Entry, error) {
	const rows = 10
	ids := make([]partition.ID, keys)
	for n := range ids {
		ids[n] = fetchedID(night, n)
	}
	return iterate.Collect(iterate.Overlap(ctx, iterate.Each(ids), func(_ context.Context, id partition.ID) (ledger.Entry, error) {
		payload := []byte(strings.Repeat(fmt.Sprintf("{\"path\":%q}\n", id.Path()), rows))
		contents := ledger.Contents{RecordCount: rows, PayloadBytes: int64(len(payload)), PayloadSHA256: fmt.Sprintf("%x", sha256.Sum256(payload))}
		metadata := fmt.Appendf(nil, `{"source":%q,"customer_id":%q,"query_name":%q,"logical_date":%q,"run_id":%q,"extracted_at":%[5]q,`+
			`"schema_version":%q,"api_version":%q,"query_hash":%q,"record_count":%d,"payload_bytes":%d,"payload_sha256":%q}`,
			id.Source, id.CustomerID, id.QueryName, id.LogicalDate, id.RunID, wire.SchemaVersion, wire.APIVersion, wire.QueryHash, rows, len(payload), contents.PayloadSHA256)
		contents.MetadataSHA256 = fmt.Sprintf("%x", sha256.Sum256(metadata))
		entry := ledger.Entry{Action: ledger.Finalized, ID: id, Time: time.Now(), Contents: contents}
		return entry, errors.Join(put(id.Path()+"/"+partition.PayloadFile, payload), put(id.Path()+"/"+partition.MetadataFile, metadata))
	}))
}

// removeByHand writes the same tree again, and times rm -r of its superseded folders and a sync.
func (s *site) removeByHand(ctx context.Context, keys int) (time.Duration, error) {
	root := filepath.Join(s.dir, "by-hand")
	var folders strings.Builder
	for night := range fetches {
		if _, err := writeFetch(ctx, night, keys, putBelow(root)); err != nil {
			return 0, err
		}
	}
	for n := range keys {
		for night := range fetches - 1 {
			fmt.Fprintln(&folders, fetchedID(night, n).Path())
		}
	}
	syscall.Sync()
	rm := exec.CommandContext(ctx, "xargs", "rm", "-r")
	rm.Dir, rm.Stdin = root, strings.NewReader(folders.String())
	began := time.Now()
	if output, err := rm.CombinedOutput(); err != nil {
		return 0, fmt.Errorf("rm: %w: %s", err, output)
	}
	syscall.Sync()
	return time.Since(began), nil
}
