package ops

import (
	"context"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/ledger"
	"github.com/sinkworker/sinkworker/internal/loaders"
	"github.com/sinkworker/sinkworker/internal/partition"
)

// This file keeps what a deletion's event says of its key's latest run from going stale. Minutes may
// pass after the listing, and a loader that is told of an older run, or of none, would drop good rows.

// arrivals is the highest run of each selected key that RAW_EVENTS has announced since the listing began.
type arrivals struct {
	// heard is the last event that has been taken in.
	heard uint64
	runs  map[partition.Key]partition.RunID
}

func (d *deletion) hearArrivals(ctx context.Context) error {
	stream, err := d.Broker.EventStream(ctx)
	if err != nil {
		return err
	}
	for stored, err := range d.Broker.Events(ctx, events.TypeFinalized.Filter(d.Selection.AnyRun().Selector), d.arrivals.heard+1, stream.Last) {
		if err != nil {
			return err
		}
		if event, _ := events.ParseEvent(stored.Body); event.Finalized != nil {
			id := event.Finalized.ID
			d.arrivals.runs[id.Key] = max(d.arrivals.runs[id.Key], id.RunID)
		}
	}
	d.arrivals.heard = stream.Last
	return nil
}

// refreshRemaining looks again at the keys whose remaining run has been superseded or deleted.
func (d *deletion) refreshRemaining(ctx context.Context, b batch) error {
	if err := d.hearArrivals(ctx); err != nil {
		return err
	}
	view, err := d.ledger.View(ctx)
	if err != nil {
		return err
	}
	remaining := make([]partition.ID, len(b))
	for i, v := range b {
		remaining[i] = partition.ID{Key: v.Key, RunID: v.Remaining}
	}
	recorded, err := view.Find(ctx, remaining)
	if err != nil {
		return err
	}
	stale := b.where(func(v *victim) bool {
		return d.arrivals.runs[v.Key] > v.Remaining || recorded[partition.ID{Key: v.Key, RunID: v.Remaining}].Action == ledger.Deleted
	})
	return stale.each(ctx, func(ctx context.Context, v *victim) error {
		latest, err := loaders.LatestRun(ctx, d.Sink, view, v.Key)
		if v.Remaining = ""; latest != nil {
			v.Remaining = *latest
		}
		return err
	})
}
