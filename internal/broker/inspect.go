package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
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
	messages, err = b.count(ctx, RawStream, first.Sequence, shardFilters(shard)...)
	return messages, first.Time, err
}

// count returns how many of a stream's messages, from a sequence on, match the filters.
// The broker tells that to a new consumer. If the user may make none, or the broker takes
// no more, the count is from the stream's start.
func (b *Broker) count(ctx context.Context, stream string, from uint64, filters ...string) (uint64, error) {
	if b.mayOnlyLook(ctx) {
		return b.countBySubject(ctx, stream, filters)
	}
	consumer, err := b.createReader(ctx, stream, jetstream.ConsumerConfig{
		FilterSubjects: filters, DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: from,
	})
	if HasCode(err, codeTooManyConsumers) {
		return b.countBySubject(ctx, stream, filters)
	} else if err != nil {
		return 0, fmt.Errorf("counting messages of %s: %w", stream, Explain(err))
	}
	info := consumer.CachedInfo()
	return info.NumPending, b.js.DeleteConsumer(OneRequest(ctx), stream, info.Name)
}

// countBySubject costs by the number of subjects, where a consumer costs one request.
func (b *Broker) countBySubject(ctx context.Context, stream string, filters []string) (total uint64, err error) {
	for _, filter := range filters {
		subjects, err := b.listSubjects(ctx, stream, filter)
		if err != nil {
			return 0, err
		}
		for _, messages := range subjects {
			total += messages
		}
	}
	return total, nil
}

// Stream is how much of the broker's disk an asset takes.
type Stream struct {
	Name string
	// MaxBytes is 0 if the stream has no size.
	Bytes, MaxBytes int64
	// Span is the age of its oldest message, or 0 if it has none.
	Span time.Duration
	// Risks say how the broker could lose what the stream holds, each with the remedy.
	Risks []string
	// Refusal is ErrUnusable if workers must not go on with its settings. It is among the Risks too.
	Refusal error
}

// Streams describes each asset.
func (b *Broker) Streams(ctx context.Context) ([]Stream, error) {
	var streams []Stream
	for _, want := range (Assets{}).streams(time.Time{}) {
		info, err := b.streamInfo(ctx, want.Name)
		if err != nil {
			return nil, err
		}
		s := Stream{Name: want.title(), Bytes: int64(info.State.Bytes), MaxBytes: max(info.Config.MaxBytes, 0), Risks: risks(info)}
		if info.State.Msgs > 0 {
			s.Span = info.TimeStamp.Sub(info.State.FirstTime)
		}
		if s.Refusal = cmp.Or(checkLimits(info.Config), want.checkCurrent(info.Config)); s.Refusal != nil {
			s.Risks = append(s.Risks, s.Refusal.Error())
		}
		streams = append(streams, s)
	}
	return streams, nil
}
