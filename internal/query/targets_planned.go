package query

import (
	"context"
	"errors"
	"slices"

	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/plan"
)

// readUnmet adds a customer's keys that open plans lack, so that one who has left holds up no run.
// Without a customer it adds none, or deleting a bad run's partitions would complete the run.
func (s System) readUnmet(ctx context.Context, sel partition.Selection, found leads) error {
	if sel.Selector[partition.CustomerID] == "" {
		return nil
	}
	r, err := s.readPlans(ctx)
	if err != nil {
		return err
	}
	plans, err := r.list(ctx)
	if err != nil {
		return err
	}
	for _, summary := range slices.DeleteFunc(plans, func(p plan.Summary) bool { return !p.Open() || runOf(sel) != "" && runOf(sel) != p.RunID }) {
		progress, err := r.open(ctx, summary)
		if errors.Is(err, plan.ErrDamaged) {
			continue // It holds no rows, and must stop no erasure.
		} else if err != nil {
			return err
		}
		for key := range progress.Unmet() {
			if id := (partition.ID{Key: key, RunID: summary.RunID}); sel.Matches(id) {
				found.on(id)
			}
		}
	}
	return nil
}
