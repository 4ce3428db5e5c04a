package ledger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sched"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// batchEntries is the most entries in one file.
const batchEntries = 8192

// Writer adds to a ledger, beside any number of others. It is safe for concurrent use.
type Writer struct {
	scheduler sched.Scheduler
	turn      sched.Limiter
	// view is the ledger as last seen, and durable the digest of the last file that is known to
	// outlast a crash. They belong to whoever has the turn.
	view    *View
	durable string
	// damage is the last that it has come upon in the chain, or nil.
	damage atomic.Pointer[error]
}

// NewWriter returns a writer of the ledger in s, without touching the store.
func NewWriter(s store.Store, scheduler sched.Scheduler) *Writer {
	return &Writer{scheduler: scheduler, turn: sched.NewLimiter(scheduler, 1), view: &View{store: s}}
}

// Append returns, once they are durable, how many of entries were new. It leaves out a
// repeat, and anything about a deleted partition, so it may be called again after an
// error. A deletion takes its Contents from the partition's earlier entry.
func (w *Writer) Append(ctx context.Context, entries []Entry) (added int, err error) {
	for batch := range slices.Chunk(entries, batchEntries) {
		n, err := w.append(ctx, batch, func(*progress, uint64) bool { return false })
		if err != nil {
			return added, err
		}
		added += n
	}
	return added, nil
}

// An update changes the progress that the file with a number is to carry, and reports
// whether that is worth a file by itself. It is called again if the number is taken.
type update func(p *progress, number uint64) bool

func (w *Writer) append(ctx context.Context, entries []Entry, change update) (added int, err error) {
	return w.appendChosen(ctx, func(v *View) ([]Entry, error) { return v.news(ctx, entries) }, change)
}

// appendChosen adds what choose returns, in the file that directly follows the view it was given.
func (w *Writer) appendChosen(ctx context.Context, choose func(*View) ([]Entry, error), change update) (added int, err error) {
	err = w.withView(ctx, func(v *View) error {
		fresh, err := choose(v)
		if err != nil {
			return err
		}
		h := w.nextHeader(v)
		if changed := change(&h.progress, h.Number); !changed && len(fresh) == 0 {
			added = 0
			return nil
		}
		added = len(fresh)
		return w.create(ctx, v, File{header: h, Entries: fresh})
	})
	return added, err
}

func (w *Writer) nextHeader(v *View) header {
	return header{Number: v.tip.Number + 1, Previous: v.tip.SHA256, Written: w.now(), progress: v.tip.progress}
}

// create writes the file that follows v.
func (w *Writer) create(ctx context.Context, v *View, next File) error {
	f, content, err := encodeFile(next.header, next.Entries, next.Runs...)
	if err != nil {
		return err
	}
	if err := v.store.Create(ctx, f.Name(), store.Bytes(content)); err != nil {
		return err
	}
	w.durable = f.SHA256
	return nil
}

func (w *Writer) now() time.Time { return w.scheduler.Now().UTC().Truncate(time.Millisecond) }

// withView calls use with the whole ledger as it is now, and again if another writer has
// taken the next number, or if the index had to be rebuilt.
func (w *Writer) withView(ctx context.Context, use func(*View) error) error {
	if err := w.turn.Acquire(ctx); err != nil {
		return err
	}
	defer w.turn.Release()
	// Each lost race is another writer's progress, so only a broken store uses these up.
	const tries = 100
	var err error
	suspectIndex := false
	for range tries {
		if err = w.catchUp(ctx); err == nil {
			err = use(w.view)
		}
		switch {
		case errors.Is(err, store.ErrExists):
		case !errors.Is(err, ErrIndex):
			return err
		case !suspectIndex:
			suspectIndex = true // Perhaps it was only replaced.
		default:
			suspectIndex = false
			if err := dropIndex(ctx, w.view.store); err != nil {
				return err
			}
		}
	}
	return fmt.Errorf("the ledger's next file cannot be written: %w", err)
}

// catchUp reads the chain to its end, folding it into the index as it goes. After a damaged
// file it folds all, so that the index says once that the ledger must start over.
func (w *Writer) catchUp(ctx context.Context) error {
	var damage error
	v, err := w.view.Refresh(ctx)
	for ; err == nil; v, err = v.foldAndPrune(ctx) {
		// Whoever wrote the last file may have died before syncing its name. A crash could then
		// take it from under the next file, or the index.
		if v.tip.SHA256 != w.durable {
			if err := v.store.Sync(ctx, path.Dir(fileName(v.tip.Number))); err != nil {
				return err
			}
			w.durable = v.tip.SHA256
		}
		damage = cmp.Or(damage, v.damage())
		switch {
		case damage != nil && len(v.tail) > 0:
			v.startOver()
			w.damage.Store(new(damage))
			if v.Whole() {
				damage = nil
			}
		case len(v.tail) < foldFiles && len(v.recent) < foldEntries:
			w.view = v
			return nil
		}
	}
	return err
}

func (v *View) foldAndPrune(ctx context.Context) (*View, error) {
	folded, err := v.fold(ctx)
	if err == nil {
		_ = folded.prune(ctx) // Unused files do no harm, and the next fold tries again.
	}
	return folded, err
}

// news returns those of entries that add to what the ledger says.
func (v *View) news(ctx context.Context, entries []Entry) ([]Entry, error) {
	ids := make([]partition.ID, len(entries))
	for i, e := range entries {
		ids[i] = e.ID
	}
	latest, err := v.Find(ctx, ids)
	if err != nil {
		return nil, err
	}
	return takeIn(latest, entries), nil
}

// takeIn updates the latest entry of each partition, and returns those of entries that changed one.
func takeIn(latest map[partition.ID]Entry, entries []Entry) (fresh []Entry) {
	for _, e := range entries {
		known, isKnown := latest[e.ID]
		if isKnown && (known.Action == Deleted || e.Action == Finalized) {
			continue
		}
		if e.Action == Deleted {
			e.Contents = known.Contents
		}
		e.Time = e.Time.UTC().Truncate(time.Millisecond)
		latest[e.ID], fresh = e, append(fresh, e)
	}
	return fresh
}

// View returns the whole ledger as it is now, after bringing the index up to date.
func (w *Writer) View(ctx context.Context) (current *View, err error) {
	err = w.withView(ctx, func(v *View) error {
		current = v
		return nil
	})
	return current, err
}
