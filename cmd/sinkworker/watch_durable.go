package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/loaders"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/retry"
)

// durableWait is how long one request for an event, or its acknowledgement, takes
// at most.
const durableWait = 5 * time.Second

// durableEvents reads RAW_EVENTS through a named consumer, and outlasts outages.
// Only one event is ever unacknowledged, so a later run resumes in order.
func (a *app) durableEvents(ctx context.Context, js jetstream.JetStream, name string, sel partition.Selection) (eventSource, error) {
	consumer, err := attach(ctx, js, name, sel)
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context) ([]byte, func(), error) {
		var msg jetstream.Msg
		err := retry.Policy{}.Do(ctx, func() (err error) {
			msg, err = nextEvent(ctx, consumer, name)
			return err
		})
		if err != nil {
			return nil, nil, err
		}
		return msg.Data(), func() { a.acknowledge(ctx, msg) }, nil
	}, nil
}

// nextEvent waits for an event until there is one, or a failure.
func nextEvent(ctx context.Context, consumer jetstream.Consumer, name string) (jetstream.Msg, error) {
	for ctx.Err() == nil {
		wait, cancel := context.WithTimeout(ctx, durableWait)
		msg, err := consumer.Next(jetstream.FetchContext(wait))
		cancel()
		switch {
		case err == nil:
			return msg, nil
		case errors.Is(err, nats.ErrPermissionViolation):
			return nil, retry.Final(err)
		case errors.Is(err, nats.ErrTimeout), errors.Is(err, context.DeadlineExceeded):
			continue
		}
		// An election passes, but a consumer that was deleted does not come back.
		if _, err := consumer.Info(ctx); errors.Is(err, jetstream.ErrConsumerNotFound) || errors.Is(err, jetstream.ErrStreamNotFound) {
			return nil, retry.Final(fmt.Errorf("the broker no longer knows --durable %s: %w", name, err))
		}
		return nil, err
	}
	return nil, ctx.Err()
}

// attach refuses a consumer with another filter. A loader's always has one, so
// watching never takes its events.
func attach(ctx context.Context, js jetstream.JetStream, name string, sel partition.Selection) (jetstream.Consumer, error) {
	filter := events.AnyType.Filter(sel.Selector)
	// A filter cannot hold a range of dates, so the consumer's metadata does.
	const fromKey, toKey = "sinkworker.from_date", "sinkworker.to_date"
	consumer, err := js.Consumer(ctx, broker.EventsStream, name)
	if errors.Is(err, jetstream.ErrConsumerNotFound) {
		consumer, err = js.CreateConsumer(ctx, broker.EventsStream, jetstream.ConsumerConfig{
			Durable: name, FilterSubjects: []string{filter, events.DirectSubject(name)},
			AckPolicy: jetstream.AckExplicitPolicy, AckWait: durableWait, MaxAckPending: 1,
			Metadata: map[string]string{fromKey: sel.FromDate, toKey: sel.ToDate, loaders.DirectKey: "1", loaders.StoresKey: "1"},
		})
	}
	if err != nil {
		return nil, fmt.Errorf("stream %s: %w", broker.EventsStream, broker.Explain(err))
	}
	if existing := strings.Join(loaders.Consumer{ConsumerInfo: consumer.CachedInfo()}.OwnFilters(), " "); existing != filter {
		return nil, misuse("--durable %s exists with the filter %q, which is a loader's or another selection's; use a new name", name, existing)
	}
	if first := consumer.CachedInfo().Config.Metadata; first[fromKey] != sel.FromDate || first[toKey] != sel.ToDate {
		return nil, misuse("--durable %s exists with another range of dates; use a new name", name)
	}
	return consumer, nil
}

// acknowledge goes ahead after Ctrl-C too, since the event has been printed.
func (a *app) acknowledge(ctx context.Context, msg jetstream.Msg) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), durableWait)
	defer cancel()
	if err := msg.DoubleAck(ctx); err != nil {
		a.log.Warn("could not acknowledge an event, so it may be printed again", "error", err)
	}
}
