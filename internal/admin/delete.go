package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/deadletter"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/ledger"
	"github.com/sinkworker/sinkworker/internal/parking"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sched"
	"github.com/sinkworker/sinkworker/internal/sink"
)

// Target is a partition that a deletion picks, and what there is of it.
type Target struct {
	Location
	// Finalized means that its metadata is in the store.
	Finalized   bool `json:"finalized"`
	DeadLetters int  `json:"dead_letters"`

	folder sink.Folder
}

// FindTargets returns, by path, every partition that sel picks and that has left anything
// in the store, the ledger or the broker. Unlike Where, it fails unless all of them answer.
func (s System) FindTargets(ctx context.Context, sel partition.Selection) ([]Target, error) {
	if sel == (partition.Selection{}) || sel.WantsLatest() {
		return nil, errors.New("a deletion needs a selection, and one that means the same when it is run again")
	}
	if err := sel.Validate(); err != nil {
		return nil, err
	}
	if known, err := s.workersStore(ctx); err != nil {
		return nil, err
	} else if known.ID != "" {
		if err := s.checkOriginal(ctx); err != nil {
			return nil, err
		}
	}
	q, d := &inquiry{System: s}, dossier{}
	if err := errors.Join(q.gatherQueued(ctx, sel, d), q.gatherParked(ctx, sel, d), q.gatherTraces(ctx, sel, d), s.gatherRecorded(ctx, sel, d)); err != nil {
		return nil, err
	}
	letters, err := s.lettersOf(ctx, sel)
	if err != nil {
		return nil, err
	}
	for id := range letters {
		d.on(id)
	}
	folders := map[partition.ID]sink.Folder{}
	for folder, err := range Walk(ctx, s.Sink, sel) {
		if err != nil {
			return nil, err
		}
		if folder.ID != (partition.ID{}) {
			folders[folder.ID] = folder
			d.on(folder.ID)
		}
	}
	var targets []Target
	for _, id := range d.ids() {
		targets = append(targets, Target{Locate(id), folders[id].Finalized(), len(letters[id]), folders[id]})
	}
	return targets, nil
}

func (s System) gatherRecorded(ctx context.Context, sel partition.Selection, d dossier) error {
	view, err := ledger.Open(ctx, s.Sink.Store())
	if err != nil {
		return err
	}
	for e, err := range view.Entries(ctx, partition.RunID(sel.Selector[partition.Run])) {
		if err != nil {
			return err
		}
		if sel.Matches(e.ID) {
			d.on(e.ID)
		}
	}
	return nil
}

// lettersOf returns the sequences of each selected partition's dead letters.
func (s System) lettersOf(ctx context.Context, sel partition.Selection) (map[partition.ID][]uint64, error) {
	letters := map[partition.ID][]uint64{}
	for summary, err := range deadletter.New(s.Broker, s.Sink.Store()).List(ctx) {
		if err != nil {
			return nil, err
		}
		if id, _, _ := events.ParseSubject(summary.Subject); sel.Matches(asMeant(id)) {
			letters[asMeant(id)] = append(letters[asMeant(id)], summary.Sequence)
		}
	}
	return letters, nil
}

// DeleteRequest is a deletion of the Targets that FindTargets gave for a Selection.
type DeleteRequest struct {
	Selection  partition.Selection
	Targets    []Target
	By, Reason string
}

// maxNote bounds By and Reason, which every entry and event repeats.
const maxNote = 1000

// Validate reports what is wrong with By or Reason.
func (r DeleteRequest) Validate() error {
	for _, note := range []string{r.By, r.Reason} {
		if strings.TrimSpace(note) == "" || len(note) > maxNote {
			return fmt.Errorf("a deletion must say who and why, each in 1 to %d bytes", maxNote)
		}
	}
	return nil
}

// Delete deletes partitions for good, and yields each once its event is published. It has
// recorded them all before it removes anything. If it fails or is stopped, finding the
// targets and deleting them again finishes the job, under the reason that was recorded.
func (s System) Delete(ctx context.Context, req DeleteRequest) iter.Seq2[Target, error] {
	return func(yield func(Target, error) bool) {
		entries, err := s.recordDeletion(ctx, req)
		if err == nil {
			err = s.stopWriters(ctx, req.Targets)
		}
		var letters map[partition.ID][]uint64
		if err == nil {
			letters, err = s.lettersOf(ctx, req.Selection) // There may be more by now.
		}
		if err != nil {
			yield(Target{}, err)
			return
		}
		overlap(ctx, each(req.Targets), func(ctx context.Context, t Target) (Target, error) {
			if err := s.finishDeletion(ctx, t.ID, letters[t.ID], entries[t.ID]); err != nil {
				return t, fmt.Errorf("%s: %w", t.ID, err)
			}
			return t, nil
		})(yield)
	}
}

// isPartition is false for the dead letters of an invalid identity, which are only dropped.
func (t Target) isPartition() bool { return t.Validate() == nil }

// recordDeletion returns the ledger's entry for each target, which may be an earlier try's.
func (s System) recordDeletion(ctx context.Context, req DeleteRequest) (map[partition.ID]ledger.Entry, error) {
	if err := errors.Join(req.Validate(), s.Broker.KeepsDeletions(ctx)); err != nil {
		return nil, err
	}
	var folders []sink.Folder
	deletions := map[partition.ID]ledger.Entry{}
	for _, t := range req.Targets {
		if t.isPartition() {
			folders = append(folders, t.folder)
			deletions[t.ID] = ledger.Entry{Action: ledger.Deleted, ID: t.ID, Time: time.Now(), By: req.By, Reason: req.Reason}
		}
	}
	// What was there goes on record too, if it is not yet.
	writer := ledger.NewWriter(s.Sink.Store(), sched.System{})
	if _, err := writer.Fill(ctx, s.Sink, each(folders)); err != nil {
		return nil, err
	}
	entries := slices.SortedFunc(maps.Values(deletions), func(a, b ledger.Entry) int { return byPath(a.ID, b.ID) })
	if _, err := writer.Append(ctx, entries); err != nil {
		return nil, err
	}
	view, err := writer.View(ctx)
	if err != nil {
		return nil, err
	}
	return view.Find(ctx, slices.Collect(maps.Keys(deletions)))
}

// stopWriters marks the targets as deleted, which stops any worker that opens one later.
// For one that has it open already there is an abort, which has it look for the mark.
func (s System) stopWriters(ctx context.Context, targets []Target) error {
	aborts, err := collect(overlap(ctx, only(each(targets), Target.isPartition), func(ctx context.Context, t Target) (uint64, error) {
		if err := s.Sink.MarkDeleted(ctx, t.ID); err != nil {
			return 0, err
		}
		busy, err := s.mayBeAtWork(ctx, t.ID)
		if err != nil {
			return 0, err
		}
		sequence, err := s.Broker.AbortAll(ctx, t.ID)
		if !busy {
			return 0, err // The worker reads it before any message that could complete the partition.
		}
		return sequence, err
	}))
	if err != nil {
		return err
	}
	const patience = 3 * time.Minute
	ctx, cancel := context.WithTimeoutCause(ctx, patience, errors.New("the workers have not caught up with the partitions' messages; see `sinkworker status`, and run this again"))
	defer cancel()
	for _, sequence := range aborts {
		if err := s.awaitHandled(ctx, sequence); err != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
	}
	return nil
}

// mayBeAtWork reports whether a worker has messages of a partition that it can act on at any
// moment. They move from RAW to the parked ones, so it looks in that order.
func (s System) mayBeAtWork(ctx context.Context, id partition.ID) (bool, error) {
	if _, err := s.Broker.FindQuietPoint(ctx, id); errors.Is(err, broker.ErrBusy) {
		return true, nil
	} else if err != nil {
		return false, err
	}
	parked, err := parking.Open(ctx, s.Sink.Store(), id)
	return err == nil && !parked.Empty(), err
}

// awaitHandled waits until a message of RAW has had its effect, or no worker is running.
func (s System) awaitHandled(ctx context.Context, sequence uint64) error {
	for sequence != 0 {
		if handled, err := s.Broker.Handled(ctx, sequence); err != nil || handled {
			return err
		}
		if live, err := AnyWorkerLive(ctx, s.Broker); err != nil || !live {
			return err
		}
		if err := sched.Sleep(ctx, sched.System{}, 100*time.Millisecond); err != nil {
			return err
		}
	}
	return nil
}

func (s System) finishDeletion(ctx context.Context, id partition.ID, letters []uint64, e ledger.Entry) error {
	for _, sequence := range letters {
		if err := deadletter.New(s.Broker, s.Sink.Store()).Delete(ctx, sequence); err != nil {
			return err
		}
	}
	if e.Action != ledger.Deleted {
		return nil
	}
	parked, err := parking.Open(ctx, s.Sink.Store(), id)
	if err == nil {
		err = parked.Delete(ctx)
	}
	if err != nil {
		return err
	}
	// An earlier release's sweep takes the mark for stale staging while the files are there,
	// so it is made sure of before and after they go.
	if err := s.Sink.MarkDeleted(ctx, id); err != nil {
		return err
	}
	if _, err := s.Sink.RemoveDeleted(ctx, id); err != nil {
		return err
	}
	if err := s.Sink.MarkDeleted(ctx, id); err != nil {
		return err
	}
	data := events.Deleted{ID: id, Path: id.Path(), Reason: e.Reason, By: e.By, At: e.Time}
	return s.Broker.Publish(ctx, events.NewDeleted(data, time.Now()))
}
