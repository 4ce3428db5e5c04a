package broker

import (
	"context"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sinkworker/sinkworker/internal/events"
)

// Publish stores an event in RAW_EVENTS with the trace context of ctx. If the
// stream has taken it within its duplicate window, only subscribers to the subject
// hear it again.
func (b *Broker) Publish(ctx context.Context, event events.Event) error {
	return b.publishEvent(ctx, event, nats.Header{jetstream.MsgIDHeader: {event.ID}})
}

// Republish is Publish past the duplicate window: every loader gets the event.
func (b *Broker) Republish(ctx context.Context, event events.Event) error {
	return b.publishEvent(ctx, event, nats.Header{})
}

func (b *Broker) publishEvent(ctx context.Context, event events.Event, header nats.Header) error {
	header.Set("Content-Type", events.ContentType)
	events.InjectTrace(ctx, header)
	msg := &nats.Msg{Subject: event.Subject(), Header: header}
	var err error
	if msg.Data, err = event.Encode(int(b.nc.MaxPayload()) - msg.Size() - batchHeaders); err != nil {
		return err
	}
	return b.publishTogether(ctx, &b.events, msg)
}
