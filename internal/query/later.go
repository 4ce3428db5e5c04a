package query

import (
	"context"
	"time"

	"github.com/sinkworker/sinkworker/internal/iterate"
	"github.com/sinkworker/sinkworker/internal/ledger"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/plan"
)

// lookLater has a later run's partition in the store stand in for each that the goal lacks, by the rule for plans.
func (w *waiter) lookLater(ctx context.Context) error {
	now := partition.NewRunID(time.Now())
	standIns := iterate.Overlap(ctx, iterate.Each(w.goal.whatIsLacking()), func(ctx context.Context, lacking Whereabouts) (ids []partition.ID, err error) {
		sel := Exactly(lacking.ID).AnyRun() // It has no date if only a number is known to be missing.
		if sel.Validate() != nil {
			return nil, nil //nolint:nilerr // An invalid identity has no later run.
		}
		expected := plan.Summary{RunID: lacking.RunID}
		if lacking.RunID <= now { // Otherwise nothing could have come since it began.
			expected.PlannedAt = time.Now()
		}
		for folder, err := range iterate.Only(w.Sink.Walk(ctx, sel.Selector), hasBothFiles) {
			if err != nil {
				return nil, err
			}
			if plan.Meets(ledger.Entry{ID: folder.ID, Time: folder.FinalizedAt()}, expected) {
				ids = append(ids, partition.ID{Key: folder.ID.Key, RunID: lacking.RunID})
			}
		}
		return ids, nil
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
