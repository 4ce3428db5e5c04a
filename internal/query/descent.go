package query

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"path"
	"slices"

	"github.com/sinkworker/sinkworker/internal/iterate"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// descent finds the folders of a selection level by level. Where the selection has a
// value it goes straight on, and where it has none it asks the store for the branches.
type descent struct {
	sink *sink.Site
	sel  partition.Selection
	// wary has it ask for the branches at every level, since a value may have another spelling too.
	wary bool
}

// branch is a prefix on the way down or, if it has a dead end, a folder that leads no further.
type branch struct {
	prefix  partition.Selector
	deadEnd *Sighting
}

func (d descent) sightings(ctx context.Context) iter.Seq2[Sighting, error] {
	found := iterate.Each([]branch{{}})
	for level := range d.depth() + 1 {
		found = iterate.Flatten(iterate.Overlap(ctx, found, func(ctx context.Context, from branch) ([]branch, error) { return d.step(ctx, from, level) }))
	}
	if d.depth() >= partition.QueryName && !d.sel.IsPrefix() {
		// These listings are many and short, so they run ahead and are held whole.
		return iterate.Flatten(iterate.Overlap(ctx, found, func(ctx context.Context, b branch) ([]Sighting, error) { return iterate.Collect(d.below(ctx, b)) }))
	}
	return iterate.Expand(found, func(b branch) iter.Seq2[Sighting, error] { return d.below(ctx, b) })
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

// step returns the branches that lead from one to all that the selection picks at the next level.
func (d descent) step(ctx context.Context, from branch, level partition.Dimension) ([]branch, error) {
	if from.deadEnd != nil {
		return []branch{from}, nil
	}
	var next []branch
	value := d.sel.Selector[level]
	if value != "" {
		straight := from
		straight.prefix[level] = value
		if next = []branch{straight}; !d.wary {
			return next, nil
		}
	}
	dir := from.prefix.Dir()
	names, err := d.sink.Store.Subfolders(ctx, dir)
	if err != nil {
		seen, err := d.blame(ctx, dir, err)
		return []branch{{deadEnd: &seen}}, err
	}
	for _, name := range names {
		switch prefix, err := partition.ParsePrefix(path.Join(dir, name)); {
		case err != nil:
			strays, err := d.misnamedBelow(ctx, path.Join(dir, name))
			if err != nil {
				return nil, err
			}
			next = append(next, strays...)
		case value == "" && prefix != from.prefix && (level != partition.LogicalDate || d.sel.InRange(prefix[level])):
			next = append(next, branch{prefix: prefix})
		}
	}
	// One listing of every date serves for many of them, at ten times the names at most.
	if value == "" && level == partition.LogicalDate && len(next) > iterate.Overlapping && 10*len(next) >= len(names) {
		return []branch{from}, nil
	}
	return next, nil
}

// misnamedBelow searches a folder whose name cannot be parsed for what the selection may pick.
func (d descent) misnamedBelow(ctx context.Context, dir string) (found []branch, err error) {
	if dir == store.PrivateDir || dir == "_staging" {
		return nil, nil
	}
	var last string
	for file, err := range d.sink.Store.List(ctx, dir) {
		switch folder := path.Dir(file.Name); {
		case errors.Is(err, sink.ErrUnreadable): // As lost+found is, which holds nothing of ours.
		case err != nil:
			return nil, err
		case folder != last && IsPartitionFile(file) && mayPick(d.sel, folder):
			last, found = folder, append(found, branch{deadEnd: new(misnamed(sink.Folder{Path: folder}))})
		}
	}
	return found, nil
}

// blame makes the failure to list a folder that folder's Problem, if the store still answers.
func (d descent) blame(ctx context.Context, dir string, err error) (Sighting, error) {
	if !errors.Is(err, sink.ErrUnreadable) {
		if dir == "" || !store.FailsAlone(ctx, d.sink.Store, err) {
			return Sighting{}, err
		}
		err = fmt.Errorf("%s %w: %w", dir, sink.ErrUnreadable, err)
	}
	id, _ := partition.ParsePath(dir) // It may be above any partition.
	return Sighting{sink.Folder{Path: dir, ID: id}, err}, nil
}

// below yields what the selection may pick below a branch. It lists all runs of a key even
// if the selection names one, which may be among them under another spelling.
func (d descent) below(ctx context.Context, b branch) iter.Seq2[Sighting, error] {
	if b.deadEnd != nil {
		return iterate.Each([]Sighting{*b.deadEnd})
	}
	everything := d.sel.IsPrefix() && d.sel.Selector[partition.Run] == ""
	return func(yield func(Sighting, error) bool) {
		for folder, err := range d.sink.Walk(ctx, b.prefix) {
			seen, wanted := Sighting{Folder: folder}, everything
			switch {
			case err != nil && folder.Path == "":
				seen, err = d.blame(ctx, b.prefix.Dir(), err)
				wanted = true
			case errors.Is(err, sink.ErrUnreadable):
				seen.Problem, err, wanted = err, nil, mayPick(d.sel, folder.Path)
			case folder.ID != partition.ID{}:
				wanted = d.sel.Matches(folder.ID)
			case slices.ContainsFunc(folder.Files, IsPartitionFile):
				seen, wanted = misnamed(folder), mayPick(d.sel, folder.Path)
			}
			if (wanted || err != nil) && !yield(seen, err) || err != nil {
				return
			}
		}
	}
}
