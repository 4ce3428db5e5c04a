package broker

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/partition"
)

// This file reads what the streams hold, and changes nothing.

// EventStream returns the state of RAW_EVENTS.
func (b *Broker) EventStream(ctx context.Context) (events.Stream, error) {
	info, err := b.leadersInfo(ctx, EventsStream)
	if err != nil {
		return events.Stream{}, err
	}
	stream := events.Stream{
		Created: info.Created.UTC(), First: info.State.FirstSeq, Last: info.State.LastSeq,
		Messages: info.State.Msgs, Bytes: info.State.Bytes, MaxMessages: info.Config.MaxMsgs, MaxBytes: info.Config.MaxBytes,
	}
	stream.Route = strconv.FormatUint(b.nc.Stats().Reconnects+b.failedFeeds.Load(), 10)
	if info.Cluster != nil {
		stream.Route += " " + info.Cluster.RaftGroup
	}
	if info.State.Msgs > 0 {
		stream.FirstStored, stream.LastStored = info.State.FirstTime, info.State.LastTime
	}
	return stream, nil
}

// Events is Handle.Scan of RAW_EVENTS.
func (b *Broker) Events(ctx context.Context, filter string, first, last uint64) iter.Seq2[events.Stored, error] {
	return b.Handle(EventsStream).Scan(ctx, filter, first, last)
}

// AllEvents is Events without a filter, for a worker. It reads a long stretch through a
// consumer. That may be on a replica that lags, so the leader is asked for the rest.
func (b *Broker) AllEvents(ctx context.Context, first, last uint64) iter.Seq2[events.Stored, error] {
	const worthAConsumer = 64
	return func(yield func(events.Stored, error) bool) {
		next := max(first, 1)
		if next+worthAConsumer < last {
			for stored := range b.consumeEvents(ctx, next, last) {
				if !yield(stored, nil) {
					return
				}
				next = stored.Sequence + 1
			}
		}
		b.Events(ctx, ">", next, last)(yield)
	}
}

// consumeEvents stops quietly at any failure, and at a delivery that went missing.
func (b *Broker) consumeEvents(ctx context.Context, first, last uint64) iter.Seq[events.Stored] {
	return func(yield func(events.Stored) bool) {
		consumer, err := b.createReader(ctx, EventsStream, jetstream.ConsumerConfig{
			DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: first, InactiveThreshold: 10 * time.Second,
		})
		if err != nil {
			return
		}
		defer b.js.DeleteConsumer(OneRequest(ctx), EventsStream, consumer.CachedInfo().Name) //nolint:errcheck // It expires.
		batch := cmp.Or(consumer.CachedInfo().Config.MaxRequestBatch, 10_000)
		messages, err := consumer.Messages(jetstream.PullMaxMessagesWithBytesLimit(batch, max(b.pullSize(), 2*int(b.nc.MaxPayload()))))
		if err != nil {
			return
		}
		defer messages.Stop()
		for delivered := uint64(1); ctx.Err() == nil; delivered++ {
			msg, err := messages.Next(jetstream.NextMaxWait(time.Second))
			if err != nil {
				return
			}
			meta, err := msg.Metadata()
			if err != nil || meta.Sequence.Consumer != delivered || meta.Sequence.Stream > last {
				return
			}
			stored := events.Stored{Sequence: meta.Sequence.Stream, Time: meta.Timestamp, Subject: msg.Subject(), Body: msg.Data()}
			if !yield(stored) || stored.Sequence == last || meta.NumPending == 0 {
				return
			}
		}
	}
}

// Queued returns the valid partitions that sel picks and of which RAW holds messages,
// whether or not a worker has handled those.
func (b *Broker) Queued(ctx context.Context, sel partition.Selector) ([]partition.ID, error) {
	filter := events.Type(shardPrefix + "*.raw").Filter(sel)
	if !strings.HasSuffix(filter, ">") {
		filter += ".*"
	}
	subjects, err := b.subjectsInRaw(ctx, filter)
	if err != nil {
		return nil, err
	}
	slices.Sort(subjects)
	var ids []partition.ID
	for _, subject := range subjects {
		if id, _, invalid := events.ParseSubject(subject); invalid == nil {
			ids = append(ids, id)
		}
	}
	return slices.Compact(ids), nil
}

// subjectsInRaw returns the subjects that match a filter, without their shards.
func (b *Broker) subjectsInRaw(ctx context.Context, filter string) (subjects []string, err error) {
	listed, err := b.listSubjects(ctx, RawStream, filter)
	if errors.Is(err, errNeedsConsumer) {
		return b.scanSubjects(ctx, filter)
	}
	for stored := range listed {
		_, subject := splitShard(stored)
		subjects = append(subjects, subject)
	}
	return subjects, err
}

// LastMessage returns a partition's last message in RAW, or ErrNoMessage.
func (b *Broker) LastMessage(ctx context.Context, id partition.ID) (events.Message, error) {
	return b.getRaw(ctx, getRequest{LastFor: partitionFilter(id)})
}

// Private reports whether replies come where extractors and loaders cannot hear them. Only
// then may a message's rows be asked for.
func (b *Broker) Private() bool { return strings.HasPrefix(b.nc.Opts.InboxPrefix, "_INBOX.sinkworker") }

// Handled reports whether a message of RAW has had its effect, for good.
func (b *Broker) Handled(ctx context.Context, sequence uint64) (bool, error) {
	msg, err := b.Message(ctx, sequence)
	if errors.Is(err, ErrNoMessage) {
		return true, nil
	} else if err != nil {
		return false, err
	}
	shard, err := b.Shard(ctx, msg.Shard)
	return shard.Checkpoint >= sequence, err
}
