package ledger

import (
	"context"
	"slices"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/sched"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// RAW_EVENTS can be restored to the very point up to which it has been copied, and then shows no sign
// of the events that it has lost. That takes a recorder that did not finish its copy: either it was
// running, and is told of the restore or finds that it was out of touch, or it has died and left its note behind.

// notesDir has an empty file for each process that has run a recorder and has not flushed it.
const notesDir = store.PrivateDir + "/recording/v1"

// Doubt has the store scanned, since events may have been lost without a trace.
func (r *Recorder) Doubt() {
	r.doubts.Add(1)
	r.scanDue.Send()
}

func (r *Recorder) checkRoute(stream events.Stream) {
	if last := r.route.Load(); last != nil && *last != stream.Route {
		r.Doubt()
	}
	r.route.Store(&stream.Route)
}

// Vouches reports whether a view has every partition of the store, apart from those whose events come
// after its LastEvent, and those that are Unread.
func (r *Recorder) Vouches(v *View, stream events.Stream) bool {
	r.checkRoute(stream)
	return v.Complete() && r.sawNotes.Load() && r.doubts.Load() == 0 && v.Last() >= r.scanCalled.Load()
}

// resolveDoubts calls for a scan if there is any doubt.
func (r *Recorder) resolveDoubts(ctx context.Context) error {
	var left []string
	if !r.sawNotes.Load() {
		var err error
		if left, err = r.abandonedNotes(ctx); err != nil {
			return err
		}
	}
	if doubts := r.doubts.Load(); doubts > 0 || len(left) > 0 {
		if _, err := r.writer.append(ctx, nil, func(p *progress, number uint64) bool {
			p.Scan = scan{Since: number}
			r.scanCalled.Store(number)
			return true
		}); err != nil {
			return err
		}
		if _, err := r.look(ctx); err != nil {
			return err
		}
		r.doubts.Add(-doubts)
		if err := r.sink.Store.Delete(ctx, left...); err != nil {
			return err
		}
	}
	r.sawNotes.Store(true)
	return nil
}

// abandonedNotes writes this recorder's note, and returns the others that are still there once their
// writers have had the time to flush.
func (r *Recorder) abandonedNotes(ctx context.Context) ([]string, error) {
	r.noted.Store(true)
	if err := store.CreateOnce(ctx, r.sink.Store, r.note, nil); err != nil {
		return nil, err
	}
	others, err := r.otherNotes(ctx)
	if err != nil || len(others) == 0 {
		return nil, err
	}
	if err := sched.Sleep(ctx, r.scheduler, min(flushPatience, r.interval)); err != nil {
		return nil, err
	}
	return r.otherNotes(ctx)
}

func (r *Recorder) otherNotes(ctx context.Context) (names []string, _ error) {
	files, err := store.ListAll(ctx, r.sink.Store, notesDir)
	for _, file := range files {
		names = append(names, file.Name)
	}
	return slices.DeleteFunc(names, func(name string) bool { return name == r.note }), err
}

// removeNote says that this recorder has left nothing in doubt, if that is so.
func (r *Recorder) removeNote(ctx context.Context) error {
	if !r.noted.Load() || r.doubts.Load() > 0 {
		return nil
	}
	return r.sink.Store.Delete(ctx, r.note)
}
