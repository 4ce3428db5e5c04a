package ledger

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sched"
	"github.com/sinkworker/sinkworker/internal/sink/filesystem"
	"github.com/sinkworker/sinkworker/internal/sink/memory"
	"github.com/sinkworker/sinkworker/internal/sink/sinktest"
	"github.com/sinkworker/sinkworker/internal/sink/store"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
)

var epoch = time.Date(2024, 6, 2, 0, 0, 0, 0, time.UTC)

func example(run, customer int) Entry {
	id := partition.Parts{"ads", fmt.Sprint(customer), "q", "2024-06-01", string(partition.NewRunID(epoch.AddDate(0, 0, run)))}.ID()
	return Entry{Action: Finalized, ID: id, Time: epoch.Add(time.Duration(customer) * time.Second), Contents: Contents{int64(customer), 10, "p", "m"}}
}

// chained returns every entry, and fails unless the chain is sound.
func chained(t *testing.T, s store.Store) (entries []Entry) {
	t.Helper()
	for link, err := range Chain(t.Context(), s) {
		rig.Check(t, errors.Join(err, link.Damage, link.Break))
		entries = append(entries, link.Entries...)
	}
	return entries
}

// wantViewOfChain compares all that a view can say with the chain.
func wantViewOfChain(t *testing.T, s store.Store) {
	t.Helper()
	latest, tallies := map[partition.ID]Entry{}, map[partition.RunID]*Tally{}
	for _, e := range chained(t, s) {
		if earlier, ok := latest[e.ID]; ok && (earlier.Action == Deleted || e.Action == Finalized) {
			t.Fatalf("the chain has %v after %v", e, earlier)
		}
		latest[e.ID], tallies[e.RunID] = e, &Tally{Run: e.RunID}
	}
	for _, e := range latest {
		tallies[e.RunID].Count(e)
	}
	v, err := Open(t.Context(), s)
	rig.Check(t, err)
	found, err := v.Find(t.Context(), append(slices.Collect(maps.Keys(latest)), example(999, 1).ID))
	rig.Check(t, err)
	if !maps.Equal(found, latest) {
		t.Fatalf("Find gives %d entries that differ from the chain's %d", len(found), len(latest))
	}
	runs := slices.Sorted(maps.Keys(tallies))
	for got, err := range v.Runs(t.Context(), nil) {
		rig.Check(t, err)
		want := tallies[runs[len(runs)-1]]
		runs = runs[:len(runs)-1]
		listed := Tally{Run: want.Run}
		for e, err := range v.Entries(t.Context(), want.Run) {
			rig.Check(t, err)
			listed.Count(e)
		}
		if got != *want || listed != *want {
			t.Fatalf("Runs gives %v and Entries %v, want %v", got, listed, *want)
		}
	}
	if len(runs) > 0 {
		t.Fatalf("Runs left out %v", runs)
	}
}

func TestTheIndexSaysWhatTheChainSaysThroughFailuresAndLosses(t *testing.T) {
	random, now := rand.New(rand.NewPCG(1, 2)), epoch
	files := memory.NewStore(func() time.Time { return now })
	failure := errors.New("injected")
	flaky := sinktest.Intercept(files, func(call sinktest.Call) error {
		switch random.IntN(40) {
		case 0:
			return failure
		case 1:
			return errors.Join(call.Do(), failure)
		default:
			return call.Do()
		}
	})
	writers := []*Writer{NewWriter(flaky, sched.System{}), NewWriter(flaky, sched.System{})}
	sent := map[partition.ID]bool{}
	for round := range 90 {
		now = now.Add(time.Minute)
		var batch []Entry
		for range random.IntN(400) {
			// Most are of one large run, and the rest of many small ones.
			e := example(20, random.IntN(9000))
			if random.IntN(3) == 0 {
				e = example(random.IntN(40), random.IntN(100))
			}
			if random.IntN(50) == 0 {
				e.Action, e.By, e.Reason = Deleted, "someone", "asked to"
			}
			batch, sent[e.ID] = append(batch, e), true
		}
		for {
			if _, err := writers[random.IntN(2)].Append(t.Context(), batch); err == nil {
				break
			} else if !errors.Is(err, failure) {
				t.Fatal(err)
			}
		}
		switch round {
		case 40:
			wantViewOfChain(t, files)
			rig.Check(t, files.Delete(t.Context(), names(t, files, pagesDir)...))
		case 70:
			wantViewOfChain(t, files)
			rig.Check(t, dropIndex(t.Context(), files))
		}
	}
	wantViewOfChain(t, files)
	for _, e := range chained(t, files) {
		delete(sent, e.ID)
	}
	if len(sent) > 0 {
		t.Errorf("%d partitions were not recorded", len(sent))
	}
}

func names(t *testing.T, s store.Store, dir string) (all []string) {
	for file, err := range s.List(t.Context(), dir) {
		rig.Check(t, err)
		all = append(all, file.Name)
	}
	return all
}

func TestAReaderOfOneRunMakesFewRequestsAndOldIndexFilesGo(t *testing.T) {
	now := epoch
	files := memory.NewStore(func() time.Time { return now })
	w := NewWriter(files, sched.System{})
	const total = filesPerFolder + foldFiles + 5
	for n := range total {
		now = now.Add(time.Minute)
		_, err := w.Append(t.Context(), []Entry{example(n/100, n)})
		rig.Check(t, err)
	}
	if kept := names(t, files, IndexDir); len(kept) > 6 {
		t.Errorf("the index keeps %q", kept)
	}
	requests := 0
	v, err := Open(t.Context(), sinktest.Intercept(files, func(call sinktest.Call) error {
		requests++
		return call.Do()
	}))
	rig.Check(t, err)
	if v.tip.Number != total || requests > 4+foldFiles {
		t.Errorf("opening reached file %d with %d requests", v.tip.Number, requests)
	}
	wantViewOfChain(t, files)
}

func TestWritersThatRaceOnADiskMakeOneChain(t *testing.T) {
	disk, err := filesystem.Open(t.TempDir())
	rig.Check(t, err)
	rig.Check(t, disk.Prepare(t.Context()))
	var writers sync.WaitGroup
	for n := range 4 {
		writers.Go(func() {
			w := NewWriter(disk, sched.System{})
			for i := range 10 {
				if _, err := w.Append(t.Context(), []Entry{example(0, i), example(1+n, i)}); err != nil {
					t.Error(err)
				}
			}
		})
	}
	writers.Wait()
	wantViewOfChain(t, disk)
	if got := len(chained(t, disk)); got != 50 {
		t.Fatalf("the chain has %d entries, want 50", got)
	}
}

func TestAWriterGoesOnAfterTheLastFileAndLeavesAGapToBeSeen(t *testing.T) {
	files := memory.NewStore(time.Now)
	for n := range 4 {
		_, err := NewWriter(files, sched.System{}).Append(t.Context(), []Entry{example(0, n)})
		rig.Check(t, err)
		if n == 2 {
			rig.Check(t, files.Delete(t.Context(), fileName(2)))
		}
	}
	var breaks []string
	for link, err := range Chain(t.Context(), files) {
		rig.Check(t, err)
		breaks = append(breaks, fmt.Sprint(link.Number, link.Break != nil))
	}
	if got := strings.Join(breaks, ", "); got != "1 false, 3 true, 4 false" {
		t.Fatalf("the files and their breaks are %s", got)
	}
}

// racedStore leaves a file out of one listing, as when it is created just behind the reader.
type racedStore struct {
	store.Store
	missed string
}

func (s *racedStore) List(ctx context.Context, dir string) iter.Seq2[store.File, error] {
	return func(yield func(store.File, error) bool) {
		for file, err := range s.Store.List(ctx, dir) {
			if file.Name == s.missed {
				s.missed = ""
			} else if !yield(file, err) {
				return
			}
		}
	}
}

func TestAFileThatOneListingMissesIsNoGap(t *testing.T) {
	files := &racedStore{Store: memory.NewStore(time.Now)}
	for n := range 3 {
		_, err := NewWriter(files, sched.System{}).Append(t.Context(), []Entry{example(0, n)})
		rig.Check(t, err)
	}
	files.missed = fileName(2)
	if added, err := NewWriter(files, sched.System{}).Append(t.Context(), []Entry{example(0, 1)}); added != 0 || err != nil {
		t.Errorf("repeating that file's entry added %d: %v", added, err)
	}
	files.missed = fileName(2)
	wantViewOfChain(t, files)
}

func TestALaterVersionIsLeftAlone(t *testing.T) {
	files := memory.NewStore(time.Now)
	rig.Check(t, files.Create(t.Context(), fileName(1), store.Bytes([]byte(`{"version":3,"number":"one"}`+"\n"))))
	if _, err := NewWriter(files, sched.System{}).Append(t.Context(), []Entry{example(0, 0)}); !errors.Is(err, ErrNewer) {
		t.Fatalf("Append returned %v", err)
	}
}

// The sample must never change.
func TestVersion1Opens(t *testing.T) {
	root := t.TempDir()
	rig.Check(t, os.CopyFS(root, os.DirFS("testdata/v1")))
	disk, err := filesystem.Open(root)
	rig.Check(t, err)
	rig.Check(t, disk.Prepare(t.Context()))
	wantViewOfChain(t, disk)
	v, err := Open(t.Context(), disk)
	rig.Check(t, err)
	entries := chained(t, disk)
	first, last := entries[0], entries[len(entries)-1]
	if !v.Complete() || v.Indexed() == 0 || first.CustomerID != "1" || len(first.MetadataSHA256) != 64 ||
		last.Action != Deleted || last.By != "operator@example" || last.Reason != "the customer asked" || last.Contents != first.Contents {
		t.Fatalf("the sample reads as %+v, from %+v to %+v", v.tip, first, last)
	}
	_, err = NewWriter(disk, sched.System{}).Append(t.Context(), []Entry{example(0, 0)})
	rig.Check(t, err)
	wantViewOfChain(t, disk)
}
