package ledger

import (
	"context"
	"strings"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/partition"
)

// This file is how a recorder copies RAW_EVENTS.

// CopyEvents records the events that the ledger has yet to take in. While there are none it
// makes no request of the store, but for a rare look at the chain.
func (r *Recorder) CopyEvents(ctx context.Context) error {
	stream, err := r.events.EventStream(ctx)
	if err != nil {
		return err
	}
	r.checkRoute(stream)
	if r.seen.Load().Events.isEndOf(stream) && r.age(*r.looked.Load()) < quietFor {
		return nil
	}
	for caughtUp := false; ; {
		v, err := r.look(ctx)
		if err != nil || caughtUp {
			return err
		}
		// Another worker may have gone further since, which must not look like a stream that went back.
		if stream, err = r.events.EventStream(ctx); err != nil || v.tip.Events.isEndOf(stream) {
			return err
		}
		b, err := r.readBatch(ctx, v, stream)
		if err != nil {
			return err
		}
		if err := r.record(ctx, v.tip.Events, b); err != nil {
			return err
		}
		caughtUp = b.end.isEndOf(stream)
	}
}

func (p position) equal(other position) bool {
	return p.Created.Equal(other.Created) && p.Sequence == other.Sequence && p.Stored.Equal(other.Stored)
}

func (p position) isEndOf(stream events.Stream) bool {
	sameEvent := p.Stored.IsZero() || stream.LastStored.IsZero() || p.Stored.Equal(stream.LastStored)
	return p.Created.Equal(stream.Created) && p.Sequence == stream.Last && sameEvent
}

// batch is what a stretch of the stream says.
type batch struct {
	entries []Entry
	runs    []events.Run
	end     position
	// lost means that events before end are gone unread.
	lost bool
}

// readBatch reads on from the view's position, or from the start of a stream that is not
// the one that the position came from.
func (r *Recorder) readBatch(ctx context.Context, v *View, stream events.Stream) (batch, error) {
	after, unbroken := v.LastEvent(stream)
	b := batch{end: position{Created: stream.Created, Sequence: after}, lost: !unbroken}
	// The event at the position is read again, as evidence that the stream has not gone back.
	for stored, err := range r.events.AllEvents(ctx, max(after, stream.First), stream.Last) {
		if err != nil {
			return batch{}, err
		}
		if stored.Sequence == after {
			if known := v.tip.Events.Stored; !known.IsZero() && !known.Equal(stored.Time) {
				return batch{end: position{Created: stream.Created}, lost: true}, nil
			}
			continue
		}
		b.lost = b.lost || stored.Sequence != b.end.Sequence+1
		b.end.Sequence, b.end.Stored = stored.Sequence, stored.Time.UTC()
		if e, ok := r.entryOf(stored); ok {
			b.entries = append(b.entries, e)
		} else if run, ok := outcomeIn(stored); ok {
			b.runs = append(b.runs, run)
		}
		if len(b.entries) == batchEntries {
			return b, nil
		}
	}
	if b.end.Sequence != stream.Last {
		b.end, b.lost = position{Created: stream.Created, Sequence: stream.Last}, true
	}
	return b, nil
}

// entryOf returns the entry for a finalized event. It has no Contents, and so is read from
// the files, if the event is from a release that gave no digest of the metadata, or names
// files that may be another store's.
func (r *Recorder) entryOf(stored events.Stored) (Entry, bool) {
	if !strings.HasPrefix(stored.Subject, string(events.TypeFinalized)+".") {
		return Entry{}, false
	}
	event, _ := events.ParseEvent(stored.Body) // What is no event has no entry.
	e, ok := EntryOf(event)
	if !ok || e.Action != Finalized {
		return Entry{}, false
	}
	if event.Finalized.MetadataURI != r.sink.Store.URI(e.Path()+"/"+partition.MetadataFile) {
		e.Contents = Contents{}
	}
	return e, true
}

// record appends a batch that was read on from a position.
func (r *Recorder) record(ctx context.Context, from position, b batch) error {
	var filled Filled
	entries, err := r.writer.complete(ctx, r.sink, b.entries, &filled)
	if err != nil {
		return err
	}
	r.report(ctx, filled)
	if err := r.writer.AppendRuns(ctx, b.runs); err != nil {
		return err
	}
	_, err = r.writer.append(ctx, entries, func(p *progress, number uint64) bool {
		if !p.Events.equal(from) {
			return false // Another worker was first, and its position stands.
		}
		p.Events, p.Unread = b.end, withUnread(p.Unread, filled.unread)
		if b.lost {
			p.Scan = scan{Since: number}
		}
		return true
	})
	return err
}
