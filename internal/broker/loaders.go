package broker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/retry"
)

// ErrNoLoader means that RAW_EVENTS has no durable consumer of that name.
var ErrNoLoader = retry.Final(errors.New("there is no loader"))

// Keys in the metadata of a loader's consumer.
const (
	// TolerantKey marks a loader that starts even while its filters include a direct subject.
	TolerantKey = "sinkworker.loader"
	// sendingKey holds the time until which a sender needs the direct subject to stay.
	sendingKey = "sinkworker.sending_until"
)

// Loader is a durable consumer of RAW_EVENTS, as the broker described it at TimeStamp.
type Loader struct{ *jetstream.ConsumerInfo }

// Loaders returns every loader, in order of name.
func (b *Broker) Loaders(ctx context.Context) ([]Loader, error) {
	stream, err := b.js.Stream(oneRequest(ctx), EventsStream)
	if err != nil {
		return nil, fmt.Errorf("stream %s: %w", EventsStream, Explain(err))
	}
	// A cluster waits four seconds for consumers that have no leader.
	ctx, cancel := context.WithTimeout(ctx, transferTimeout)
	defer cancel()
	var loaders []Loader
	listing := stream.ListConsumers(ctx)
	for info := range listing.Info() {
		if info.Config.Durable != "" {
			loaders = append(loaders, Loader{info})
		}
	}
	if err := listing.Err(); err != nil {
		return nil, fmt.Errorf("listing the loaders: %w", Explain(err))
	}
	slices.SortFunc(loaders, func(a, b Loader) int { return strings.Compare(a.Name, b.Name) })
	return loaders, nil
}

// Loader returns one loader, or ErrNoLoader.
func (b *Broker) Loader(ctx context.Context, name string) (Loader, error) {
	var consumer interface {
		CachedInfo() *jetstream.ConsumerInfo
	}
	consumer, err := b.js.Consumer(oneRequest(ctx), EventsStream, name)
	if errors.Is(err, jetstream.ErrNotPullConsumer) {
		consumer, err = b.js.PushConsumer(oneRequest(ctx), EventsStream, name)
	}
	switch {
	case err == nil && consumer.CachedInfo().Config.Durable != "":
		return Loader{consumer.CachedInfo()}, nil
	case err == nil, errors.Is(err, jetstream.ErrConsumerNotFound), errors.Is(err, jetstream.ErrInvalidConsumerName):
		return Loader{}, fmt.Errorf("%w %q; one exists once it has subscribed, and `sinkworker loaders` lists them", ErrNoLoader, name)
	default:
		return Loader{}, fmt.Errorf("loader %s: %w", name, Explain(err))
	}
}

// DeleteLoader makes the broker forget a loader's place.
func (b *Broker) DeleteLoader(ctx context.Context, name string) error {
	return Explain(b.js.DeleteConsumer(oneRequest(ctx), EventsStream, name))
}

// filters returns every filter that the consumer has now.
func (l Loader) filters() []string {
	switch {
	case l.Config.FilterSubject != "":
		return []string{l.Config.FilterSubject}
	case len(l.Config.FilterSubjects) > 0:
		return slices.Clone(l.Config.FilterSubjects)
	default:
		return []string{">"}
	}
}

// OwnFilters returns the filters that the loader asked for, without a direct subject.
func (l Loader) OwnFilters() []string {
	return slices.DeleteFunc(l.filters(), func(filter string) bool {
		return slices.Contains(events.DirectSubjects(l.Name), filter)
	})
}

// Takes reports whether the loader gets what is published on a subject.
func (l Loader) Takes(subject string) bool {
	return slices.ContainsFunc(l.filters(), func(filter string) bool { return events.FilterMatches(filter, subject) })
}

// Tolerant reports whether the loader is known to start while it is widened.
func (l Loader) Tolerant() bool { return l.Config.Metadata[TolerantKey] != "" }

// Attended reports whether a program is waiting for the loader's events, or holds some.
func (l Loader) Attended() bool { return l.NumWaiting > 0 || l.PushBound || l.NumAckPending > 0 }

// SettlesSingly reports whether acknowledging one of the loader's events leaves the others.
func (l Loader) SettlesSingly() bool { return l.Config.AckPolicy == jetstream.AckExplicitPolicy }

// RefusesWidening reports whether the loader has the settings that the first release of
// package client gave, which does not start while its filter differs.
func (l Loader) RefusesWidening() bool {
	return !l.Tolerant() && l.Config.MaxAckPending == -1 && strings.Count(l.Config.FilterSubject, ".") == 6
}

// Widened reports whether Widen has been called since Narrow.
func (l Loader) Widened() bool { return l.Config.Metadata[sendingKey] != "" }

// InUseBySender reports whether the time that was given to Widen has yet to run out.
func (l Loader) InUseBySender() bool {
	until, err := time.Parse(time.RFC3339, l.Config.Metadata[sendingKey])
	return err == nil && l.TimeStamp.Before(until)
}

// Widen adds a direct subject to a loader's filters, and asks that it stay there for some time.
func (b *Broker) Widen(ctx context.Context, l Loader, subject string, keep time.Duration) error {
	filters := l.filters()
	switch {
	case !l.Takes(subject):
		filters = append(filters, subject)
	case !l.Widened():
		return nil // Its own filters take the subject.
	}
	return b.updateLoader(ctx, l, filters, sendingKey, l.TimeStamp.Add(keep).UTC().Format(time.RFC3339))
}

// Narrow undoes Widen. Direct events that have been delivered once are still retried.
func (b *Broker) Narrow(ctx context.Context, l Loader) error {
	if !l.Widened() {
		return nil
	}
	return b.updateLoader(ctx, l, l.OwnFilters(), sendingKey, "")
}

// MarkTolerant records that the loader starts even while it is widened.
func (b *Broker) MarkTolerant(ctx context.Context, l Loader) error {
	return b.updateLoader(ctx, l, l.filters(), TolerantKey, "1")
}

// updateLoader sets the filters and one key of the metadata. An empty value removes the key.
func (b *Broker) updateLoader(ctx context.Context, l Loader, filters []string, key, value string) error {
	cfg := l.Config
	cfg.FilterSubject, cfg.FilterSubjects = "", filters
	if len(filters) == 1 {
		cfg.FilterSubject, cfg.FilterSubjects = filters[0], nil
	}
	cfg.Metadata = map[string]string{}
	maps.Copy(cfg.Metadata, l.Config.Metadata)
	cfg.Metadata[key] = value
	if value == "" {
		delete(cfg.Metadata, key)
	}
	if _, err := b.js.UpdateConsumer(oneRequest(ctx), EventsStream, cfg); err != nil {
		return fmt.Errorf("updating the loader %s: %w", l.Name, Explain(err))
	}
	return nil
}

// Acknowledge settles a delivered event in a loader's place.
func (b *Broker) Acknowledge(ctx context.Context, l Loader, sequence uint64) error {
	// The broker reads only the stream's sequence from these numbers.
	if err := b.nc.Publish(fmt.Sprintf("$JS.ACK.%s.%s.1.%d.1.1.0", EventsStream, l.Name, sequence), nil); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return b.nc.FlushWithContext(ctx)
}
