package admin

import (
	"context"
	"maps"
	"slices"

	"github.com/sinkworker/sinkworker/internal/ledger"
	"github.com/sinkworker/sinkworker/internal/partition"
)

// Run counts the partitions of one run by their states.
type Run struct {
	ledger.Tally
	Unfinished int64 `json:"unfinished"`
	Rejected   int64 `json:"rejected"`
	Aborted    int64 `json:"aborted"`
	Parked     int64 `json:"parked"`
}

func (r *Run) count(state State) {
	switch state {
	case StateFinalized:
		r.Finalized++
	case StateDeleted:
		r.Deleted++
	case StateParked:
		r.Parked++
	case StateRejected:
		r.Rejected++
	case StateAborted:
		r.Aborted++
	case StateUnfinished:
		r.Unfinished++
	case StateMissing:
	}
}

// runTable has the runs that are being counted.
type runTable map[partition.RunID]*Run

func (t runTable) add(run partition.RunID) {
	if t[run] == nil {
		t[run] = &Run{Tally: ledger.Tally{Run: run}}
	}
}

// addAll adds the runs of a dossier's partitions.
func (t runTable) addAll(d dossier) {
	for id := range d {
		if partition.Run.Validate(string(id.RunID)) == nil {
			t.add(id.RunID)
		}
	}
}

// keepNewest drops all but limit runs, and returns those, newest first.
func (t runTable) keepNewest(limit int) []partition.RunID {
	runs := slices.Sorted(maps.Keys(t))
	slices.Reverse(runs)
	limit = min(limit, len(runs))
	for _, old := range runs[limit:] {
		delete(t, old)
	}
	return runs[:limit]
}

// Runs returns up to limit runs, newest first, counting the partitions that sel picks.
func (s System) Runs(ctx context.Context, sel partition.Selection, limit int) ([]Run, []Unchecked, error) {
	q, sel, d, err := s.openRecentDossier(ctx, sel)
	if err != nil {
		return nil, nil, err
	}
	if sel.WantsLatest() {
		return nil, q.unchecked, nil
	}
	table, rest, err := q.newestRuns(ctx, sel, limit)
	if err != nil {
		return nil, nil, err
	}
	for _, e := range rest {
		table.add(e.RunID)
	}
	table.addAll(d)
	oldest := partition.RunID(sel.Selector[partition.Run])
	if newest := table.keepNewest(limit); limit > 0 && len(newest) == limit {
		oldest = newest[limit-1]
	}
	q.gatherOldAborts(ctx, sel, d, oldest)
	table.addAll(d)
	newest := table.keepNewest(limit)
	maps.DeleteFunc(d, func(id partition.ID, _ *evidence) bool { return table[id.RunID] == nil })
	rest = slices.DeleteFunc(rest, func(e ledger.Entry) bool { return table[e.RunID] == nil || !d.settle(e) })

	if err := q.countEntries(ctx, table, rest); err != nil {
		return nil, nil, err
	}
	if err := q.countDossier(ctx, sel, table, d); err != nil {
		return nil, nil, err
	}
	runs := make([]Run, len(newest))
	for i, run := range newest {
		runs[i] = *table[run]
	}
	return runs, q.unchecked, nil
}

// tallies reports whether the runs that sel picks are counted from the ledger's tallies.
func (q *inquiry) tallies(sel partition.Selection) bool {
	return !q.walks(sel) && q.view != nil && sel.Selector[partition.Run] == ""
}

// newestRuns returns the ledger's tallies of its newest runs, and the partitions of at least
// the newest runs that are not in those tallies.
func (q *inquiry) newestRuns(ctx context.Context, sel partition.Selection, limit int) (runTable, []ledger.Entry, error) {
	table := runTable{}
	if q.walks(sel) {
		rest, err := q.newestStored(ctx, sel, limit)
		return table, rest, err
	}
	if !q.tallies(sel) {
		rest, err := collect(q.settled(ctx, sel))
		return table, rest, err
	}
	picks := sel.Matches
	if sel == (partition.Selection{}) {
		picks = nil
	}
	for tally, err := range q.view.Runs(ctx, picks) {
		if err != nil {
			return nil, nil, err
		}
		table[tally.Run] = &Run{Tally: tally}
		if len(table) >= limit {
			break
		}
	}
	rest, err := q.unrecorded(ctx, sel)
	return table, rest, err
}

// newestStored walks the store, and holds the partitions of few more runs than limit.
func (q *inquiry) newestStored(ctx context.Context, sel partition.Selection, limit int) ([]ledger.Entry, error) {
	var entries []ledger.Entry
	var oldest partition.RunID
	seen := runTable{}
	for e, err := range q.stored(ctx, sel) {
		if err != nil {
			return nil, err
		}
		if e.RunID < oldest {
			continue
		}
		seen.add(e.RunID)
		entries = append(entries, e)
		if len(seen)/2 > limit {
			oldest = seen.keepNewest(limit)[limit-1]
			entries = slices.DeleteFunc(entries, func(e ledger.Entry) bool { return e.RunID < oldest })
		}
	}
	return entries, nil
}

// countEntries adds entries to their runs.
func (q *inquiry) countEntries(ctx context.Context, table runTable, entries []ledger.Entry) error {
	entries, err := q.withContents(ctx, entries)
	for _, e := range entries {
		table[e.RunID].Count(e)
	}
	return err
}

// countDossier adds the partitions of the dossier that no tally has counted. It counts anew
// those whose deletion is unfinished, since they may still be finalized.
func (q *inquiry) countDossier(ctx context.Context, sel partition.Selection, table runTable, d dossier) error {
	recorded, err := q.find(ctx, d.ids())
	if err != nil {
		return err
	}
	for id, e := range recorded {
		switch {
		case !q.tallies(sel):
		case d[id].deleting && e.Action == ledger.Deleted:
			table[id.RunID].Deleted--
		default:
			delete(d, id)
		}
	}
	rest, err := q.conclude(ctx, sel, d)
	for _, w := range rest {
		run := table[w.RunID]
		run.count(w.State)
		if w.State == StateFinalized {
			run.Rows += recorded[w.ID].RecordCount
			run.Bytes += recorded[w.ID].PayloadBytes
		}
	}
	return err
}
