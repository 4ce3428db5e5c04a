package query

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/iterate"
	"github.com/sinkworker/sinkworker/internal/ledger"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink"
)

// Unchecked is something that an answer had to do without.
type Unchecked struct {
	// What is TheStore, TheBroker, or a part of one.
	What string `json:"what"`
	Why  string `json:"why"`
}

// The two things that an answer can be wholly without.
const (
	TheStore  = "the store"
	TheBroker = "the broker"
)

// gaps is what an answer has had to do without so far.
type gaps []Unchecked

// sourcePatience is how long a query gives each source that it can do without.
const sourcePatience = 15 * time.Second

// try consults a source, and notes it if that fails.
func (g *gaps) try(ctx context.Context, what string, consult func(context.Context) error) bool {
	ctx, cancel := context.WithTimeout(ctx, sourcePatience)
	defer cancel()
	err := consult(ctx)
	if err != nil && !slices.ContainsFunc(*g, func(u Unchecked) bool { return u.What == what }) {
		*g = append(*g, Unchecked{what, err.Error()})
	}
	return err == nil
}

// route is how a query finds the finalized partitions.
type route int

const (
	// byListing walks the store. The files are the truth, so that is done wherever it is cheap.
	byListing route = iota
	// byRecord reads the ledger and the events since, which tell of all that workers have finalized.
	byRecord
	// byPartialRecord reads what there is of those, and looks for other known partitions in the store.
	byPartialRecord
)

// sources is where a query's facts come from. It never changes.
type sources struct {
	// System lacks whichever of the broker and the store does not answer.
	System
	// view is nil if the ledger cannot be read.
	view *ledger.View
	// recorded is the event up to which view has every finalized partition, or 0.
	recorded uint64
	route    route
}

// reach chooses the sources for sel, with the preferred route if the store is large and its
// ledger complete. It fails only if neither the store nor the broker answers.
func (s System) reach(ctx context.Context, sel partition.Selection, preferred route) (sources, gaps, error) {
	var unchecked gaps
	src := sources{System: s}
	if s.Sink != nil && !unchecked.try(ctx, TheStore, s.Sink.CheckPresent) {
		src.Sink = nil
	}
	if src.Sink != nil {
		unchecked.try(ctx, "the ledger", func(ctx context.Context) (err error) {
			src.view, err = s.openLedger(ctx)
			return err
		})
	}
	indexed := src.view != nil && src.view.Complete() && !src.view.Small()
	if s.Broker != nil && !unchecked.try(ctx, TheBroker, func(ctx context.Context) error {
		stream, err := s.Broker.EventStream(ctx)
		if err == nil && indexed {
			src.recorded, indexed = src.view.LastEvent(stream)
		}
		return err
	}) {
		src.Broker = nil
	}
	switch {
	case ctx.Err() != nil:
		return src, nil, ctx.Err()
	case src.Sink == nil && src.Broker == nil:
		return src, nil, errors.Join(unchecked.asError(), errors.New("there is neither a store nor a broker to ask"))
	case src.Sink == nil, indexed && preferred == byRecord && src.Broker != nil:
		src.route = byRecord
	case indexed && preferred == byRecord, src.refusesListing(ctx, sel, &unchecked):
		src.route = byPartialRecord
	}
	return src, unchecked, nil
}

func (g gaps) asError() error {
	var causes []error
	for _, u := range g {
		causes = append(causes, fmt.Errorf("%s: %s", u.What, u.Why))
	}
	return errors.Join(causes...)
}

func (s System) openLedger(ctx context.Context) (view *ledger.View, err error) {
	last := cmp.Or(s.lastView, new(atomic.Pointer[ledger.View]))
	if earlier := last.Load(); earlier != nil {
		view, err = earlier.Refresh(ctx)
	} else {
		view, err = ledger.Open(ctx, s.Sink.Store)
	}
	last.Store(view)
	return view, err
}

// fewPartitions is how many partitions are cheap to look up in the store one by one.
const fewPartitions = 16

// refusesListing tries the folders of a few parked partitions, since what keeps the workers
// from those would end a walk too.
func (src sources) refusesListing(ctx context.Context, sel partition.Selection, unchecked *gaps) bool {
	var waiting, discarded []partition.ID
	limited, cancel := context.WithTimeout(ctx, sourcePatience)
	defer cancel()
	logs, _ := iterate.Collect(parkedLogs(limited, src.Sink, sel.AnyRun())) // readParked reports it.
	for _, log := range logs {
		if p := log.Describe(); p.Dropped {
			discarded = append(discarded, p.ID)
		} else {
			waiting = append(waiting, p.ID)
		}
	}
	list := func(ids []partition.ID) func(context.Context) error {
		return func(ctx context.Context) error {
			_, err := InStore(ctx, src.Sink, ids[:min(len(ids), fewPartitions)])
			return err
		}
	}
	if !unchecked.try(ctx, "the folders of parked partitions", list(waiting)) {
		return true
	}
	if src.Broker != nil && src.view != nil && src.view.Complete() {
		return list(discarded)(limited) != nil // The answer loses nothing, so it needs no note.
	}
	return !unchecked.try(ctx, "the folders of discarded partitions", list(discarded))
}

// settled yields, once each, the finalized partitions that sel picks, and perhaps deleted ones.
// The entries of a listing have no Contents.
func (src sources) settled(ctx context.Context, sel partition.Selection) iter.Seq2[ledger.Entry, error] {
	if src.route == byListing {
		return iterate.OneByOne(iterate.Only(Walk(ctx, src.Sink, sel), hasBothFiles), func(folder sink.Folder) (ledger.Entry, error) {
			return ledger.Entry{Action: ledger.Finalized, ID: folder.ID, Time: folder.FinalizedAt()}, nil
		})
	}
	return func(yield func(ledger.Entry, error) bool) {
		recent, err := src.unrecorded(ctx, sel)
		if err != nil {
			yield(ledger.Entry{}, err)
			return
		}
		iterate.Concat(src.entries(ctx, sel), iterate.Each(recent))(yield)
	}
}

// entries yields what the ledger last says of each partition that sel picks.
func (src sources) entries(ctx context.Context, sel partition.Selection) iter.Seq2[ledger.Entry, error] {
	var pages []ledger.Batch
	if src.view != nil {
		pages = src.view.Batches(runOf(sel))
	}
	read := iterate.Overlap(ctx, iterate.Each(pages), func(ctx context.Context, page ledger.Batch) ([]ledger.Entry, error) { return page(ctx) })
	return iterate.Only(iterate.Flatten(read), func(e ledger.Entry) bool { return sel.Matches(e.ID) })
}

// unrecorded returns an entry for each partition that sel picks, that the ledger lacks, and
// that an event says is finalized or deleted. Without the store, that is all there are.
func (src sources) unrecorded(ctx context.Context, sel partition.Selection) ([]ledger.Entry, error) {
	if src.Broker == nil {
		return nil, nil
	}
	latest := map[partition.ID]ledger.Entry{}
	var ids []partition.ID
	for _, kind := range []events.Type{events.TypeFinalized, events.TypeDeleted} {
		for event, err := range src.events(ctx, kind.Filter(sel.Selector), src.recorded) {
			if err != nil {
				return nil, err
			}
			e, ok := ledger.EntryOf(event)
			if !ok || !sel.Matches(e.ID) {
				continue
			}
			earlier, known := latest[e.ID]
			if !known {
				ids = append(ids, e.ID)
			}
			if !known || earlier.Action != e.Action {
				latest[e.ID] = e
			}
		}
	}
	recorded, err := src.find(ctx, ids)
	var entries []ledger.Entry
	for _, id := range ids {
		if _, ok := recorded[id]; !ok {
			entries = append(entries, latest[id])
		}
	}
	return entries, err
}

// find returns the ledger's entries for ids, and none if it cannot be read.
func (src sources) find(ctx context.Context, ids []partition.ID) (map[partition.ID]ledger.Entry, error) {
	if src.view == nil {
		return nil, nil
	}
	return src.view.Find(ctx, ids)
}

// events yields the events that match a filter, from after a sequence up to now.
func (s System) events(ctx context.Context, filter string, after uint64) iter.Seq2[events.Event, error] {
	return func(yield func(events.Event, error) bool) {
		stream, err := s.Broker.EventStream(ctx)
		if err != nil {
			yield(events.Event{}, err)
			return
		}
		for stored, err := range s.Broker.Events(ctx, filter, after+1, stream.Last) {
			if err != nil {
				yield(events.Event{}, err)
				return
			}
			if event, err := events.ParseEvent(stored.Body); err == nil && !yield(event, nil) {
				return
			}
		}
	}
}

func runOf(sel partition.Selection) partition.RunID {
	return partition.RunID(sel.Selector[partition.Run])
}
