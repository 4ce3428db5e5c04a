package broker

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/partition"
)

// KeptEvent is a message of RAW_EVENTS.
type KeptEvent struct {
	Sequence uint64
	Stored   time.Time
	// Event is zero if the message is none.
	events.Event
}

func (b *Broker) keptEvent(ctx context.Context, req getRequest) (KeptEvent, error) {
	msg, err := b.get(ctx, EventsStream, req)
	if err != nil {
		return KeptEvent{}, err
	}
	event, _ := events.ParseEvent(msg.Data)
	return KeptEvent{msg.Sequence, msg.Time, event}, nil
}

// KeptEvent returns the event at a sequence, or ErrNoMessage.
func (b *Broker) KeptEvent(ctx context.Context, sequence uint64) (KeptEvent, error) {
	return b.keptEvent(ctx, getRequest{Sequence: sequence})
}

// KeptEvents yields the events after a sequence that a filter takes, with a request for each.
func (b *Broker) KeptEvents(ctx context.Context, filter string, after uint64) iter.Seq2[KeptEvent, error] {
	return func(yield func(KeptEvent, error) bool) {
		for {
			event, err := b.keptEvent(ctx, getRequest{Sequence: after + 1, NextFor: filter})
			if errors.Is(err, ErrNoMessage) || !yield(event, err) || err != nil {
				return
			}
			after = event.Sequence
		}
	}
}

// WasDeleted reports whether RAW_EVENTS tells of a partition's deletion. That event comes
// after the finalized one, and so outlasts it.
func (b *Broker) WasDeleted(ctx context.Context, id partition.ID) (bool, error) {
	_, err := b.get(ctx, EventsStream, getRequest{LastFor: events.TypeDeleted.Subject(id)})
	if errors.Is(err, ErrNoMessage) {
		return false, nil
	}
	return err == nil, err
}

// OldestPending returns the first event that a loader has not settled, or ErrNoMessage.
func (b *Broker) OldestPending(ctx context.Context, l Loader) (KeptEvent, error) {
	settled := l.Delivered.Stream
	if l.NumAckPending > 0 {
		settled = l.AckFloor.Stream
	}
	return b.firstEvent(ctx, settled, slices.Concat(l.OwnFilters(), events.DirectSubjects(l.Name)))
}

// HasDirectEvents reports whether any event for the loader alone has yet to be delivered.
func (b *Broker) HasDirectEvents(ctx context.Context, l Loader) (bool, error) {
	_, err := b.firstEvent(ctx, l.Delivered.Stream, events.DirectSubjects(l.Name))
	if errors.Is(err, ErrNoMessage) {
		return false, nil
	}
	return err == nil, err
}

// firstEvent returns the first event after a sequence that any of the filters takes.
func (b *Broker) firstEvent(ctx context.Context, after uint64, filters []string) (KeptEvent, error) {
	var first KeptEvent
	for _, filter := range filters {
		switch event, err := b.keptEvent(ctx, getRequest{Sequence: after + 1, NextFor: filter}); {
		case errors.Is(err, ErrNoMessage):
		case err != nil:
			return KeptEvent{}, err
		case first.Sequence == 0 || event.Sequence < first.Sequence:
			first = event
		}
	}
	if first.Sequence == 0 {
		return first, ErrNoMessage
	}
	return first, nil
}

// EventsRoom returns about how many bytes RAW_EVENTS can take before it drops an event that
// a loader has pending, and that loader if there is one. It keeps a tenth of the stream's
// size for the workers' events.
func (b *Broker) EventsRoom(ctx context.Context) (room int64, slowest string, err error) {
	info, err := b.streamInfo(ctx, EventsStream)
	if err != nil || info.Config.MaxBytes <= 0 {
		return math.MaxInt64, "", err
	}
	loaders, err := b.Loaders(ctx)
	if err != nil {
		return 0, "", err
	}
	state := info.State
	var needed uint64 // The messages from the oldest pending one on.
	for _, l := range loaders {
		switch oldest, err := b.OldestPending(ctx, l); {
		case errors.Is(err, ErrNoMessage):
		case err != nil:
			return 0, "", err
		case oldest.Sequence <= state.LastSeq && state.LastSeq-oldest.Sequence >= needed:
			needed, slowest = state.LastSeq-oldest.Sequence+1, l.Name
		}
	}
	held := min(needed, state.Msgs) * (state.Bytes / max(state.Msgs, 1))
	return info.Config.MaxBytes*9/10 - int64(held), slowest, nil
}

// DirectSubject returns the subject on which RAW_EVENTS keeps events for one loader.
func (b *Broker) DirectSubject(ctx context.Context, loader string) (string, error) {
	info, err := b.streamInfo(ctx, EventsStream)
	if err != nil {
		return "", err
	}
	for _, subject := range events.DirectSubjects(loader) {
		if slices.ContainsFunc(info.Config.Subjects, func(kept string) bool { return events.FilterMatches(kept, subject) }) {
			return subject, nil
		}
	}
	return "", fmt.Errorf("%w: %s does not keep %s*; run `sinkworker init --upgrade`", ErrUnusable, EventsStream, events.DirectPrefix)
}

// PublishDirect is Republish on a subject from DirectSubject.
func (b *Broker) PublishDirect(ctx context.Context, subject string, event events.Event) error {
	return b.publishEvent(ctx, subject, event, nats.Header{})
}
