package broker

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// Pending returns how many of a shard's messages come after a sequence, and when
// the first of them was stored.
func (b *Broker) Pending(ctx context.Context, shard int, after uint64) (messages uint64, oldest time.Time, err error) {
	first, err := b.NextMessage(ctx, shard, after)
	if errors.Is(err, ErrNoMessage) {
		return 0, time.Time{}, nil
	} else if err != nil {
		return 0, time.Time{}, err
	}
	// A new consumer is told how many messages match its filter.
	consumer, err := b.js.CreateConsumer(ctx, RawStream, jetstream.ConsumerConfig{
		FilterSubject: shardFilter(shard), DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: first.Sequence,
		AckPolicy: jetstream.AckNonePolicy, MemoryStorage: true, Replicas: 1,
	})
	if err != nil {
		return 0, time.Time{}, err
	}
	info := consumer.CachedInfo()
	return info.NumPending, first.Time, b.js.DeleteConsumer(ctx, RawStream, info.Name)
}
