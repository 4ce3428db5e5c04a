package loaders

import (
	"context"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/ledger"
	"github.com/sinkworker/sinkworker/internal/partition"
)

// This file is where in the ledger a loader's account begins.

func newAccount(l Consumer) *account {
	a := &account{Config: l.Config, Opened: l.TimeStamp, Term: termOf(l.Cluster)}
	a.Start, a.Since = l.start()
	// It wants what the stream held, and has passed over some of that without saying how much.
	a.Doubt = a.Start != StartNow && !l.deliversAll() && l.Config.OptStartSeq == 0
	for _, filter := range l.OwnFilters() {
		a.Books = append(a.Books, &book{Filter: filter})
	}
	return a
}

// open finds the beginning of a loader that declares none.
func (r *round) open(ctx context.Context, l *attended) error {
	switch {
	case l.consumer.declares(StartKey):
	case l.Start == StartAll:
		return r.inherit(ctx, l)
	case l.Config.DeliverPolicy == jetstream.DeliverByStartSequencePolicy:
		return r.beginAtSequence(ctx, l)
	}
	return nil
}

// beginAtSequence moves a loader's start back to the earliest entry of its first events. Those of
// several workers are not in order of time, and an entry is earlier than its event if a scan made it.
// One that is much earlier has only been announced again.
func (r *round) beginAtSequence(ctx context.Context, l *attended) error {
	const firstEvents = 1024
	var ids []partition.ID
	var times []time.Time
	for stored, err := range r.broker.Events(ctx, ">", l.Config.OptStartSeq, broker.End) {
		if err != nil {
			return err
		}
		event, _ := events.ParseEvent(stored.Body) // What is no event has no time.
		if e, hasEntry := ledger.EntryOf(event); hasEntry && l.consumer.takes(stored.Subject) {
			ids = append(ids, e.ID)
		}
		if !event.Time.IsZero() {
			times = append(times, event.Time)
		}
		if len(times) == firstEvents {
			break
		}
	}
	recorded, err := r.findRecorded(ctx, ids)
	r.troubled(l.consumer.Name, err) // The other loaders must not wait for it.
	for _, e := range recorded {
		times = append(times, e.Time)
	}
	for _, t := range times {
		if t.Before(l.Since) && times[0].Sub(t) < leeway {
			l.Since = t.Truncate(timeStep)
		}
	}
	return nil
}

// findRecorded has the ledger catch up, and returns the partitions' latest entries.
func (r *round) findRecorded(ctx context.Context, ids []partition.ID) (map[partition.ID]ledger.Entry, error) {
	if err := r.recorder.CopyEvents(ctx); err != nil {
		return nil, err
	}
	view, err := r.recorder.View(ctx)
	if err != nil {
		return nil, err
	}
	return view.Find(ctx, ids)
}

// passedOver reports whether a loader chose to begin after an entry's last event, which has a sequence or 0.
func (l *attended) passedOver(e entry, sequence uint64) bool {
	return l.Start == StartNow && 0 < sequence && sequence <= l.consumer.skipped() && e.Time.Before(l.consumer.Created)
}

// inherit spares a loader the events that expired before workers kept accounts, which began with
// version 2 of the ledger. It spares none to one that has had fewer deliveries than there were events.
func (r *round) inherit(ctx context.Context, l *attended) error {
	end, err := r.view.EndOfVersion1(ctx)
	if err != nil || end.Before(l.consumer.Created) || len(l.Books) == 0 {
		return err
	}
	for _, b := range l.Books[1:] {
		b.Skipped = r.stream.Last // Its client may have added this filter at any time.
	}
	b, due := l.Books[0], uint64(0)
	for e, err := range r.view.Entries(ctx, "") {
		if err != nil {
			return err
		}
		hadEvent := e.Action == ledger.Finalized || e.PayloadSHA256 != "" && e.Time.After(l.consumer.Created)
		if hadEvent && !e.Time.After(end) && events.FilterMatches(b.Filter, events.TypeFinalized.Subject(e.ID)) {
			due++
		}
	}
	if l.consumer.Delivered.Consumer+l.consumer.NumPending < due {
		return nil
	}
	if end = end.Add(timeStep); r.stream.Messages > 0 && r.stream.FirstStored.Before(end) {
		end = r.stream.FirstStored.Truncate(timeStep)
	}
	b.Entered, err = r.view.LastWrittenBefore(ctx, end)
	return err
}
