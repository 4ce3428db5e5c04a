package ops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/deadletter"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/iterate"
	"github.com/sinkworker/sinkworker/internal/ledger"
	"github.com/sinkworker/sinkworker/internal/parking"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/query"
	"github.com/sinkworker/sinkworker/internal/retry"
	"github.com/sinkworker/sinkworker/internal/sched"
	"github.com/sinkworker/sinkworker/internal/sink"
	"github.com/sinkworker/sinkworker/internal/sink/store"
	"github.com/sinkworker/sinkworker/internal/status"
)

// DeleteRequest is a deletion of the Targets that query.System.Targets gave for a Selection.
type DeleteRequest struct {
	Selection  partition.Selection
	Targets    []query.Target
	By, Reason string
	// Note, if set, is told what the deletion waits for.
	Note func(string)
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

// Delete deletes partitions for good, and yields each target once its event is published, or
// with a Problem if the store refuses that one alone. It has recorded them all before it
// removes anything. If it fails or is stopped, finding the targets and deleting them again
// finishes the job, under the reason that was recorded.
func (s System) Delete(ctx context.Context, req DeleteRequest) iter.Seq2[query.Target, error] {
	return func(yield func(query.Target, error) bool) {
		live := slices.DeleteFunc(slices.Clone(req.Targets), func(t query.Target) bool { return t.Gone || !t.IsPartition() })
		var refused sync.Map
		entries, err := s.recordDeletion(ctx, req, live)
		if err == nil {
			err = s.stopWriters(ctx, live, &refused, req.Note)
		}
		var letters map[partition.ID][]events.LetterSummary
		if err == nil {
			letters, err = s.lettersOf(ctx, req.Selection) // There may be more by now.
		}
		if err != nil {
			yield(query.Target{}, err)
			return
		}
		iterate.Overlap(ctx, iterate.Each(req.Targets), func(ctx context.Context, t query.Target) (query.Target, error) {
			if cause, ok := refused.Load(t.ID); ok {
				t.Problem = fmt.Sprint(cause)
				return t, nil
			}
			if t.Gone || t.Problem != "" && !t.IsPartition() {
				return t, nil
			}
			t, err := s.finishDeletion(ctx, t, letters[t.ID], entries[t.ID])
			if err != nil {
				return t, fmt.Errorf("%s: %w", t.ID, err)
			}
			return t, nil
		})(yield)
	}
}

// recordDeletion returns the ledger's entry for each target, which may be an earlier try's.
func (s System) recordDeletion(ctx context.Context, req DeleteRequest, targets []query.Target) (map[partition.ID]ledger.Entry, error) {
	if err := errors.Join(req.Validate(), s.Broker.CheckMayChange(ctx)); err != nil {
		return nil, err
	}
	folders, err := iterate.Collect(iterate.Overlap(ctx, iterate.Each(targets), func(ctx context.Context, t query.Target) (sink.Folder, error) {
		return t.Folder, s.Sink.Endings().BeginDeletion(ctx, t.ID)
	}))
	if err != nil {
		return nil, err
	}
	deletions := map[partition.ID]ledger.Entry{}
	for _, t := range targets {
		deletions[t.ID] = ledger.Entry{Action: ledger.Deleted, ID: t.ID, Time: time.Now(), By: req.By, Reason: req.Reason}
	}
	// What was there goes on record too, if it is not yet.
	writer := ledger.NewWriter(s.Sink.Store, sched.System{})
	if _, err := writer.Fill(ctx, s.Sink, iterate.Each(folders)); err != nil {
		return nil, err
	}
	entries := slices.SortedFunc(maps.Values(deletions), func(a, b ledger.Entry) int { return query.ByPath(a.ID, b.ID) })
	if _, err := writer.Append(ctx, entries); err != nil {
		return nil, err
	}
	view, err := writer.View(ctx)
	if err != nil {
		return nil, err
	}
	return view.Find(ctx, slices.Collect(maps.Keys(deletions)))
}

// stopWriters writes each target's ending, which stops any worker that takes their shards later.
// For the present owners there is an abort, which has them look for the ending.
// refused gets the error of each ID whose ending the store refuses.
func (s System) stopWriters(ctx context.Context, targets []query.Target, refused *sync.Map, note func(string)) error {
	aborts, err := iterate.Collect(iterate.Overlap(ctx, iterate.Each(targets), func(ctx context.Context, t query.Target) (uint64, error) {
		if err := s.Sink.Endings().Delete(ctx, t.ID); store.FailsAlone(ctx, s.Sink.Store, err) {
			refused.Store(t.ID, err)
			return 0, nil
		} else if err != nil {
			return 0, err
		}
		if err := s.abortIfIdle(ctx, t.ID); !errors.Is(err, broker.ErrBusy) {
			return 0, err // The worker reads it before any message that could complete the partition.
		}
		return s.Broker.AbortAll(ctx, t.ID)
	}))
	if err != nil {
		return err
	}
	aborts = slices.DeleteFunc(aborts, func(sequence uint64) bool { return sequence == 0 })
	if len(aborts) > 0 && note != nil {
		note(fmt.Sprintf("Waiting until no worker can finalize %s with messages on the way. That takes until the workers' next checkpoint.", english.Plural(len(aborts), "partition", "")))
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

// abortIfIdle returns broker.ErrBusy if a worker has messages of a partition that it can act on
// at any moment. They move from RAW to the parked ones, so it looks in that order.
func (s System) abortIfIdle(ctx context.Context, id partition.ID) error {
	quiet, err := s.Broker.FindQuietPoint(ctx, id)
	if err != nil {
		return err
	}
	if parked, err := parking.Open(ctx, s.Sink.Store, id); err != nil {
		return err
	} else if !parked.Empty() {
		return broker.ErrBusy
	}
	return s.Broker.AbortAllIfQuiet(ctx, quiet)
}

// awaitHandled waits until a message of RAW has had its effect, or no worker is running. A worker
// may finalize the partition until then, so the wait outlasts a restart of the broker.
func (s System) awaitHandled(ctx context.Context, sequence uint64) error {
	for {
		var due bool
		err := retry.Policy{Tries: 15}.Do(ctx, func() (err error) {
			due, err = s.isDue(ctx, sequence)
			return err
		})
		if err != nil || !due {
			return err
		}
		if err := sched.Sleep(ctx, sched.System{}, 100*time.Millisecond); err != nil {
			return err
		}
	}
}

// isDue reports whether a running worker has yet to handle a message of RAW.
func (s System) isDue(ctx context.Context, sequence uint64) (bool, error) {
	if handled, err := s.Broker.Handled(ctx, sequence); err != nil || handled {
		return false, err
	}
	return status.AnyWorkerLive(ctx, s.Broker)
}

// finishDeletion returns the target with the Problem that is left, if any.
func (s System) finishDeletion(ctx context.Context, t query.Target, letters []events.LetterSummary, e ledger.Entry) (query.Target, error) {
	for _, letter := range letters {
		if err := deadletter.New(s.Broker, s.Sink.Store).Delete(ctx, letter); err != nil {
			return t, err
		}
	}
	if e.Action != ledger.Deleted {
		return t, nil
	}
	if err := s.removeFiles(ctx, t.ID); store.FailsAlone(ctx, s.Sink.Store, err) {
		t.Problem = err.Error()
		return t, nil
	} else if err != nil {
		return t, err
	}
	t.Problem = ""
	data := events.Deleted{ID: t.ID, Path: t.Path, Reason: e.Reason, By: e.By, At: e.Time}
	if err := s.Broker.Publish(ctx, events.NewDeleted(data, time.Now())); err != nil {
		return t, err
	}
	return t, s.Sink.Endings().EndDeletion(ctx, t.ID)
}

func (s System) removeFiles(ctx context.Context, id partition.ID) error {
	parked, err := parking.Open(ctx, s.Sink.Store, id)
	if err == nil {
		err = parked.Delete(ctx)
	}
	if err != nil {
		return err
	}
	err = s.Sink.RemoveDeleted(ctx, id)
	return err
}

// lettersOf returns each selected partition's dead letters.
func (s System) lettersOf(ctx context.Context, sel partition.Selection) (map[partition.ID][]events.LetterSummary, error) {
	letters := map[partition.ID][]events.LetterSummary{}
	for summary, err := range deadletter.New(s.Broker, s.Sink.Store).List(ctx, sel) {
		if err != nil {
			return nil, err
		}
		if id := deadletter.PartitionOf(summary); summary.Subject != "" && sel.Matches(id) {
			letters[id] = append(letters[id], summary)
		}
	}
	return letters, nil
}
