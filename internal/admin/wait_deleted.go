package admin

import (
	"context"
	"maps"
	"slices"

	"github.com/sinkworker/sinkworker/internal/ledger"
	"github.com/sinkworker/sinkworker/internal/partition"
)

// This file is how a wait keeps up with deletions. What fails here leaves the count as it
// was, since the broker alone can end a wait.

// dropDeleted no longer counts the partitions that have been deleted during the wait. A
// deletion that was cut short has removed their files, and published no event.
func (w *waiter) dropDeleted(ctx context.Context) {
	if w.Sink == nil || w.goal.expected == 1 { // A single one has only just been finalized.
		return
	}
	q, err := System{Sink: w.Sink}.inquire(ctx, w.view)
	if err != nil {
		return
	}
	recorded, _ := q.find(ctx, slices.Collect(maps.Keys(w.goal.have)))
	for id, e := range recorded {
		if e.Action == ledger.Deleted {
			w.dropIfGone(ctx, id)
		}
	}
}

// dropIfGone no longer counts a partition whose deletion has got as far as its files.
func (w *waiter) dropIfGone(ctx context.Context, id partition.ID) {
	if w.goal.have[id] && !isStored(ctx, w.Sink, id) {
		w.goal.take(ledger.Entry{Action: ledger.Deleted, ID: id})
	}
}

// takeHalfDeleted counts the partitions that the ledger has as deleted, and the store still
// as finalized.
func (w *waiter) takeHalfDeleted(ctx context.Context, q *inquiry) {
	if q.Sink == nil || w.goal.lacking == 0 || !q.indexed && !q.refused {
		return
	}
	ids, _ := q.Sink.Deleting(ctx)
	for _, id := range ids {
		if w.goal.sel.Matches(id) && w.goal.wants(id) && isStored(ctx, q.Sink, id) {
			w.goal.take(ledger.Entry{Action: ledger.Finalized, ID: id})
		}
	}
}
