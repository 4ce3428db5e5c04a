package query

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/sinkworker/sinkworker/internal/deadletter"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/ledger"
	"github.com/sinkworker/sinkworker/internal/parking"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink"
	"github.com/sinkworker/sinkworker/internal/sink/endings"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// This file reads what is known of partitions apart from their own folders.

// lead is what has been read of one partition, and what there is yet to read if it turns out
// not to be finalized.
type lead struct {
	facts   facts
	parked  *parking.Log
	letters []events.LetterSummary
}

type leads map[partition.ID]*lead

func (l leads) on(id partition.ID) *lead {
	if l[id] == nil {
		l[id] = new(lead)
	}
	return l[id]
}

func (l leads) add(id partition.ID, f Fact) {
	known := l.on(id)
	known.facts = append(known.facts, f)
}

// within returns the leads on the partitions that keep accepts.
func (l leads) within(keep func(partition.ID) bool) leads {
	kept := maps.Clone(l)
	maps.DeleteFunc(kept, func(id partition.ID, _ *lead) bool { return !keep(id) })
	return kept
}

// ids returns the partitions in the order of their paths.
func (l leads) ids() []partition.ID { return slices.SortedFunc(maps.Keys(l), ByPath) }

// ByPath orders partitions as their paths are.
func ByPath(a, b partition.ID) int {
	x, y := a.Parts(), b.Parts()
	return slices.CompareFunc(x[:], y[:], strings.Compare)
}

// A reader adds what one source knows of the partitions that a selection picks, if it can
// reach that source at all.
type reader struct {
	what string
	read func(sources, context.Context, partition.Selection, leads) error
}

var (
	queue      = reader{"queued messages", sources.readQueued}
	parkedOnes = reader{"parked messages", sources.readParked}
	staging    = reader{"staged rows", sources.readStaged}
	letters    = reader{"dead letters", sources.readLetters}
	deletions  = reader{"unfinished deletions", sources.readDeleting}
	records    = reader{"the ledger", sources.readRecorded}
	ended      = reader{"aborts and deletions", sources.readEndings}
	rejections = reader{"rejected events", sources.readRejections}
)

// Readers go in the order in which a partition moves, so one that moves meanwhile is not
// missed. Finalized partitions are looked for after them all.
var (
	// holders tell of what is held now, at a cost that does not grow with history.
	holders = []reader{queue, parkedOnes, staging, deletions}
	// histories tell of what has happened, and so are asked about few runs.
	histories = []reader{letters, records, ended, rejections}
)

func (src sources) gather(ctx context.Context, readers []reader, sel partition.Selection, found leads, unchecked *gaps) {
	for _, r := range readers {
		unchecked.try(ctx, r.what, func(ctx context.Context) error { return r.read(src, ctx, sel, found) })
	}
}

func (src sources) readQueued(ctx context.Context, sel partition.Selection, found leads) error {
	if src.Broker == nil {
		return nil
	}
	ids, err := src.Broker.Queued(ctx, sel.Selector)
	found.addEach(sel, ids, Queued)
	return err
}

func (l leads) addEach(sel partition.Selection, ids []partition.ID, kind Kind) {
	for _, id := range ids {
		if sel.Matches(id) {
			l.add(id, Fact{Kind: kind})
		}
	}
}

func (src sources) readParked(ctx context.Context, sel partition.Selection, found leads) error {
	if src.Sink == nil {
		return nil
	}
	for log, err := range parkedLogs(ctx, src.Sink, sel) {
		if err != nil {
			return err
		}
		found.on(log.Describe().ID).parked = log
	}
	return nil
}

func (src sources) readStaged(ctx context.Context, sel partition.Selection, found leads) error {
	if src.Sink == nil {
		return nil
	}
	return readPast(src.Sink.Staged(ctx, sel.Selector), func(s sink.Staged) {
		if sel.Matches(s.ID) {
			found.add(s.ID, Fact{Kind: Staged, Sequence: s.Position, Attempt: s.Attempt, Rows: s.Rows, Time: s.LastStaged})
		}
	})
}

func (src sources) readEndings(ctx context.Context, sel partition.Selection, found leads) error {
	return src.readEndingsOf(ctx, sel, found, endings.Abort, endings.Deletion)
}

func (src sources) readEndingsOf(ctx context.Context, sel partition.Selection, found leads, kinds ...endings.Kind) error {
	if src.Sink == nil {
		return nil
	}
	return readPast(src.Sink.Endings().List(ctx, sel.Selector, kinds...), func(e endings.Ending) {
		switch {
		case !sel.Matches(e.ID):
		case e.Kind == endings.Deletion:
			found.add(e.ID, Fact{Kind: Deleted})
		default:
			found.add(e.ID, Fact{Kind: Aborted, Sequence: e.Position, Message: events.Abort})
		}
	})
}

// errPassedOver means that a listing went on past folders that it could not read.
var errPassedOver = errors.New("some are hidden")

// readPast takes in a listing that goes on past unreadable folders, and then reports the first.
func readPast[Item any](listing iter.Seq2[Item, error], take func(Item)) (passedOver error) {
	for item, err := range listing {
		switch {
		case err == nil:
			take(item)
		case !errors.Is(err, sink.ErrUnreadable):
			return err
		case passedOver == nil:
			passedOver = fmt.Errorf("%w: %w", errPassedOver, err)
		}
	}
	return passedOver
}

func (src sources) readDeleting(ctx context.Context, sel partition.Selection, found leads) error {
	if src.Sink == nil {
		return nil
	}
	ids, err := src.Sink.Endings().Deleting(ctx)
	found.addEach(sel, ids, Deleting)
	return err
}

// readRecorded lets a listing show which recorded partitions are gone, wherever that takes
// little of the ledger.
func (src sources) readRecorded(ctx context.Context, sel partition.Selection, found leads) error {
	if src.route != byListing || src.view == nil || runOf(sel) == "" && !src.view.Small() {
		return nil
	}
	if id := partition.Parts(sel.Selector).ID(); id.Validate() == nil {
		recorded, err := src.find(ctx, []partition.ID{id})
		if e, ok := recorded[id]; ok {
			found.add(id, factOf(e))
		}
		return err
	}
	return src.readEntries(ctx, sel, found)
}

func (src sources) readEntries(ctx context.Context, sel partition.Selection, found leads) error {
	for e, err := range src.entries(ctx, sel) {
		if err != nil {
			return err
		}
		found.add(e.ID, factOf(e))
	}
	return nil
}

func factOf(e ledger.Entry) Fact {
	if e.Action == ledger.Deleted {
		return Fact{Kind: Deleted, Reason: e.Reason, By: e.By, Time: e.Time, PrunedFor: e.PrunedFor}
	}
	return Fact{Kind: Recorded}
}

func (src sources) readRejections(ctx context.Context, sel partition.Selection, found leads) error {
	if src.Broker == nil {
		return nil
	}
	// An event's subject lacks an invalid customer ID, which its body still has.
	filter := sel.Selector
	filter[partition.CustomerID] = ""
	for event, err := range src.events(ctx, events.TypeRejected.Filter(filter), 0) {
		if err != nil {
			return err
		}
		if r := event.Rejected; r != nil && r.Reason != events.AlreadyFinalized && sel.Matches(r.AsMeant()) {
			found.add(r.AsMeant(), factOfRejection(*r))
		}
	}
	return nil
}

func factOfRejection(r events.Rejected) Fact {
	f := Fact{Kind: Rejected, Sequence: r.Sequence, Attempt: r.Attempt, Message: r.Message, Rows: r.NextOffset, Reason: string(r.Reason), Detail: r.Detail}
	if r.Reason == events.Aborted {
		f.Kind, f.Rows = Aborted, r.DroppedRows
	}
	return f
}

func (s System) deadLetters() *deadletter.Letters {
	var files store.Store
	if s.Sink != nil {
		files = s.Sink.Store
	}
	return deadletter.New(s.Broker, files)
}

func (src sources) readLetters(ctx context.Context, sel partition.Selection, found leads) error {
	if !src.mayReadLetters() {
		return nil
	}
	_, err := src.listLetters(ctx, sel, found)
	return err
}

func (src sources) mayReadLetters() bool { return src.Broker != nil && src.Broker.Private() }

// listLetters also returns the broken letters that may be any partition's.
func (s System) listLetters(ctx context.Context, sel partition.Selection, found leads) (anyones []events.LetterSummary, err error) {
	for summary, err := range s.deadLetters().List(ctx, sel) {
		switch id := deadletter.PartitionOf(summary); {
		case err != nil:
			return nil, err
		case deadletter.MayBeAnyones(summary):
			anyones = append(anyones, summary)
		case summary.Subject != "" && sel.Matches(id):
			known := found.on(id)
			known.letters = append(known.letters, summary)
		}
	}
	return anyones, nil
}
