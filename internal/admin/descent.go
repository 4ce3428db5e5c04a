package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink"
)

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
		return d.below(ctx, d.sel.Selector)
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

// branch is a prefix on the way down, with why it cannot be listed, if so.
type branch struct {
	prefix     partition.Selector
	unreadable error
}

// sighting is a folder, with why it cannot be listed, if so.
type sighting struct {
	sink.Folder
	unreadable error
}

// sightings makes a walk one whose every error ends it.
func sightings(folders iter.Seq2[sink.Folder, error]) iter.Seq2[sighting, error] {
	return func(yield func(sighting, error) bool) {
		for folder, err := range folders {
			seen := sighting{Folder: folder}
			if errors.Is(err, sink.ErrUnreadable) {
				seen.unreadable, err = err, nil
			}
			if !yield(seen, err) || err != nil {
				return
			}
		}
	}
}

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
	found := each([]branch{{}})
	for level := range d.depth() + 1 {
		found = flatten(overlap(ctx, found, func(ctx context.Context, from branch) ([]branch, error) { return d.step(ctx, from, level) }))
	}
	return func(yield func(sink.Folder, error) bool) {
		for seen, err := range d.listAll(ctx, found) {
			if !yield(seen.Folder, cmp.Or(err, seen.unreadable)) {
				return
			}
		}
	}
}

// listAll yields what lies below each branch.
func (d descent) listAll(ctx context.Context, found iter.Seq2[branch, error]) iter.Seq2[sighting, error] {
	list := func(ctx context.Context, b branch) iter.Seq2[sighting, error] {
		if b.unreadable != nil {
			return each([]sighting{{sink.Folder{Path: b.prefix.Dir()}, b.unreadable}})
		}
		b.prefix[partition.Run] = d.sel.Selector[partition.Run]
		return only(sightings(d.below(ctx, b.prefix)), func(seen sighting) bool {
			if seen.ID == (partition.ID{}) {
				return seen.unreadable != nil
			}
			return d.sel.Matches(seen.ID)
		})
	}
	if d.depth() >= partition.QueryName {
		// These listings are many and short, so they run ahead and are held whole.
		return flatten(overlap(ctx, found, func(ctx context.Context, b branch) ([]sighting, error) { return collect(list(ctx, b)) }))
	}
	return func(yield func(sighting, error) bool) {
		for b, err := range found {
			if err != nil {
				yield(sighting{}, err)
				return
			}
			for seen, err := range list(ctx, b) {
				if !yield(seen, err) || err != nil {
					return
				}
			}
		}
	}
}

// step goes down a level. A branch that cannot be listed is handed on as it is.
func (d descent) step(ctx context.Context, from branch, level partition.Dimension) ([]branch, error) {
	if from.unreadable != nil {
		return []branch{from}, nil
	}
	prefixes, err := d.branches(ctx, from.prefix, level)
	if err := d.blame(ctx, from.prefix, err); errors.Is(err, sink.ErrUnreadable) {
		return []branch{{from.prefix, err}}, nil
	}
	next := make([]branch, len(prefixes))
	for i, prefix := range prefixes {
		next[i].prefix = prefix
	}
	return next, err
}

// blame makes the failure to list a folder a sink.ErrUnreadable, if the store still answers.
func (d descent) blame(ctx context.Context, prefix partition.Selector, err error) error {
	if err == nil || errors.Is(err, sink.ErrUnreadable) || prefix.Dir() == "" || ctx.Err() != nil || d.sink.Ping(ctx) != nil {
		return err
	}
	return fmt.Errorf("%s %w: %w", prefix.Dir(), sink.ErrUnreadable, err)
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

// below lists a prefix.
func (d descent) below(ctx context.Context, prefix partition.Selector) iter.Seq2[sink.Folder, error] {
	return func(yield func(sink.Folder, error) bool) {
		for folder, err := range d.list(ctx, prefix) {
			if err != nil && folder.Path == "" {
				folder.Path, err = prefix.Dir(), d.blame(ctx, prefix, err)
				folder.ID, _ = partition.ParsePath(folder.Path) // It may be above any partition.
			}
			if !yield(folder, err) {
				return
			}
		}
	}
}
