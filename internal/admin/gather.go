package admin

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/deadletter"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/ledger"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// dossier is the evidence on each partition that may not be finalized.
type dossier map[partition.ID]*evidence

func (d dossier) on(id partition.ID) *evidence {
	if d[id] == nil {
		d[id] = new(evidence)
	}
	return d[id]
}

// ids returns the partitions in the order of their paths.
func (d dossier) ids() []partition.ID { return slices.SortedFunc(maps.Keys(d), byPath) }

func byPath(a, b partition.ID) int {
	x, y := a.Parts(), b.Parts()
	return slices.CompareFunc(x[:], y[:], strings.Compare)
}

// settle takes in that a partition is finalized or deleted, and reports whether that is the
// last word. It is not for one whose deletion has begun, which stays in the dossier.
func (d dossier) settle(e ledger.Entry) bool {
	if known := d[e.ID]; known != nil && known.trace.Deleted && e.Action == ledger.Finalized {
		return false
	}
	delete(d, e.ID)
	return true
}

// gather collects the evidence on the partitions that sel picks. It looks in the order in
// which a partition moves, so one that moves meanwhile is not missed, provided that the
// caller looks for finalized ones afterwards.
func (q *inquiry) gather(ctx context.Context, sel partition.Selection) dossier {
	d := dossier{}
	for _, source := range []struct {
		what    string
		reached bool
		gather  func(context.Context, partition.Selection, dossier) error
	}{
		{"queued messages", q.Broker != nil, q.gatherQueued},
		{"parked messages", q.Sink != nil, q.gatherParked},
		{"staged rows", q.Sink != nil, q.gatherTraces},
		{"rejected events", q.Broker != nil, q.gatherRejections},
		{"dead letters", q.Broker != nil && q.Broker.Private(), q.gatherLetters},
	} {
		if source.reached {
			q.try(ctx, source.what, func(ctx context.Context) error { return source.gather(ctx, sel, d) })
		}
	}
	return d
}

func (q *inquiry) gatherQueued(ctx context.Context, sel partition.Selection, d dossier) error {
	ids, err := q.Broker.Queued(ctx, sel.Selector)
	for _, id := range ids {
		if sel.Matches(id) {
			d.on(id).queued = true
		}
	}
	return err
}

func (q *inquiry) gatherParked(ctx context.Context, sel partition.Selection, d dossier) error {
	logs, err := collect(parkedLogs(ctx, q.Sink, sel))
	var ids []partition.ID
	for _, log := range logs {
		id := log.Describe().ID
		d.on(id).parked = log
		ids = append(ids, id)
	}
	// What keeps the workers from these may keep us from them too. The ledger then stands in.
	q.refused = !q.try(ctx, "the folders of parked partitions", func(ctx context.Context) error {
		_, err := inStore(ctx, q.Sink, ids[:min(len(ids), fewPartitions)])
		return err
	})
	return err
}

func (q *inquiry) gatherTraces(ctx context.Context, sel partition.Selection, d dossier) error {
	traces, err := q.Sink.Traces(ctx, sel.Selector)
	for _, trace := range traces {
		if sel.Matches(trace.ID) {
			d.on(trace.ID).trace = trace
		}
	}
	return err
}

// asMeant mends the one mistake in an identity that leaves no doubt of what was meant.
func asMeant(id partition.ID) partition.ID {
	id.CustomerID = partition.BareCustomerID(id.CustomerID)
	return id
}

func (q *inquiry) gatherRejections(ctx context.Context, sel partition.Selection, d dossier) error {
	// An event's subject lacks an invalid customer ID, which its body still has.
	filter := sel.Selector
	filter[partition.CustomerID] = ""
	for event, err := range q.events(ctx, events.TypeRejected.Filter(filter), 0) {
		if err != nil {
			return err
		}
		if r := event.Rejected; r != nil && r.Reason != events.AlreadyFinalized && sel.Matches(asMeant(r.ID)) {
			e := d.on(asMeant(r.ID))
			e.rejections = append(e.rejections, *r)
		}
	}
	return nil
}

func (q *inquiry) letters() *deadletter.Letters {
	var files store.Store
	if q.Sink != nil {
		files = q.Sink.Store()
	}
	return deadletter.New(q.Broker, files)
}

// gatherLetters adds the rejections whose events were purged, or not kept in a flood.
func (q *inquiry) gatherLetters(ctx context.Context, sel partition.Selection, d dossier) error {
	const mostLetters = 2000
	letters, examined := q.letters(), 0
	for summary, err := range letters.List(ctx) {
		if err != nil {
			return err
		}
		examined++
		if examined > mostLetters {
			return fmt.Errorf("there are over %d, and the newer ones were not read", mostLetters)
		}
		spelled, kind, _ := events.ParseSubject(summary.Subject)
		id := asMeant(spelled)
		if !sel.Matches(id) || summary.Reason == events.AlreadyFinalized ||
			d[id] != nil && slices.ContainsFunc(d[id].rejections, func(r events.Rejected) bool { return r.Sequence == summary.Sequence }) {
			continue
		}
		letter, err := letters.Get(ctx, summary.Sequence)
		if errors.Is(err, deadletter.ErrNotFound) {
			continue
		} else if err != nil {
			return err
		}
		header, _ := events.ParseHeader(kind, letter.Header) // It gives what it can read.
		rejected := events.Rejected{Attempt: header.Attempt, Rejection: summary.Rejection, NextOffset: unknownOffset, Message: kind, Sequence: summary.Sequence}
		if header.Numbered {
			rejected.NextOffset = header.Offset
		}
		e := d.on(id)
		e.rejections = append(e.rejections, rejected)
	}
	return nil
}

// conclude returns the state of each partition that is left in the dossier once the
// finalized ones are out of it.
func (q *inquiry) conclude(ctx context.Context, sel partition.Selection, d dossier) ([]Whereabouts, error) {
	ids := d.ids()
	// The ledger may lack one that another tool wrote, or that is newer than the broker can tell.
	finalized := map[partition.ID]bool{}
	if q.Sink != nil && !q.walks(sel) {
		doubted := slices.DeleteFunc(slices.Clone(ids), func(id partition.ID) bool { return d[id].trace.Deleted || q.refused && d[id].parked != nil })
		if q.Broker != nil {
			doubted = doubted[:min(len(doubted), fewPartitions)]
		}
		found, err := inStore(ctx, q.Sink, doubted)
		if err != nil {
			return nil, err
		}
		for _, id := range found {
			finalized[id] = true
		}
	}
	recorded, err := q.find(ctx, ids)
	if err != nil {
		return nil, err
	}
	return collect(overlap(ctx, each(ids), func(ctx context.Context, id partition.ID) (Whereabouts, error) {
		switch entry, isRecorded := recorded[id]; {
		case entry.Action == ledger.Deleted:
			return settledAs(entry), nil
		case d[id].trace.Deleted:
			return settledAs(ledger.Entry{Action: ledger.Deleted, ID: id}), nil
		case finalized[id]:
			return settledAs(ledger.Entry{Action: ledger.Finalized, ID: id}), nil
		case isRecorded:
			return Whereabouts{Location: Locate(id), State: StateMissing, Detail: "it was finalized, and its files are gone; see sinkworker verify"}, nil
		default:
			if log := d[id].parked; log != nil {
				d[id].why, _ = log.Reason(ctx) // It may have been cleared since the listing.
			}
			err := q.readLast(ctx, id, d[id])
			return d[id].judge(id), err
		}
	}))
}

// readLast finds out whether queued messages are a new try after a rejection or an abort.
func (q *inquiry) readLast(ctx context.Context, id partition.ID, e *evidence) error {
	if !e.queued || len(e.rejections) == 0 && e.trace.Aborted == 0 || !q.Broker.Private() {
		return nil
	}
	msg, err := q.Broker.LastMessage(ctx, id)
	if errors.Is(err, broker.ErrNoMessage) {
		return nil
	}
	if msg.Kind != events.Abort {
		e.last = activity{msg.Sequence, msg.Parsed.Attempt}
	}
	return err
}
