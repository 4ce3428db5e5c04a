package ledger

import (
	"context"
	"slices"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/partition"
)

// Deletion returns what the event of a deletion says, apart from the key's latest run.
func (e Entry) Deletion() events.Deleted {
	return events.Deleted{ID: e.ID, Path: e.Path(), Reason: e.Reason, By: e.By, At: e.Time, PrunedFor: e.PrunedFor}
}

// Proposal is the entry of a deletion, and the condition on which it is made.
type Proposal struct {
	Entry
	// Spares is other runs of its key, none of which may have been deleted.
	Spares []partition.RunID
}

// AppendDeletions adds, in one file, the proposals whose conditions hold at that very place in the
// chain. Every deletion is recorded before it removes anything, so of two that race, the later
// sees the earlier. It returns the latest entry of each partition that has one, which may be an
// earlier deletion.
func (w *Writer) AppendDeletions(ctx context.Context, proposals []Proposal) (latest map[partition.ID]Entry, err error) {
	var ids []partition.ID
	for _, p := range proposals {
		ids = append(ids, p.ID)
		for _, run := range p.Spares {
			ids = append(ids, partition.ID{Key: p.Key, RunID: run})
		}
	}
	choose := func(v *View) (_ []Entry, err error) {
		if latest, err = v.Find(ctx, ids); err != nil {
			return nil, err
		}
		entries := make([]Entry, 0, len(proposals))
		for _, p := range proposals {
			isDeleted := func(run partition.RunID) bool { return latest[partition.ID{Key: p.Key, RunID: run}].Action == Deleted }
			if !slices.ContainsFunc(p.Spares, isDeleted) {
				entries = append(entries, p.Entry)
			}
		}
		return takeIn(latest, entries), nil
	}
	_, err = w.appendChosen(ctx, choose, func(*progress, uint64) bool { return false })
	return latest, err
}
