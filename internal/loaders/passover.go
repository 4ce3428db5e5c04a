package loaders

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/partition"
)

// This file is how no loader fails for ever on a partition that has been deleted.

// WasDeleted reports whether RAW_EVENTS tells of a partition's deletion. That event comes
// after the finalized one, and so outlasts it.
func WasDeleted(ctx context.Context, b *broker.Broker, id partition.ID) (bool, error) {
	_, err := b.Handle(broker.EventsStream).Last(ctx, events.TypeDeleted.Subject(id))
	if errors.Is(err, broker.ErrNoMessage) {
		return false, nil
	}
	return err == nil, err
}

// passing is how far a loader's events have been compared with the deletions, so that each is read once.
type passing struct {
	created time.Time
	// through is the sequence of the last deletion, and moot has those of the finalized events that
	// are to be acknowledged once they have been delivered.
	through uint64
	moot    []uint64
}

// passOverDeleted settles deleted partitions' events for the loaders that are failing. It starts from
// the deletions, since the broker does not say which events fail.
func (w *wire) passOverDeleted(ctx context.Context, loaders []Consumer) error {
	before := w.passing
	w.passing = map[string]*passing{}
	for _, l := range loaders {
		// Acknowledging one event would otherwise settle others.
		if l.NumRedelivered == 0 || l.NumAckPending == 0 || l.Config.AckPolicy != jetstream.AckExplicitPolicy {
			continue
		}
		p := before[l.Name]
		if p == nil || !p.created.Equal(l.Created) {
			p = &passing{created: l.Created}
		}
		if err := p.findMoot(ctx, w.Broker, l); err != nil {
			return err
		}
		for len(p.moot) > 0 && p.moot[0] <= l.Delivered.Stream {
			// The broker reads only the stream's sequence from these numbers.
			if err := w.Conn().Publish(fmt.Sprintf("$JS.ACK.%s.%s.1.%d.1.1.0", broker.EventsStream, l.Name, p.moot[0]), nil); err != nil {
				return err
			}
			p.moot = p.moot[1:]
		}
		w.passing[l.Name] = p
	}
	return nil
}

// findMoot takes in the new deletions. Each comes after the events that it settles, so none lies
// before the loader's oldest.
func (p *passing) findMoot(ctx context.Context, b *broker.Broker, l Consumer) error {
	deleted := map[partition.ID]bool{}
	subjects := []string{events.DirectSubject(l.Name)}
	for msg, err := range b.Events(ctx, events.TypeDeleted.Filter(partition.Selector{}), max(p.through, l.AckFloor.Stream)+1, broker.End) {
		if err != nil {
			return err
		}
		p.through = msg.Sequence
		if event, _ := events.ParseEvent(msg.Body); event.Deleted != nil && l.takes(events.TypeFinalized.Subject(event.Deleted.ID)) {
			deleted[event.Deleted.ID], subjects = true, append(subjects, events.TypeFinalized.Subject(event.Deleted.ID))
		}
	}
	if len(deleted) == 0 {
		return nil
	}
	for _, subject := range subjects {
		for msg, err := range b.Events(ctx, subject, l.AckFloor.Stream+1, broker.End) {
			if err != nil {
				return err
			}
			if event, _ := events.ParseEvent(msg.Body); event.Finalized != nil && deleted[event.Finalized.ID] {
				p.moot = append(p.moot, msg.Sequence)
			}
		}
	}
	slices.Sort(p.moot)
	return nil
}
