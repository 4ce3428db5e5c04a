package endings

import (
	"context"
	"errors"
	"iter"
	"maps"
	"path"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sched"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// Tree is a store's endings. It is safe for concurrent use. Its answers are the same before,
// during and after Migrate.
type Tree struct {
	store     store.Store
	scheduler sched.Scheduler
	// migrated means that the old places have been seen to hold no ending.
	migrated atomic.Bool
}

// New returns the endings of s.
func New(s store.Store, scheduler sched.Scheduler) *Tree {
	return &Tree{store: s, scheduler: scheduler}
}

// Abort records that an abort has dropped a partition's rows up to position.
func (t *Tree) Abort(ctx context.Context, id partition.ID, position uint64) error {
	return t.add(ctx, Ending{ID: id, Kind: Abort, Position: position})
}

// Discard records that an operator has given up a partition's messages up to position.
func (t *Tree) Discard(ctx context.Context, id partition.ID, position uint64) error {
	return t.add(ctx, Ending{ID: id, Kind: Discard, Position: position})
}

func (t *Tree) add(ctx context.Context, e Ending) error {
	if err := e.ID.ValidateStorable(); err != nil {
		return err
	}
	if err := t.watch(ctx, e); err != nil {
		return err
	}
	return store.CreateOnce(ctx, t.store, e.name(), nil)
}

// List yields the endings of the partitions that sel picks, in no order, and some perhaps twice.
// They are of the kinds given, or of all if none is. For each kind it lists one run, or less, if
// sel names it, and otherwise all. The caller may go on past store.ErrUnreadable, which comes with
// the ID of the partition whose folder it is about, if any.
func (t *Tree) List(ctx context.Context, sel partition.Selector, kinds ...Kind) iter.Seq2[Ending, error] {
	return t.readLists(ctx, sel, t.Glance(ctx, sel, kinds...))
}

// Glance is List without reading any list of deletions. It yields one Ending for each that may matter.
func (t *Tree) Glance(ctx context.Context, sel partition.Selector, kinds ...Kind) iter.Seq2[Ending, error] {
	kinds = orAll(kinds)
	// An ending is copied before it leaves its old place, so this order cannot miss it.
	listings := []iter.Seq2[Ending, error]{t.listOld(ctx, sel, kinds)}
	for _, kind := range kinds {
		listings = append(listings, t.listIn(ctx, kind.layout(), sel))
	}
	return func(yield func(Ending, error) bool) {
		for _, listing := range listings {
			for e, err := range listing {
				if !yield(e, err) || endsListing(err) {
					return
				}
			}
		}
	}
}

func orAll(kinds []Kind) []Kind {
	if len(kinds) == 0 {
		return allKinds
	}
	return kinds
}

func endsListing(err error) bool { return err != nil && !errors.Is(err, store.ErrUnreadable) }

// listIn is List for one layout. It passes over files that are not endings.
func (t *Tree) listIn(ctx context.Context, l layout, sel partition.Selector) iter.Seq2[Ending, error] {
	return func(yield func(Ending, error) bool) {
		for file, err := range t.store.List(ctx, l.dir(sel)) {
			if e, isList := parseList(file); isList && err == nil {
				if e.list.mayHold(sel) && !yield(e, nil) {
					return
				}
				continue
			}
			levels := strings.Split(strings.TrimPrefix(file.Name, l.root+"/"), "/")
			if len(levels) < l.depth || endsListing(err) {
				if err != nil && !yield(Ending{}, err) {
					return
				}
				continue
			}
			id, ours := l.id(levels[:l.depth])
			e, isEnding := l.ending(strings.Join(levels[l.depth:], "/"))
			if !ours || !sel.Matches(id) || !isEnding && err == nil {
				continue
			}
			e.ID, e.file = id, file.Name
			if e.Time.IsZero() {
				e.Time = file.Modified
			}
			if !yield(e, err) {
				return
			}
		}
	}
}

// Runs returns the runs that have endings of the kinds given, or of any if none is, in ascending
// order and without listing those. A few may turn out to have none.
func (t *Tree) Runs(ctx context.Context, kinds ...Kind) ([]partition.RunID, error) {
	found := map[partition.RunID]bool{}
	for e, err := range t.listOld(ctx, partition.Selector{}, orAll(kinds)) {
		if err != nil && e.ID.RunID == "" {
			return nil, err
		}
		found[e.ID.RunID] = true
	}
	for _, kind := range orAll(kinds) {
		names, err := t.store.Subfolders(ctx, kind.root())
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			if partition.Run.Validate(name) == nil {
				found[partition.RunID(name)] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(found)), nil
}

// Ended is what a partition's aborts and deletion mean to a writer.
type Ended struct {
	// UpTo is the last position that counts for nothing, or 0.
	UpTo    uint64
	Deleted bool
}

// With returns what they mean with one more.
func (d Ended) With(e Ending) Ended {
	if e.Kind == Discard {
		return d
	}
	return Ended{UpTo: max(d.UpTo, e.Position), Deleted: d.Deleted || e.Kind == Deletion}
}

// Of returns how far a partition has been ended. Unlike what List yields, that will outlast a
// power cut, so it may be acted on.
func (t *Tree) Of(ctx context.Context, id partition.ID) (Ended, error) {
	var ended Ended
	var dirs []string
	for e, err := range t.List(ctx, partition.Selector(id.Parts()), Abort, Deletion) {
		if err != nil {
			return Ended{}, err
		}
		ended, dirs = ended.With(e), append(dirs, path.Dir(e.file))
	}
	for _, dir := range slices.Compact(dirs) {
		if err := t.store.Sync(ctx, dir); err != nil {
			return Ended{}, err
		}
	}
	return ended, nil
}
