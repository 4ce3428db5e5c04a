package query

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/sinkworker/sinkworker/internal/iterate"
	"github.com/sinkworker/sinkworker/internal/ledger"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/plan"
	"github.com/sinkworker/sinkworker/internal/sink"
)

// lookLater has a later run's partition in the store stand in for each that the goal lacks, by the rule
// for plans. None does for one whose date is not known, since the next night has other dates.
func (w *waiter) lookLater(ctx context.Context) error {
	named := iterate.Only(iterate.Each(w.goal.whatIsLacking()), func(lacking Whereabouts) bool { return lacking.Validate() == nil })
	standIns := iterate.Overlap(ctx, named, func(ctx context.Context, lacking Whereabouts) ([]partition.ID, error) {
		onward, err := w.storedOnward(ctx, lacking.ID)
		expected := plan.Summary{RunID: lacking.RunID}
		if now := time.Now(); lacking.RunID <= partition.NewRunID(now) { // Otherwise nothing could have come since it began.
			expected.PlannedAt = now
		}
		if slices.ContainsFunc(onward, func(e ledger.Entry) bool { return plan.Meets(e, expected) }) {
			return []partition.ID{lacking.ID}, nil
		}
		return nil, err
	})
	for id, err := range iterate.Flatten(standIns) {
		if err != nil {
			return err
		}
		w.repaired[id] = true
		w.take(Row{Whereabouts: Judge(id, nil)})
	}
	return nil
}

// storedOnward returns an entry, without Contents, for a partition and each later run of its key that
// the store has finalized. It goes on past one that fails.
func (s System) storedOnward(ctx context.Context, id partition.ID) (entries []ledger.Entry, failure error) {
	for folder, err := range s.Sink.Walk(ctx, Exactly(id).AnyRun().Selector) {
		if err == nil && (folder.ID.RunID < id.RunID || !hasBothFiles(folder)) {
			continue
		}
		e := ledger.Entry{Action: ledger.Finalized, ID: folder.ID, Time: folder.FinalizedAt()}
		if err == nil && e.RunID > id.RunID {
			e.Time, err = s.whenEnded(ctx, folder)
		}
		if err == nil {
			entries = append(entries, e)
		} else if !errors.Is(err, sink.ErrNotFound) {
			failure = err
		}
	}
	return entries, failure
}

// whenEnded returns when the broker stored a partition's end. Its files' own times change when a store is
// copied or restored, and serve only if another tool wrote it.
func (s System) whenEnded(ctx context.Context, folder sink.Folder) (time.Time, error) {
	reader, err := s.Sink.OpenPartition(ctx, folder.ID)
	if err != nil {
		return time.Time{}, err
	}
	cursor := struct{ Time time.Time }{folder.FinalizedAt()}
	_ = json.Unmarshal(reader.Cursor(), &cursor)
	return cursor.Time, nil
}
