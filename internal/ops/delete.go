package ops

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/deadletter"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/iterate"
	"github.com/sinkworker/sinkworker/internal/ledger"
	"github.com/sinkworker/sinkworker/internal/parking"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/plan"
	"github.com/sinkworker/sinkworker/internal/query"
	"github.com/sinkworker/sinkworker/internal/sched"
	"github.com/sinkworker/sinkworker/internal/sink"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// DeleteRequest is what a deletion may reach, and who answers for it.
type DeleteRequest struct {
	Selection  partition.Selection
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

// batchSize is how many partitions share a file of the ledger, their endings and their syncs.
const batchSize = 4096

// Delete deletes for good the targets that query.System.Targets gave for the selection, and then
// erases what else holds their rows or metadata. It yields each once its event is published, or
// with a Problem if the store refuses that one alone. Any other trace that the store refuses comes
// last, with its Problem. If it fails or is stopped, finding the targets and deleting them again
// finishes the job, under the reason that was recorded.
func (s System) Delete(ctx context.Context, req DeleteRequest, targets []query.Target) iter.Seq2[query.Target, error] {
	return func(yield func(query.Target, error) bool) {
		d, err := s.beginDeletion(ctx, req, erasing)
		if err != nil {
			yield(query.Target{}, err)
			return
		}
		for _, t := range targets {
			d.arrivals.heard = min(d.arrivals.heard, t.AsOf)
		}
		var removed []partition.ID
		for some := range slices.Chunk(targets, batchSize) {
			b, err := d.deleteTargets(ctx, some)
			if err != nil {
				yield(query.Target{}, err)
				return
			}
			removed = append(removed, b.where(isDoomed).ids()...)
			for _, v := range b {
				if !yield(v.Target, nil) {
					return
				}
			}
		}
		left, err := d.erase(ctx, targets)
		for _, trace := range left {
			owner, _ := partitionOf(trace.Path)
			mayBeOf := func(id partition.ID) bool { return id == owner || deadletter.IsFile(trace.Path) }
			if removed = slices.DeleteFunc(removed, mayBeOf); !yield(trace, nil) {
				return
			}
		}
		if err == nil {
			err = s.Sink.Endings().EndDeletion(ctx, removed...)
		}
		if err != nil {
			yield(query.Target{}, err)
		}
	}
}

func (d *deletion) deleteTargets(ctx context.Context, targets []query.Target) (batch, error) {
	b, folders := make(batch, len(targets)), make([]sink.Folder, len(targets))
	for i, t := range targets {
		b[i], folders[i] = &victim{Target: t, tangled: !t.Finalized && !t.Gone || t.Problem != ""}, t.Folder
		if t.IsPartition() {
			b[i].Problem = "" // It is tried all the same.
		}
	}
	// What was there goes on record too, if it is not yet.
	if _, err := d.ledger.Fill(ctx, d.Sink, iterate.Each(folders)); err != nil {
		return nil, err
	}
	if err := d.commit(ctx, b); err != nil {
		return nil, err
	}
	return b, d.carryOut(ctx, b)
}

// purpose is why partitions are deleted.
type purpose int

const (
	// erasing must leave nothing of them, and may meet any of them being written.
	erasing purpose = iota
	// pruning frees the room of finalized ones.
	pruning
)

// deletion is the one way in which partitions are deleted: a batch at a time, by commit and then
// carryOut. Those two may be at work on different batches at once.
type deletion struct {
	System
	DeleteRequest
	purpose  purpose
	began    time.Time
	ledger   *ledger.Writer
	recorder *ledger.Recorder

	// letters is the selection's dead letters as last listed, or nil.
	letters map[partition.ID][]events.LetterSummary
	// room is how many events may be published before the ledger must have taken in the stream.
	room     int
	arrivals arrivals
}

func (s System) beginDeletion(ctx context.Context, req DeleteRequest, why purpose) (*deletion, error) {
	if err := errors.Join(req.Validate(), s.Broker.CheckMayChange(ctx)); err != nil {
		return nil, err
	}
	stream, err := s.Broker.EventStream(ctx)
	if err != nil {
		return nil, err
	}
	quiet := slog.New(slog.DiscardHandler)
	recorder := ledger.NewRecorder(s.Sink, s.Broker, sched.System{}, 0, quiet)
	keeper := plan.Keeper{Sink: s.Sink, Recorder: recorder, Events: s.Broker, Log: quiet}
	_ = keeper.CatchUp(ctx) // Neither a damaged plan nor a full disk may stop a deletion.
	return &deletion{
		System: s, DeleteRequest: req, purpose: why, began: time.Now(), ledger: ledger.NewWriter(s.Sink.Store, sched.System{}), recorder: recorder,
		arrivals: arrivals{stream.Last, map[partition.Key]partition.RunID{}},
	}, nil
}

// victim is a target on its way through a deletion.
type victim struct {
	query.Target
	// spares is the runs of its key that a prune keeps, the latest first.
	spares []partition.RunID
	// entry is the ledger's, once the deletion has been proposed. It may be an earlier try's.
	entry ledger.Entry
	// tangled means that there may be more of it than the files in Folder.
	tangled bool
}

// isDoomed reports whether its deletion is on record, and has met no problem so far.
func isDoomed(v *victim) bool { return v.entry.Action == ledger.Deleted && v.Problem == "" }

type batch []*victim

func (b batch) where(keep func(*victim) bool) batch {
	return slices.DeleteFunc(slices.Clone(b), func(v *victim) bool { return !keep(v) })
}

func (b batch) ids() []partition.ID {
	ids := make([]partition.ID, len(b))
	for i, v := range b {
		ids[i] = v.ID
	}
	return ids
}

// each calls work for a few victims at a time.
func (b batch) each(ctx context.Context, work func(context.Context, *victim) error) error {
	_, err := iterate.Collect(iterate.Overlap(ctx, iterate.Each(b), func(ctx context.Context, v *victim) (struct{}, error) {
		return struct{}{}, work(ctx, v)
	}))
	return err
}

// commit puts the deletions on record, and sees to it that no worker will write the partitions again.
func (d *deletion) commit(ctx context.Context, b batch) error {
	proposed := b.where(func(v *victim) bool { return v.IsPartition() && !v.Gone })
	if err := d.record(ctx, proposed); err != nil {
		return err
	}
	end := d.Sink.Endings().Delete
	if d.purpose == pruning {
		end = d.Sink.Endings().Prune
	}
	doomed := b.where(isDoomed)
	err := end(ctx, doomed.ids()...)
	if store.FailsAlone(ctx, d.Sink.Store, err) {
		err = d.singly(ctx, doomed, func(ctx context.Context, id partition.ID) error { return end(ctx, id) })
	}
	if err != nil {
		return err
	}
	return d.stopWriters(ctx, b)
}

func (d *deletion) record(ctx context.Context, b batch) error {
	if err := d.Sink.Endings().BeginDeletion(ctx, b.ids()...); err != nil {
		return err
	}
	proposals := make([]ledger.Proposal, len(b))
	for i, v := range b {
		proposals[i] = ledger.Proposal{Entry: ledger.Entry{Action: ledger.Deleted, ID: v.ID, Time: time.Now(), By: d.By, Reason: d.Reason}, Spares: v.spares}
		if len(v.spares) > 0 {
			proposals[i].PrunedFor = v.spares[0]
		}
	}
	recorded, err := d.ledger.AppendDeletions(ctx, proposals)
	for _, v := range b {
		v.entry = recorded[v.ID]
	}
	return err
}

// singly gives each victim the Problem that work has with it alone. It fails only with the whole store.
func (d *deletion) singly(ctx context.Context, b batch, work func(context.Context, partition.ID) error) error {
	refused, err := tryEach(ctx, d.Sink.Store, b, func(ctx context.Context, v *victim) error { return work(ctx, v.ID) })
	for _, v := range refused {
		v.item.Problem = v.err.Error()
	}
	return err
}

// carryOut removes what a committed batch has in the store and among the dead letters, and says so.
func (d *deletion) carryOut(ctx context.Context, b batch) error {
	if err := d.removeFiles(ctx, b); err != nil {
		return err
	}
	if err := d.removeLetters(ctx, b); err != nil {
		return err
	}
	return d.announce(ctx, b.where(isDoomed))
}

// removeLetters lists the letters again if a worker may have added any since.
func (d *deletion) removeLetters(ctx context.Context, b batch) (err error) {
	if d.letters == nil || slices.ContainsFunc(b, func(v *victim) bool { return v.tangled }) {
		if d.letters, err = d.lettersOf(ctx, d.Selection); err != nil {
			return err
		}
	}
	lettered := b.where(func(v *victim) bool { return d.letters[v.ID] != nil && (d.purpose == erasing || isDoomed(v)) })
	letters := deadletter.New(d.Broker, d.Sink.Store)
	return d.singly(ctx, lettered, func(ctx context.Context, id partition.ID) error {
		for _, letter := range d.letters[id] {
			if err := letters.Erase(ctx, letter); err != nil {
				return err
			}
		}
		return nil
	})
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

func (d *deletion) removeFiles(ctx context.Context, b batch) error {
	plain := b.where(func(v *victim) bool { return isDoomed(v) && !v.tangled })
	folders := make([]sink.Folder, len(plain))
	for i, v := range plain {
		folders[i] = v.Folder
	}
	rest := b.where(func(v *victim) bool { return (isDoomed(v) || v.Gone) && v.tangled })
	if err := d.Sink.RemoveFolders(ctx, folders...); store.FailsAlone(ctx, d.Sink.Store, err) {
		rest = append(rest, plain...)
	} else if err != nil {
		return err
	}
	return d.singly(ctx, rest, func(ctx context.Context, id partition.ID) error {
		if err := parking.Erase(ctx, d.Sink.Store, id); err != nil {
			return err
		}
		return d.Sink.RemoveDeleted(ctx, id)
	})
}

func (d *deletion) announce(ctx context.Context, b batch) error {
	for len(b) > 0 {
		if d.room == 0 {
			if err := d.makeRoom(ctx); err != nil {
				return err
			}
		}
		announced := make([]events.Event, min(len(b), d.room))
		if err := d.refreshRemaining(ctx, b[:len(announced)]); err != nil {
			return err
		}
		for i, v := range b[:len(announced)] {
			data := v.entry.Deletion()
			if v.Remaining != "" {
				data.LatestRunID = &v.Remaining
			}
			announced[i] = events.NewDeleted(data, time.Now())
		}
		if err := d.Broker.PublishAll(ctx, announced); err != nil {
			return err
		}
		b, d.room = b[len(announced):], d.room-len(announced)
	}
	return nil
}

// makeRoom has the ledger take in all of RAW_EVENTS, from where loaders get what is pushed out.
// Half of the stream is then the deletion's to fill.
func (d *deletion) makeRoom(ctx context.Context) error {
	info, err := d.Broker.Handle(broker.EventsStream).Info(ctx)
	if err != nil {
		return err
	}
	const eventBytes, plenty = 1 << 10, 1 << 30
	holds := int64(plenty)
	if limit := info.Config.MaxBytes; limit > 0 {
		holds = min(holds, limit/int64(eventBytes+len(d.By)+len(d.Reason)))
	}
	if limit := info.Config.MaxMsgs; limit > 0 {
		holds = min(holds, limit)
	}
	d.room = int(max(holds/2, 1))
	return d.recorder.CopyEvents(ctx)
}
