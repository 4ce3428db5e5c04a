package admin

import (
	"context"
	"iter"

	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink"
)

// Walk yields the folders of the partitions that sel picks, finalized or not, and enters
// only folders that can hold one. A key's runs come together and in ascending order.
// If sel is a prefix, it also yields the folders below that which are no partition's.
// The caller may go on past sink.ErrUnreadable, which comes with the folder's path.
func Walk(ctx context.Context, s *sink.RawSink, sel partition.Selection) iter.Seq2[sink.Folder, error] {
	return descent{s, sel, s.Walk}.walk(ctx)
}

// ListUnfinished yields the staged partitions that sel picks.
func ListUnfinished(ctx context.Context, s *sink.RawSink, sel partition.Selection) iter.Seq2[sink.Unfinished, error] {
	return func(yield func(sink.Unfinished, error) bool) {
		sel, err := ResolveLatest(ctx, s, sel)
		if err != nil {
			yield(sink.Unfinished{}, err)
			return
		}
		only(s.ListUnfinished(ctx, sel.Selector), func(u sink.Unfinished) bool { return sel.Matches(u.ID) })(yield)
	}
}

// ResolveLatest checks sel, and replaces partition.LatestRun by the newest run that has a
// stored, staged or parked partition among those that the rest of sel picks. If there is no
// such run it returns sel as it is, which matches nothing.
func ResolveLatest(ctx context.Context, s *sink.RawSink, sel partition.Selection) (partition.Selection, error) {
	if err := sel.Validate(); err != nil || !sel.WantsLatest() {
		return sel, err
	}
	// This is the order in which a partition moves, so none is missed.
	var latest partition.RunID
	for log, err := range parkedLogs(ctx, s, sel.AnyRun()) {
		if err != nil {
			return sel, err
		}
		latest = max(latest, log.Describe().ID.RunID)
	}
	for u, err := range ListUnfinished(ctx, s, sel.AnyRun()) {
		if err != nil {
			return sel, err
		}
		latest = max(latest, u.ID.RunID)
	}
	for folder, err := range Walk(ctx, s, sel.AnyRun()) {
		if err != nil {
			return sel, err
		}
		latest = max(latest, folder.ID.RunID)
	}
	if latest == "" {
		return sel, nil
	}
	return sel.InRun(latest), nil
}
