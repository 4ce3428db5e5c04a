package loaders

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/retry"
)

// ErrNoLoader means that RAW_EVENTS has no durable consumer of that name.
var ErrNoLoader = retry.Final(errors.New("there is no loader"))

// What a loader may declare in its consumer's metadata.
const (
	// DirectKey says that it takes events on a subject of its own.
	DirectKey = "sinkworker.loader"
	// StartKey holds its Start.
	StartKey = "sinkworker.start"
	// StoresKey says that it sets events aside by StoreSetAside, and so relies on no advisory.
	StoresKey = "sinkworker.stores_set_aside"
)

// Start is where a new loader begins.
type Start string

// The starts.
const (
	StartAll    Start = "all"
	StartLatest Start = "latest"
	StartNow    Start = "now"
)

// Known reports whether s is one of the starts above.
func (s Start) Known() bool { return s == StartAll || s == StartLatest || s == StartNow }

// Consumer is a loader's durable consumer of RAW_EVENTS, as the broker described it at TimeStamp.
type Consumer struct{ *jetstream.ConsumerInfo }

// consumers returns every loader that has a leader, in order of name.
func consumers(ctx context.Context, b *broker.Broker) ([]Consumer, error) {
	stream, err := b.JetStream().Stream(broker.OneRequest(ctx), broker.EventsStream)
	if err != nil {
		return nil, fmt.Errorf("stream %s: %w", broker.EventsStream, broker.Explain(err))
	}
	// A cluster waits four seconds for consumers that have no leader.
	ctx, cancel := context.WithTimeout(ctx, broker.TransferTimeout)
	defer cancel()
	var loaders []Consumer
	listing := stream.ListConsumers(ctx)
	for info := range listing.Info() {
		if info.Config.Durable != "" {
			loaders = append(loaders, Consumer{info})
		}
	}
	if err := listing.Err(); err != nil {
		return nil, fmt.Errorf("listing the loaders: %w", broker.Explain(err))
	}
	slices.SortFunc(loaders, func(a, b Consumer) int { return strings.Compare(a.Name, b.Name) })
	return loaders, nil
}

// Find returns one loader, or ErrNoLoader.
func Find(ctx context.Context, b *broker.Broker, name string) (Consumer, error) {
	var consumer interface {
		CachedInfo() *jetstream.ConsumerInfo
	}
	consumer, err := b.JetStream().Consumer(broker.OneRequest(ctx), broker.EventsStream, name)
	if errors.Is(err, jetstream.ErrNotPullConsumer) {
		consumer, err = b.JetStream().PushConsumer(broker.OneRequest(ctx), broker.EventsStream, name)
	}
	switch {
	case err == nil && consumer.CachedInfo().Config.Durable != "":
		return Consumer{consumer.CachedInfo()}, nil
	case err == nil, errors.Is(err, jetstream.ErrConsumerNotFound), errors.Is(err, jetstream.ErrInvalidConsumerName):
		return Consumer{}, fmt.Errorf("%w %q; one exists once it has subscribed, and `sinkworker loaders` lists them", ErrNoLoader, name)
	default:
		return Consumer{}, fmt.Errorf("loader %s: %w", name, broker.Explain(err))
	}
}

// filters returns every filter that the consumer has now.
func (l Consumer) filters() []string {
	if len(l.Config.FilterSubjects) > 0 {
		return slices.Clone(l.Config.FilterSubjects)
	}
	return []string{cmp.Or(l.Config.FilterSubject, ">")}
}

// OwnFilters returns the filters that pick events, without the loader's own subject.
func (l Consumer) OwnFilters() []string {
	return slices.DeleteFunc(l.filters(), func(filter string) bool { return strings.HasSuffix(filter, ".for."+l.Name) })
}

// takes reports whether the loader gets what is published on a subject.
func (l Consumer) takes(subject string) bool {
	return slices.ContainsFunc(l.filters(), func(filter string) bool { return events.FilterMatches(filter, subject) })
}

// With returns the consumer's settings with those of filters added that it lacks, and whether it lacks any.
func (l Consumer) With(filters ...string) (cfg jetstream.ConsumerConfig, changed bool) {
	lacking := slices.DeleteFunc(slices.Clone(filters), l.takes)
	cfg = l.Config
	cfg.FilterSubject, cfg.FilterSubjects = "", append(l.filters(), lacking...)
	return cfg, len(lacking) > 0
}

func (l Consumer) declares(key string) bool { return l.Config.Metadata[key] != "" }

// direct reports whether events can be sent to this loader alone.
func (l Consumer) direct() bool {
	return l.declares(DirectKey) && l.takes(events.DirectSubject(l.Name))
}

// awaitsDirect reports whether the loader has declared a subject of its own, and lacks it.
func (l Consumer) awaitsDirect() bool { return l.declares(DirectKey) && !l.direct() }

// recipient returns whom to publish to so that the loader gets an event: its name, or "" for all.
func (l Consumer) recipient() string {
	if l.direct() {
		return l.Name
	}
	return ""
}

// lacksReplica reports whether a server that is up has never joined the consumer's group. One refuses a
// consumer that is made while it restores the stream, and does not try again by itself.
func (l Consumer) lacksReplica() bool {
	return l.Cluster != nil && slices.ContainsFunc(l.Cluster.Replicas, func(peer *jetstream.PeerInfo) bool {
		return !peer.Offline && !peer.Current && peer.Active == 0
	})
}

// pending counts the events that the loader has yet to acknowledge, delivered or not.
func (l Consumer) pending() uint64 { return l.NumPending + uint64(l.NumAckPending) }

// timeStep is what the ledger's times are multiples of.
const timeStep = time.Millisecond

// deliversAll reports whether the consumer began with an event of each subject that the stream held.
func (l Consumer) deliversAll() bool {
	return l.Config.DeliverPolicy == jetstream.DeliverAllPolicy || l.Config.DeliverPolicy == jetstream.DeliverLastPerSubjectPolicy
}

// start returns where the loader begins, and the moment that "now" stands for.
func (l Consumer) start() (Start, time.Time) {
	since := l.Created.Truncate(timeStep)
	if l.Config.OptStartTime != nil {
		since = *l.Config.OptStartTime
	}
	switch declared := Start(l.Config.Metadata[StartKey]); {
	case declared.Known():
		return declared, since
	case l.deliversAll():
		return StartAll, since
	default:
		return StartNow, since
	}
}

// skipped returns the sequence up to which the consumer was told to pass over the stream.
func (l Consumer) skipped() uint64 { return max(l.Config.OptStartSeq, 1) - 1 }

// oldestPending returns the first event that the loader has not settled. Its sequence is 0 if there is none.
func (l Consumer) oldestPending(ctx context.Context, stream Stream) (oldest events.Stored, _ error) {
	settled := l.Delivered.Stream
	if l.NumAckPending > 0 {
		settled = l.AckFloor.Stream
	}
	for _, filter := range l.filters() {
		for event, err := range stream.Events(ctx, filter, settled+1, cmp.Or(oldest.Sequence, broker.End)) {
			if err != nil {
				return events.Stored{}, err
			}
			oldest = event
			break
		}
	}
	return oldest, nil
}

// floor returns the sequence up to which the stream has nothing left for the loader. Those events
// were settled, or else the stream has dropped them, and the broker does not say which. last is
// the stream's last sequence at some moment before the call.
func (l Consumer) floor(ctx context.Context, stream Stream, last uint64) (uint64, error) {
	oldest, err := l.oldestPending(ctx, stream)
	return cmp.Or(oldest.Sequence, last+1) - 1, err
}
