package endings

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// This file keeps two short lists of the deletions that still call for work, so that no one has
// to search all runs for them.

const (
	// notesRoot has a note for each batch of deletions that is under way, with a line for each partition.
	notesRoot = deletingRoot + "/v2/"
	// oldNotesRoot has an empty file for each partition that an earlier release had begun to delete.
	oldNotesRoot = deletingRoot + "/v1/"
	deletingRoot = store.PrivateDir + "/deleting"
)

// BeginDeletion notes that partitions are about to be deleted. It stops no writer.
func (t *Tree) BeginDeletion(ctx context.Context, ids ...partition.ID) error {
	if len(ids) == 0 {
		return nil
	}
	content, err := encodeLines(ids)
	if err != nil {
		return err
	}
	return store.CreateOnce(ctx, t.store, notesRoot+digest(content), content)
}

// EndDeletion notes that nothing is left to do of the partitions' deletions, whoever began them.
// After a crash or a race a deletion may seem unfinished again, and is only finished once more.
func (t *Tree) EndDeletion(ctx context.Context, ids ...partition.ID) error {
	ended := map[partition.ID]bool{}
	for _, id := range ids {
		ended[id] = true
	}
	return t.readNotes(ctx, func(name string, noted []partition.ID) error {
		left := slices.DeleteFunc(slices.Clone(noted), func(id partition.ID) bool { return ended[id] })
		if len(left) > 0 && len(left) == len(noted) {
			return nil
		}
		if err := t.BeginDeletion(ctx, left...); err != nil {
			return err
		}
		return t.store.Delete(ctx, name)
	})
}

// Deleting returns the partitions whose deletion has begun and not ended, some perhaps twice.
func (t *Tree) Deleting(ctx context.Context) (ids []partition.ID, err error) {
	err = t.readNotes(ctx, func(_ string, noted []partition.ID) error {
		ids = append(ids, noted...)
		return nil
	})
	return ids, err
}

// readNotes passes over a damaged line. The ledger and the files still show that deletion.
func (t *Tree) readNotes(ctx context.Context, use func(name string, noted []partition.ID) error) error {
	files, err := store.ListAll(ctx, t.store, deletingRoot)
	if err != nil {
		return err
	}
	for _, file := range files {
		var content []byte
		if flat, isOld := strings.CutPrefix(file.Name, oldNotesRoot); isOld {
			content = []byte(flat)
		} else if !strings.HasPrefix(file.Name, notesRoot) {
			continue
		} else if content, err = store.ReadFile(ctx, t.store, file.Name); err != nil && !errors.Is(err, store.ErrNotFound) {
			return err
		}
		if err := use(file.Name, decodeLines(content, partition.Selector{})); err != nil {
			return err
		}
	}
	return nil
}

const (
	// WatchRoot has an empty file, <run>_<Unix minute>, for each minute in which partitions of a
	// run were deleted.
	WatchRoot = store.PrivateDir + "/watch/v1"
	// watchFor is how long after a deletion a dead writer's last request is expected to land.
	watchFor = 24 * time.Hour
)

func (t *Tree) isWatched(written time.Time) bool { return t.scheduler.Now().Sub(written) < watchFor }

// watch has Watched find an ending that is about to be written, if it is a recent deletion.
func (t *Tree) watch(ctx context.Context, e Ending) error {
	if e.Kind != Deletion || !e.Time.IsZero() && !t.isWatched(e.Time) {
		return nil
	}
	return store.CreateOnce(ctx, t.store, fmt.Sprintf("%s/%s_%d", WatchRoot, e.ID.RunID, t.scheduler.Now().Unix()/60), nil)
}

// Watched yields the deletions since a time, of which a late writer may still bring files back.
// Those are the last day's. The caller may go on past any error.
func (t *Tree) Watched(ctx context.Context, since time.Time) iter.Seq2[Ending, error] {
	return func(yield func(Ending, error) bool) {
		runs, err := t.watchedRuns(ctx, since)
		if err != nil && !yield(Ending{}, err) {
			return
		}
		for _, run := range runs {
			sel := partition.Selector{partition.Run: run}
			watched := func(yield func(Ending, error) bool) {
				for e, err := range t.Glance(ctx, sel, Deletion) {
					pruned := e.IsList() && e.list.suffix == prunedSuffix
					if (err != nil || !pruned && !e.Time.Before(since) && t.isWatched(e.Time)) && !yield(e, err) {
						return
					}
				}
			}
			for e, err := range t.readLists(ctx, sel, watched) {
				if !yield(e, err) {
					return
				}
			}
		}
	}
}

// watchedRuns also deletes the files that have served their time.
func (t *Tree) watchedRuns(ctx context.Context, since time.Time) (runs []string, err error) {
	files, err := store.ListAll(ctx, t.store, WatchRoot)
	var expired []string
	for _, file := range files {
		run, _, _ := strings.Cut(strings.TrimPrefix(file.Name, WatchRoot+"/"), "_")
		last := file.Modified.Add(time.Minute)
		switch {
		case partition.Run.Validate(run) != nil:
		case !t.isWatched(last):
			expired = append(expired, file.Name)
		case !last.Before(since):
			runs = append(runs, run)
		}
	}
	if len(expired) > 0 {
		err = errors.Join(err, t.store.Delete(ctx, expired...))
	}
	slices.Sort(runs)
	return slices.Compact(runs), err
}
