package broker

import (
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/retry"
)

// A leaf node that is sent more than its max_payload closes its link to the hub, for all
// of its clients. The JetStream API does not hold its replies to that limit: a get is a
// third larger than its message, and a listing has up to 100,000 subjects. Across a leaf,
// what may not fit is read through a consumer, which delivers messages as they were sent.

var errNeedsConsumer = retry.Final(errors.New("across a leaf node, this much can be read safely only through a consumer; " +
	"connect to the hub, or as a user who may create consumers, such as worker"))

// acrossLeaf reports whether JetStream is, or may be, on the far side of a leaf node.
func (b *Broker) acrossLeaf() bool {
	hasJetStream, _ := b.nc.ConnectedServerJetStream()
	return !hasJetStream || b.domain != "" && b.domain != b.nc.ConnectedDomain()
}

// fitsReply reports whether so many bytes pass a leaf node, with the JSON around them.
func (b *Broker) fitsReply(bytes int64) bool { return bytes+4<<10 <= b.nc.MaxPayload() }

// listSubjects counts the messages on each subject that a filter takes, or returns errNeedsConsumer.
func (b *Broker) listSubjects(ctx context.Context, name, filter string) (map[string]uint64, error) {
	stream, err := b.openStream(ctx, name)
	if err != nil {
		return nil, err
	}
	subjectBytes := int64(512)
	if name == DeadLettersStream {
		subjectBytes = 90
	}
	if b.acrossLeaf() && !b.fitsReply(int64(stream.CachedInfo().State.NumSubjects)*subjectBytes) {
		return nil, errNeedsConsumer
	}
	ctx, cancel := context.WithTimeout(ctx, listingTimeout)
	defer cancel()
	info, err := stream.Info(ctx, jetstream.WithSubjectFilter(filter))
	if err != nil {
		return nil, fmt.Errorf("listing the subjects of %s: %w", name, Explain(err))
	}
	return info.State.Subjects, nil
}

// getRaw returns a message of RAW, of any size, or ErrNoMessage.
func (b *Broker) getRaw(ctx context.Context, req getRequest) (events.Message, error) {
	if b.acrossLeaf() {
		raw, err := b.Raw(ctx)
		if err != nil {
			return events.Message{}, err
		}
		exact := req.NextFor == "" && req.LastFor == ""
		if raw.First > raw.Last || req.Sequence > raw.Last || exact && req.Sequence < raw.First {
			return events.Message{}, ErrNoMessage
		}
		// A search may find a message that came after the stream was measured. That small
		// risk is taken only for a user who has no other way.
		if small := b.fitsReply(raw.Bytes * 4 / 3); !small || !exact && !b.mayOnlyLook(ctx) {
			return b.consumeOne(ctx, raw, req)
		}
	}
	stored, err := b.get(ctx, RawStream, req)
	if err != nil {
		return events.Message{}, err
	}
	return stored.message(), nil
}

// consumeOne answers a get through a consumer.
func (b *Broker) consumeOne(ctx context.Context, raw Raw, req getRequest) (events.Message, error) {
	ctx, cancel := context.WithTimeout(ctx, TransferTimeout)
	defer cancel()
	cfg := jetstream.ConsumerConfig{DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: max(req.Sequence, 1), FilterSubject: req.NextFor}
	if req.LastFor != "" {
		cfg = jetstream.ConsumerConfig{DeliverPolicy: jetstream.DeliverLastPolicy, FilterSubject: req.LastFor}
	}
	cfg.MaxRequestBatch = 1

	var found events.Message
	for msg, err := range b.scan(ctx, raw, cfg) {
		if err != nil {
			return events.Message{}, err
		}
		found = msg
		if req.LastFor == "" {
			break
		}
	}
	if found.Sequence == 0 || cfg.FilterSubject == "" && found.Sequence != req.Sequence {
		return events.Message{}, ErrNoMessage
	}
	return found, nil
}

// scan yields what a consumer of RAW delivers, until it has come as far as the stream's
// leader was in raw. The consumer may be on a replica that lags.
func (b *Broker) scan(ctx context.Context, raw Raw, cfg jetstream.ConsumerConfig) iter.Seq2[events.Message, error] {
	return scanFeeds(ctx, raw, func() (*Feed, error) {
		if b.mayOnlyLook(ctx) {
			return nil, errNeedsConsumer
		}
		return b.openFeed(ctx, cfg)
	})
}

// scanFeeds replaces a feed that fails before its first message. In a cluster, a new consumer's
// first pull is lost if it comes before the word of where that consumer is.
func scanFeeds(ctx context.Context, raw Raw, open func() (*Feed, error)) iter.Seq2[events.Message, error] {
	return func(yield func(events.Message, error) bool) {
		err := retry.Policy{Tries: 5}.Do(ctx, func() error {
			feed, err := open()
			if err != nil {
				return err
			}
			defer feed.Close()
			feed.due = raw.Last
			for feed.position < raw.Last && (raw.Replicated || feed.delivered < feed.backlog) {
				begun := feed.delivered > 0
				switch batch, err := feed.Read(ctx, make([]events.Message, 0, 1)); {
				case err != nil && begun:
					return retry.Final(err)
				case err != nil:
					return err
				case len(batch) > 0 && !yield(batch[0], nil):
					return nil
				}
			}
			return nil
		})
		if err != nil {
			yield(events.Message{}, err)
		}
	}
}

// scanSubjects returns the subjects in RAW that match a filter, without their shards.
func (b *Broker) scanSubjects(ctx context.Context, filter string) ([]string, error) {
	raw, err := b.Raw(ctx)
	if err != nil {
		return nil, err
	}
	var subjects []string
	for msg, err := range b.scan(ctx, raw, jetstream.ConsumerConfig{DeliverPolicy: jetstream.DeliverLastPerSubjectPolicy, FilterSubject: filter, HeadersOnly: true}) {
		if err != nil {
			return nil, err
		}
		subjects = append(subjects, msg.Subject)
	}
	return subjects, nil
}
