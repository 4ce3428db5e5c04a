package broker

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/partition"
)

// Publish stores an event in RAW_EVENTS with the trace context of ctx. If the
// stream has taken it within its duplicate window, only subscribers to the subject
// hear it again. They alone also hear a rejection for which the stream has no room. Any other
// event that a limit of the stream keeps out is events.ErrRefused.
func (b *Broker) Publish(ctx context.Context, event events.Event) error {
	return b.publishEvent(ctx, event.Subject(), event, nats.Header{jetstream.MsgIDHeader: {event.ID}})
}

// eventMessage returns an event as it is published.
func (b *Broker) eventMessage(ctx context.Context, subject string, event events.Event, header nats.Header) (_ *nats.Msg, err error) {
	header.Set("Content-Type", events.ContentType)
	events.InjectTrace(ctx, header)
	msg := &nats.Msg{Subject: subject, Header: header}
	msg.Data, err = event.Encode(int(b.nc.MaxPayload()) - msg.Size() - batchHeaders)
	return msg, err
}

func (b *Broker) publishEvent(ctx context.Context, subject string, event events.Event, header nats.Header) error {
	msg, err := b.eventMessage(ctx, subject, event, header)
	if err != nil {
		return err
	}
	if event.Type() == events.TypePlanRejected {
		return b.nc.PublishMsg(msg) // No stream takes it. Whoever misses it sends the message again.
	}
	if event.Rejected != nil {
		if kept, err := b.keepsRejection(ctx, msg); err != nil {
			return err
		} else if !kept {
			return b.tellSubscribers(ctx, msg)
		}
	}
	err = b.publishTogether(ctx, &b.events, msg)
	if event.Finalized != nil && HasCode(err, codeMessageTooLarge) {
		if msg.Data, err = event.Encode(0); err != nil { // That leaves out the metadata.
			return err
		}
		err = b.publishTogether(ctx, &b.events, msg)
	}
	if event.Run != nil && errors.Is(err, context.DeadlineExceeded) {
		if forbidden, _ := b.forbidsSubject(ctx, "run"+probeSuffix); forbidden { // Otherwise err says what is wrong.
			return fmt.Errorf("%w: this NATS user may not publish to run.>; allow that, as deploy/nats/users.conf does", events.ErrRefused)
		}
	}
	switch {
	case !HasCode(err, codeMessageTooLarge, codeStreamFull):
		return err
	case event.Rejected != nil:
		return nil // Subscribers have heard it.
	case HasCode(err, codeStreamFull):
		return fmt.Errorf("%w: %w; raise the stream's max_bytes or max_msgs, or set its discard policy to old", events.ErrRefused, err)
	default:
		return fmt.Errorf("%w: %w", events.ErrRefused, err)
	}
}

// A full RAW_EVENTS drops its oldest events. So that a flood of rejections cannot push
// out finalized ones, it keeps rejections in only a part of its size.
const (
	rejectionsPart = 4
	// rejectionBytes is what each counts for, since the broker can tell their number but
	// not their size. Only a subject of absurd length makes a larger one.
	rejectionBytes = 4 << 10
)

func (b *Broker) keepsRejection(ctx context.Context, msg *nats.Msg) (bool, error) {
	if msg.Size()+batchHeaders > rejectionBytes {
		return false, nil
	}
	return b.rejectionRoom.take(ctx, rejectionBytes)
}

func (b *Broker) measureRejectionRoom(ctx context.Context) (int64, error) {
	info, err := b.streamInfo(ctx, EventsStream)
	if err != nil {
		return 0, err
	}
	share := info.Config.MaxBytes / rejectionsPart
	if info.Config.MaxMsgs > 0 {
		share = min(share/rejectionBytes, info.Config.MaxMsgs/rejectionsPart) * rejectionBytes
	}
	if held := int64(info.State.Msgs) * rejectionBytes; held < share/2 {
		return share - held, nil // There is room even if all are rejections.
	}
	rejections, err := b.count(ctx, EventsStream, 1, events.TypeRejected.Filter(partition.Selector{}))
	return share - int64(rejections)*rejectionBytes, err
}

// tellSubscribers sends an event to those who subscribe to its subject, and keeps it out of
// RAW_EVENTS. The stream takes whatever is published on its subjects, unless the message is
// addressed to another stream. So this one is, and the stream's refusal is its receipt.
func (b *Broker) tellSubscribers(ctx context.Context, msg *nats.Msg) error {
	const noStream = "none"
	_, err := b.publish(ctx, TransferTimeout, msg, jetstream.WithExpectStream(noStream))
	if keptOut := HasCode(err, codeStreamMismatch, codeMessageTooLarge); keptOut {
		return nil
	}
	return err
}
