package admin

import (
	"context"
	"iter"
	"slices"

	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink"
)

// Walk yields the folders of the partitions that sel picks, finalized or not, and enters
// only folders that can hold one. A key's runs come together and in ascending order.
// If sel is a prefix, it also yields the folders below that which are no partition's.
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

// descent finds the folders of a selection level by level. Where the selection has a
// value it goes straight on, and where it has none it asks the store for the branches.
type descent struct {
	sink *sink.RawSink
	sel  partition.Selection
	// list yields everything below a prefix.
	list func(context.Context, partition.Selector) iter.Seq2[sink.Folder, error]
}

func (d descent) walk(ctx context.Context) iter.Seq2[sink.Folder, error] {
	if d.sel.IsPrefix() {
		return d.list(ctx, d.sel.Selector)
	}
	return func(yield func(sink.Folder, error) bool) {
		sel, err := ResolveLatest(ctx, d.sink, d.sel)
		if err != nil {
			yield(sink.Folder{}, err)
		} else if !sel.WantsLatest() {
			descent{d.sink, sel, d.list}.folders(ctx)(yield)
		}
	}
}

type prefixes = iter.Seq2[partition.Selector, error]

// depth returns the last level that narrows the key, or -1 if none does. Below that, one
// listing of everything costs less than one for each branch.
func (d descent) depth() partition.Dimension {
	level := partition.LogicalDate
	for !d.sel.HasRange() && level >= partition.Source && d.sel.Selector[level] == "" {
		level--
	}
	return level
}

func (d descent) folders(ctx context.Context) iter.Seq2[sink.Folder, error] {
	found := prefixes(func(yield func(partition.Selector, error) bool) { yield(partition.Selector{}, nil) })
	for level := range d.depth() + 1 {
		found = flatten(overlap(ctx, found, func(ctx context.Context, prefix partition.Selector) ([]partition.Selector, error) {
			return d.branches(ctx, prefix, level)
		}))
	}
	if d.depth() >= partition.QueryName {
		// These listings are many and short, so they run ahead and are held whole.
		return flatten(overlap(ctx, found, func(ctx context.Context, prefix partition.Selector) ([]sink.Folder, error) {
			return collect(d.below(ctx, prefix))
		}))
	}
	return func(yield func(sink.Folder, error) bool) {
		for prefix, err := range found {
			if err != nil {
				yield(sink.Folder{}, err)
				return
			}
			for folder, err := range d.below(ctx, prefix) {
				if !yield(folder, err) || err != nil {
					return
				}
			}
		}
	}
}

// branches returns the prefixes that lead from a prefix to all that the selection picks
// at the next level.
func (d descent) branches(ctx context.Context, prefix partition.Selector, level partition.Dimension) ([]partition.Selector, error) {
	if value := d.sel.Selector[level]; value != "" {
		prefix[level] = value
		return []partition.Selector{prefix}, nil
	}
	all, err := d.sink.Branches(ctx, prefix)
	if err != nil || level != partition.LogicalDate {
		return all, err
	}
	total := len(all)
	inRange := slices.DeleteFunc(all, func(branch partition.Selector) bool { return !d.sel.InRange(branch[level]) })
	// One listing of every date serves for many of them, at ten times the names at most.
	if len(inRange) > overlapping && 10*len(inRange) >= total {
		return []partition.Selector{prefix}, nil
	}
	return inRange, nil
}

func (d descent) below(ctx context.Context, prefix partition.Selector) iter.Seq2[sink.Folder, error] {
	prefix[partition.Run] = d.sel.Selector[partition.Run]
	return only(d.list(ctx, prefix), func(folder sink.Folder) bool {
		return folder.ID != partition.ID{} && d.sel.Matches(folder.ID)
	})
}
