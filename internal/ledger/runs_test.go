package ledger

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/iterate"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sched"
	"github.com/sinkworker/sinkworker/internal/sink/filesystem"
	"github.com/sinkworker/sinkworker/internal/sink/memory"
	"github.com/sinkworker/sinkworker/internal/sink/sinktest"
	"github.com/sinkworker/sinkworker/internal/sink/store"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
)

func outcome(run int) events.Run {
	return events.Run{RunID: example(run, 0).RunID, Terms: partition.Terms{Pipeline: "nightly", DueSeconds: 60}, Counts: &events.Counts{Rows: 7}, CompletedAt: epoch}
}

func endedRuns(t *testing.T, s store.Store) []events.Run {
	t.Helper()
	v, err := Open(t.Context(), s)
	rig.Check(t, err)
	runs, err := v.EndedRuns(t.Context())
	rig.Check(t, err)
	return runs
}

func TestOutcomesAreRecordedOnceAndAreNoPartitions(t *testing.T) {
	t.Parallel()
	files := memory.NewStore(time.Now)
	w := NewWriter(files, sched.System{})
	const runs = foldFiles + 2
	for run := range runs {
		_, err := w.Append(t.Context(), []Entry{example(run, 1)})
		rig.Check(t, err)
		rig.Check(t, w.AppendRuns(t.Context(), []events.Run{outcome(run), outcome(run), outcome(0)}))
	}
	wantViewOfChain(t, files)
	lines := 0
	for link, err := range Chain(t.Context(), files) {
		rig.Check(t, err)
		lines += len(link.Runs)
	}
	pages, err := store.ListAll(t.Context(), files, pagesDir)
	rig.Check(t, err)
	for _, page := range pages { // The chain stands in for them.
		rig.Check(t, files.Delete(t.Context(), page.Name))
	}
	if got := endedRuns(t, files); lines != runs || len(got) != runs || got[1].RunID != outcome(1).RunID || got[1].Rows != 7 {
		t.Errorf("the chain has %d outcomes, and the index %+v", lines, got)
	}
}

func TestAnOldRunsDatesCostNoMoreAsNightsAreAdded(t *testing.T) {
	t.Parallel()
	files := memory.NewStore(time.Now)
	w := NewWriter(files, sched.System{})
	for night := range foldFiles {
		entries := make([]Entry, minPageRows)
		for i := range entries {
			entries[i] = example(night, i)
			entries[i].LogicalDate = epoch.AddDate(0, 0, night).Format(time.DateOnly)
		}
		if night == 9 {
			entries[0].LogicalDate = epoch.AddDate(0, 0, 1).Format(time.DateOnly) // A repair.
		}
		_, err := w.Append(t.Context(), entries)
		rig.Check(t, err)
	}
	_, err := w.View(t.Context())
	rig.Check(t, err)
	pagesRead := 0
	v, err := Open(t.Context(), sinktest.Intercept(files, func(call sinktest.Call) error {
		if strings.HasPrefix(call.Name, pagesDir) {
			pagesRead++
		}
		return call.Do()
	}))
	rig.Check(t, err)
	key := example(1, 0).Key
	key.LogicalDate = epoch.AddDate(0, 0, 1).Format(time.DateOnly)
	dates := partition.Selection{FromDate: key.LogicalDate, ToDate: key.LogicalDate}
	found, err := iterate.Collect(v.Onward(t.Context(), example(1, 0).RunID, dates, func(other partition.Key) bool { return other == key }))
	if err != nil || len(found) != 2 || found[1].RunID != example(9, 0).RunID || pagesRead != 2 {
		t.Errorf("%d pages gave %v, %v", pagesRead, found, err)
	}
}

// The sample must never change.
func TestVersion2Opens(t *testing.T) {
	t.Parallel()
	disk, err := filesystem.Open("testdata/v2")
	rig.Check(t, err)
	wantViewOfChain(t, disk)
	runs := endedRuns(t, disk)
	isPrune := func(e Entry) bool { return e.PrunedFor == example(1, 1).RunID }
	if len(runs) != 2 || !runs[0].Complete() || runs[1].Withdrawn.Reason != "a holiday" || !slices.ContainsFunc(chained(t, disk), isPrune) {
		t.Errorf("the sample has %+v and %+v", runs, chained(t, disk))
	}
}
