package broker

import (
	"context"
	"encoding/json"
	"slices"
	"strconv"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sinkworker/sinkworker/internal/events"
)

// Resend stores some hundred events past the duplicate window, for the loader that is named or, if
// that is "", on their ordinary subjects. After an error any of them may be stored.
func (b *Broker) Resend(ctx context.Context, loader string, all []events.Event) error {
	msgs := make([]*queuedMessage, len(all))
	for i, event := range all {
		subject := event.Subject()
		if loader != "" {
			subject = events.DirectSubject(loader)
		}
		msg, err := b.eventMessage(ctx, subject, event, nats.Header{})
		if err != nil {
			return err
		}
		msgs[i] = &queuedMessage{msg, ctx, make(chan uint64, 1)}
	}
	if len(msgs) >= minBatch && !b.events.enabled.Load() { // A command has not looked at the stream yet.
		if info, err := b.streamInfo(ctx, EventsStream); err == nil {
			_ = b.adopt(info.Config) // Workers report what is wrong with it.
		}
	}
	together := len(msgs) >= minBatch && b.events.enabled.Load() && !b.acrossLeaf() && batchesAreSafe(b.nc.ConnectedServerVersion())
	if together {
		if b.events.send(ctx, msgs); <-msgs[0].stored > 0 {
			return nil
		}
	}
	for i, stored := range b.pipeline(ctx, msgs) {
		if stored {
			continue
		}
		if err := b.publishEvent(ctx, msgs[i].Subject, all[i], nats.Header{}); err != nil {
			return err
		}
	}
	return nil
}

// pipeline publishes messages in order without waiting between them, and says which are known to be stored.
func (b *Broker) pipeline(ctx context.Context, msgs []*queuedMessage) []bool {
	ctx, cancel := context.WithTimeout(ctx, TransferTimeout)
	defer cancel()
	stored, inbox := make([]bool, len(msgs)), b.nc.NewInbox()+"."
	acks, err := b.nc.SubscribeSync(inbox + "*")
	if err != nil {
		return stored
	}
	defer acks.Unsubscribe() //nolint:errcheck // It fails only with the connection.
	replies := make([]string, len(msgs))
	for i, m := range msgs {
		replies[i] = inbox + strconv.Itoa(i)
		if b.nc.PublishMsg(&nats.Msg{Subject: m.Subject, Reply: replies[i], Header: m.Header, Data: m.Data}) != nil {
			return stored
		}
	}
	for range msgs {
		reply, err := acks.NextMsgWithContext(ctx)
		if err != nil {
			break
		}
		var ack jetstream.PubAck
		if i := slices.Index(replies, reply.Subject); i >= 0 {
			stored[i] = json.Unmarshal(reply.Data, &ack) == nil && ack.Sequence > 0
		}
	}
	return stored
}

// OnEventsDeleted has deleted called whenever the broker says that RAW_EVENTS has been, as it must be
// before a restore, until stop is.
func (b *Broker) OnEventsDeleted(deleted func()) (stop func()) {
	// Both calls fail only with the connection.
	sub, _ := b.nc.Subscribe("$JS.EVENT.ADVISORY.STREAM.DELETED."+EventsStream, func(*nats.Msg) { deleted() })
	return func() { _ = sub.Unsubscribe() }
}
