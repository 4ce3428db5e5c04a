package query

import (
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/sinkworker/sinkworker/internal/iterate"
	"github.com/sinkworker/sinkworker/internal/ledger"
	"github.com/sinkworker/sinkworker/internal/partition"
)

// Latest checks sel, and replaces partition.LatestRun by the newest run that has something left
// among the partitions that the rest of sel picks: one that is finalized or on record as such,
// or rows that are queued, parked, staged or in a dead letter. If there is no such run it returns
// sel as it is, which matches nothing.
//
// It is for a caller that goes on to walk the store, and so walks it too.
func (s System) Latest(ctx context.Context, sel partition.Selection) (partition.Selection, error) {
	return s.latestBy(ctx, sel, byListing)
}

// LatestOnRecord is Latest for any other caller. Like Open, it takes a large store's finalized
// partitions from the ledger and the events.
func (s System) LatestOnRecord(ctx context.Context, sel partition.Selection) (partition.Selection, error) {
	return s.latestBy(ctx, sel, routeFor(sel))
}

func (s System) latestBy(ctx context.Context, sel partition.Selection, preferred route) (partition.Selection, error) {
	if err := sel.Validate(); err != nil || !sel.WantsLatest() {
		return sel, err
	}
	q, err := s.open(ctx, sel, preferred, holders, nil)
	if err != nil {
		return sel, err
	}
	// A caller's credentials need not reach all of the broker, but it acts on what the store shows.
	ofTheStore := slices.DeleteFunc(slices.Clone(q.Unchecked), func(u Unchecked) bool {
		return !slices.Contains([]string{TheStore, parkedOnes.what, staging.what}, u.What)
	})
	if err := gaps(ofTheStore).asError(); err != nil {
		return sel, fmt.Errorf("cannot tell which run is the latest: %w", err)
	}
	return q.Selection, nil
}

// latest resolves sel, given the leads on what is held of all runs.
func (src sources) latest(ctx context.Context, sel partition.Selection, held leads, unchecked *gaps) (partition.Selection, error) {
	runs := held.runs()
	if src.mayReadLetters() {
		unchecked.try(ctx, letters.what, func(ctx context.Context) error {
			rejected, err := src.deadLetters().Runs(ctx, sel.AnyRun().Selector)
			runs = append(runs, rejected...)
			return err
		})
	}
	slices.Sort(runs)
	newest, err := src.newestFinalized(ctx, sel.AnyRun())
	if err != nil {
		return sel, err
	}
	// What is held of a newer run may be only the message that aborted or deleted it.
	for _, run := range slices.Backward(slices.Compact(runs)) {
		if run <= newest {
			break
		}
		candidate := leads{}
		for id, known := range held.within(sel.InRun(run).Matches) {
			candidate[id] = &lead{slices.Clip(known.facts), known.parked, known.letters}
		}
		src.gather(ctx, []reader{letters, ended, rejections}, sel.InRun(run), candidate, unchecked)
		for _, err := range iterate.Only(src.rows(ctx, iterate.Each[ledger.Entry](nil), candidate), func(row Row) bool { return row.left }) {
			return sel.InRun(run), err
		}
	}
	if newest == "" {
		return sel, nil
	}
	return sel.InRun(newest), nil
}

// runs returns the valid run IDs of the leads, in ascending order.
func (l leads) runs() []partition.RunID {
	found := map[partition.RunID]bool{}
	for id := range l {
		found[id.RunID] = true
	}
	return slices.DeleteFunc(slices.Sorted(maps.Keys(found)), func(run partition.RunID) bool { return partition.Run.Validate(string(run)) != nil })
}

// newestFinalized returns the newest run with a partition's files in the store or on record, or "".
// A recorded run counts though its files are gone, or the loss would pass for the run before.
func (src sources) newestFinalized(ctx context.Context, sel partition.Selection) (newest partition.RunID, err error) {
	// A damaged ledger may have lost the deletion of what it has as finalized.
	counts := func(t ledger.Tally) bool { return t.Finalized > 0 && !src.view.HasLostEntries() }
	for tally, err := range iterate.Only(src.tallies(ctx, sel, nil), counts) {
		if err != nil {
			return "", err
		}
		newest = tally.Run
		break
	}
	if src.route == byListing {
		for folder, err := range Finalized(ctx, src.Sink, sel, false) {
			if err != nil {
				return "", err
			}
			newest = max(newest, folder.ID.RunID)
		}
		return newest, nil
	}
	recent, err := src.unrecorded(ctx, sel)
	for _, e := range recent {
		if e.Action == ledger.Finalized {
			newest = max(newest, e.RunID)
		}
	}
	return newest, err
}

// tallies yields the ledger's count of each run, newest first, over the partitions that sel
// picks and that are not excepted.
func (src sources) tallies(ctx context.Context, sel partition.Selection, except leads) iter.Seq2[ledger.Tally, error] {
	switch {
	case src.view == nil:
		return iterate.Each[ledger.Tally](nil)
	case sel == partition.Selection{} && len(except) == 0:
		return src.view.Runs(ctx, nil) // The index has counted whole pages already.
	}
	return src.view.Runs(ctx, func(id partition.ID) bool { return sel.Matches(id) && except[id] == nil })
}
