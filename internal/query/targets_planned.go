package query

import (
	"context"

	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/plan"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// readPlanned adds a customer's keys in open plans, so that one who has left holds up no run, and is not
// fetched again for it. Without a customer it adds none, or deleting a bad run's partitions would complete the run.
func (src sources) readPlanned(ctx context.Context, sel partition.Selection, found leads) error {
	if sel.Selector[partition.CustomerID] == "" {
		return nil
	}
	plans, err := plan.List(ctx, src.Sink, src.view)
	if err != nil {
		return err
	}
	for _, summary := range plans.Others {
		if !summary.Open() || runOf(sel) != "" && runOf(sel) != summary.RunID {
			continue
		}
		keys, err := plan.ReadKeys(ctx, src.Sink, summary.RunID)
		if store.FailsAlone(ctx, src.Sink.Store, err) {
			continue // It holds no rows, and must stop no erasure.
		} else if err != nil {
			return err
		}
		for key := range keys.All() {
			if id := (partition.ID{Key: key, RunID: summary.RunID}); sel.Matches(id) {
				found.on(id)
			}
		}
	}
	return nil
}
