package admin

import (
	"context"
	"errors"
	"slices"

	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/ledger"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink"
)

// conclude returns the state of each partition that is left in the dossier once the
// finalized ones are out of it.
func (q *inquiry) conclude(ctx context.Context, sel partition.Selection, d dossier) ([]Whereabouts, error) {
	ids := d.ids()
	// The ledger may lack one that another tool wrote, or that is newer than the broker can tell.
	finalized := map[partition.ID]bool{}
	if q.Sink != nil && !q.walks(sel) {
		doubted := slices.DeleteFunc(slices.Clone(ids), func(id partition.ID) bool {
			return d[id].trace.Deleted || d[id].deleting || q.refused && d[id].parked != nil
		})
		if q.Broker != nil {
			doubted = doubted[:min(len(doubted), fewPartitions)]
		}
		found, err := inStore(ctx, q.Sink, doubted)
		if err != nil {
			return nil, err
		}
		for _, id := range found {
			finalized[id] = true
		}
	}
	recorded, err := q.find(ctx, ids)
	if err != nil {
		return nil, err
	}
	return collect(overlap(ctx, each(ids), func(ctx context.Context, id partition.ID) (Whereabouts, error) {
		entry, isRecorded := recorded[id]
		if d[id].trace.Deleted && entry.Action != ledger.Deleted {
			entry = ledger.Entry{Action: ledger.Deleted, ID: id}
		}
		stored := finalized[id] || d[id].deleting && isStored(ctx, q.Sink, id)
		switch {
		case entry.Action == ledger.Deleted && d[id].deleting:
			return halfDeleted(entry, stored), nil
		case entry.Action == ledger.Deleted:
			return settledAs(entry), nil
		case stored:
			return settledAs(ledger.Entry{Action: ledger.Finalized, ID: id}), nil
		case isRecorded:
			return Whereabouts{Location: Locate(id), State: StateMissing, Detail: "it was finalized, and its files are gone; see sinkworker verify"}, nil
		default:
			d[id].readParked(ctx)
			err := q.readLast(ctx, id, d[id])
			return d[id].judge(id), err
		}
	}))
}

// isStored reports whether the store shows a partition as finalized. One that it will not
// show is of no use to anyone.
func isStored(ctx context.Context, s *sink.RawSink, id partition.ID) bool {
	found, err := inStore(ctx, s, []partition.ID{id})
	return err == nil && len(found) > 0
}

// readLast finds out whether queued messages are a new try after a rejection or an abort.
func (q *inquiry) readLast(ctx context.Context, id partition.ID, e *evidence) error {
	if !e.queued || len(e.rejections) == 0 && e.trace.Aborted == 0 || !q.Broker.Private() {
		return nil
	}
	msg, err := q.Broker.LastMessage(ctx, id)
	if errors.Is(err, broker.ErrNoMessage) {
		return nil
	}
	if msg.Kind != events.Abort {
		e.last = activity{msg.Sequence, msg.Parsed.Attempt}
	}
	return err
}
