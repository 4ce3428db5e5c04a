package loaders

import (
	"context"
	"errors"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/events"
)

// wire is a real broker, as one keeper sees it.
type wire struct {
	*broker.Broker
	// tidied is the last entry of RAW_SET_ASIDE that has been tidied.
	tidied  events.Mark
	passing map[string]*passing
}

// NATS returns the Broker for a keeper.
func NATS(b *broker.Broker) Broker { return &wire{Broker: b} }

func (w *wire) LastEvent(ctx context.Context, subject string) (uint64, error) {
	last, err := w.Handle(broker.EventsStream).Last(ctx, subject)
	if errors.Is(err, broker.ErrNoMessage) {
		return 0, nil
	}
	return last.Sequence, err
}

func (w *wire) Consumers(ctx context.Context) ([]Consumer, error) { return consumers(ctx, w.Broker) }

func (w *wire) Consumer(ctx context.Context, name string) (Consumer, error) {
	return Find(ctx, w.Broker, name)
}

func (w *wire) CreateConsumer(ctx context.Context, cfg jetstream.ConsumerConfig) error {
	_, err := w.JetStream().CreateConsumer(broker.OneRequest(ctx), broker.EventsStream, cfg)
	return broker.Explain(err)
}

func (w *wire) UpdateConsumer(ctx context.Context, cfg jetstream.ConsumerConfig) error {
	_, err := w.JetStream().UpdateConsumer(broker.OneRequest(ctx), broker.EventsStream, cfg)
	return broker.Explain(err)
}

func (w *wire) DropSetAside(ctx context.Context, entries []events.Mark) error {
	for _, entry := range entries {
		if err := removeAdvisory(ctx, w.Broker, entry); err != nil {
			return err
		}
	}
	return nil
}

func (w *wire) Tidy(ctx context.Context, loaders []Consumer) (SetAsideStream, error) {
	if err := w.passOverDeleted(ctx, loaders); err != nil {
		return SetAsideStream{}, err
	}
	for _, l := range loaders {
		if l.lacksReplica() {
			_ = w.Reassign(ctx, l.Name) // The next round tries again.
		}
	}
	stream, err := describeSetAside(ctx, w.Broker)
	switch {
	case err != nil:
	case stream.Created.IsZero():
		_ = w.EnsureSetAside(ctx) // A worker warns at its start if the broker has no room for it.
	case len(stream.Counts) > 0:
		err = w.tidyAdvisories(ctx, stream)
	}
	return stream, err
}
