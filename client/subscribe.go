package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/loaders"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/retry"
)

// Start is where a new subscription begins.
type Start = loaders.Start

// The starts: all that is stored, each key's latest run, or what comes from now on.
const (
	StartAll    = loaders.StartAll
	StartLatest = loaders.StartLatest
	StartNow    = loaders.StartNow
)

type (
	// Deletion announces that a partition is gone. It has the partition's ID and Path, the Reason, By
	// whom and At what time it was deleted, PrunedFor if that was a prune, and the LatestRunID that
	// its key has left, or nil.
	Deletion = events.Deleted

	// Completion announces that a run has met its plan. It has the RunID and Pipeline, PlannedAt and
	// CompletedAt, and the counts Planned, Repaired, Deleted and Rows.
	Completion = events.Run
)

// Subscription describes a loader's durable interest in events. It hears of each at least once,
// however long it has been away.
type Subscription struct {
	// Name identifies it to the broker, which remembers what it has handled. Programs
	// that use one name share its events, so each destination needs a name of its own.
	Name string
	// Filter picks the partitions that have its values. An empty value matches any.
	// A name keeps the filter that it was first used with.
	Filter Key
	// Start counts when the name is first used. Empty means StartAll.
	Start Start
	// OnDeleted, if set, is called for each deletion that Filter picks, and OnCompleted for each
	// complete run of Pipeline, or of any if that is empty. They are treated as the [Handler] is.
	// A name that has had one must go on having it.
	OnDeleted   func(context.Context, Deletion) error
	OnCompleted func(context.Context, Completion) error
	Pipeline    string
	// UntilIdle has Subscribe return once a worker says that nothing is pending or owed. It waits
	// for a worker, and for an event that keeps failing.
	UntilIdle bool
	// Concurrency is how many events this process handles at once. Zero means 1.
	Concurrency int
	// AckWait is how long after a replica dies its events go to another. It does not
	// limit a handler's time, and is fixed when the name is first used. Zero means 30
	// seconds.
	AckWait time.Duration
	// RetryDelay is the wait after a handler's first failure. It doubles with each
	// further one, up to five minutes. Zero means a second.
	RetryDelay time.Duration
	// MaxTries is how many deliveries an event gets before it is set aside, as by
	// [Permanent]. One that a crash or a shutdown cut short counts too. Zero means no limit.
	MaxTries int
}

// Handler loads a partition. Its context continues the partition's trace. It may
// be called more than once for one partition, and in any order; [Deliveries] says
// how often its event has come. It is not called for a partition that has been deleted.
type Handler func(ctx context.Context, event Finalized) error

// Subscribe calls handle for each finalized partition until ctx ends, then waits
// for the calls in progress and returns nil. An event is acknowledged when handle
// returns nil, and is otherwise delivered again, without end unless the error is
// [Permanent] or MaxTries is reached. Subscribe outlasts broker outages; its error is
// one that needs a change of settings, or that of ctx if UntilIdle was cut short. handle
// may be nil if the subscription has another handler.
//
// If a handler returns a [Sink]'s error for a wrong folder, bucket or keys, that is not the event's failure.
// Subscribe then waits for the store or, with UntilIdle, returns the error.
func (c *Client) Subscribe(ctx context.Context, sub Subscription, handle Handler) error {
	filters, err := sub.filters(handle)
	if err != nil {
		return err
	}
	var idle atomic.Bool
	g, groupCtx := errgroup.WithContext(ctx)
	for i := range max(sub.Concurrency, 1) {
		l := loader{Client: c, sub: sub, filters: filters, handle: handle, idle: &idle, checksIdle: sub.UntilIdle && i == 0}
		g.Go(func() error { return l.run(groupCtx) })
	}
	if err := g.Wait(); !idle.Load() && (ctx.Err() == nil || sub.UntilIdle) {
		return fmt.Errorf("subscription %s: %w", sub.Name, cmp.Or(ctx.Err(), err))
	}
	return nil
}

// filters checks the subscription, and returns a subject filter for each of its handlers.
func (s Subscription) filters(handle Handler) (filters []string, _ error) {
	sel := partition.Selector(ID{Key: s.Filter}.Parts())
	if handle != nil {
		filters = append(filters, events.TypeFinalized.Filter(sel))
	}
	if s.OnDeleted != nil {
		filters = append(filters, events.TypeDeleted.Filter(sel))
	}
	if s.OnCompleted != nil {
		filters = append(filters, events.CompletedFilter(s.Pipeline))
	}
	switch {
	case s.Name == "":
		return nil, errors.New("the subscription needs a name")
	case filters == nil:
		return nil, errors.New("the subscription needs a handler")
	case s.MaxTries < 0:
		return nil, errors.New("MaxTries is negative; 0 means no limit")
	case s.Start != "" && !s.Start.Known():
		return nil, fmt.Errorf("the start %q is none of all, latest and now", s.Start)
	case s.Pipeline != "" && s.OnCompleted == nil:
		return nil, errors.New("a pipeline picks completions and no partitions, so it needs OnCompleted")
	case s.Pipeline != "":
		return filters, errors.Join(sel.Validate(), partition.ValidatePipeline(s.Pipeline))
	}
	return filters, sel.Validate()
}

// loader handles one event at a time. It asks for the next only when it is free,
// so that none waits here while another replica is idle.
type loader struct {
	*Client
	sub      Subscription
	filters  []string
	handle   Handler
	consumer jetstream.Consumer
	// idle is shared by a subscription's loaders, of which one checksIdle.
	idle       *atomic.Bool
	checksIdle bool
	// warned is when it last said that no worker answers.
	warned time.Time
	// blind means that the credentials may not look for deletions.
	blind bool
}

func (l *loader) run(ctx context.Context) error {
	for ctx.Err() == nil && !l.idle.Load() {
		var msg jetstream.Msg
		err := l.retry(ctx, "the subscription", func() (err error) {
			msg, err = l.next(ctx)
			if err != nil {
				l.consumer = nil // It may have been deleted.
			}
			return err
		})
		switch {
		case msg != nil && ctx.Err() != nil:
			// The broker has counted this delivery, so it gets its try.
			last, cancel := context.WithTimeout(context.WithoutCancel(ctx), requestTimeout)
			_ = l.deliver(last, msg) // The subscription is ending anyway.
			cancel()
		case msg != nil:
			if err := l.deliver(ctx, msg); err != nil {
				return err
			}
		case err != nil:
			return err
		case l.checksIdle:
			l.checkIdle(ctx)
		}
	}
	return ctx.Err()
}

func (l *loader) checkIdle(ctx context.Context) {
	idle, err := loaders.IsIdle(ctx, l.broker, l.sub.Name)
	if err != nil && ctx.Err() == nil && time.Since(l.warned) > 10*time.Second {
		l.warned = time.Now()
		l.log.WarnContext(ctx, "waiting for a worker to say that nothing is owed", "error", err)
	}
	l.idle.Store(idle)
}

// next returns nil if no event came for a while. It lets a pull run out even after ctx has ended,
// since a hub keeps one whose sender has gone, and counts the event that it gives it as delivered.
func (l *loader) next(ctx context.Context) (jetstream.Msg, error) {
	const pullTime = time.Second
	if l.consumer == nil {
		if err := l.attach(ctx); err != nil {
			return nil, err
		}
	}
	began := time.Now()
	msg, err := l.consumer.Next(jetstream.FetchMaxWait(pullTime))
	if !errors.Is(err, nats.ErrTimeout) {
		return msg, err
	}
	if time.Since(began) >= 2*pullTime {
		// The broker did not even say that it has no event. That the consumer is gone shows no
		// other way if some client listens to requests such as this one.
		l.consumer = nil
	}
	return nil, nil
}

func (l *loader) attach(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	consumer, err := l.js.Consumer(ctx, broker.EventsStream, l.sub.Name)
	if errors.Is(err, jetstream.ErrConsumerNotFound) {
		consumer, err = l.create(ctx)
	}
	if err == nil {
		err = l.adopt(ctx, loaders.Consumer{ConsumerInfo: consumer.CachedInfo()})
	}
	switch {
	case errors.Is(err, jetstream.ErrInvalidConsumerName):
		return retry.Final(errors.New("its name may not hold white space or any of . * > / \\"))
	case errors.Is(err, jetstream.ErrStreamNotFound):
		return fmt.Errorf("the stream %s does not exist; start a worker or run sinkworker init", broker.EventsStream)
	case err != nil:
		return broker.Explain(err)
	}
	l.consumer = consumer
	loaders.Wake(l.broker)
	return nil
}

func (l *loader) create(ctx context.Context) (jetstream.Consumer, error) {
	start := cmp.Or(l.sub.Start, StartAll)
	cfg := jetstream.ConsumerConfig{
		Durable: l.sub.Name, FilterSubjects: append(slices.Clip(l.filters), events.DirectSubject(l.sub.Name)),
		AckPolicy: jetstream.AckExplicitPolicy, AckWait: cmp.Or(l.sub.AckWait, 30*time.Second),
		// Events that keep failing must not hold up the others.
		MaxAckPending: -1,
		Metadata:      map[string]string{loaders.DirectKey: "1", loaders.StoresKey: "1", loaders.StartKey: string(start)},
	}
	if start != StartAll {
		stream, err := l.js.Stream(ctx, broker.EventsStream)
		if err != nil {
			return nil, err
		}
		// A sequence tells workers exactly which events it has passed over.
		cfg.DeliverPolicy, cfg.OptStartSeq = jetstream.DeliverByStartSequencePolicy, stream.CachedInfo().State.LastSeq+1
	}
	return l.js.CreateConsumer(ctx, broker.EventsStream, cfg)
}

// adopt gives a consumer that exists the filters and declarations that it lacks.
func (l *loader) adopt(ctx context.Context, known loaders.Consumer) error {
	for _, filter := range known.OwnFilters() {
		if !slices.Contains(l.filters, filter) {
			return retry.Final(fmt.Errorf("it exists with the filter %s, and dropping that would skip events; subscribe as before, with the same handlers and selection, or use a new name", filter))
		}
	}
	cfg, changed := known.With(append(slices.Clip(l.filters), events.DirectSubject(l.sub.Name))...)
	if !changed && cfg.Metadata[loaders.StoresKey] != "" {
		return nil
	}
	cfg.Metadata = maps.Collect(maps.All(cfg.Metadata))
	cfg.Metadata[loaders.DirectKey], cfg.Metadata[loaders.StoresKey] = "1", "1"
	_, err := l.js.UpdateConsumer(ctx, broker.EventsStream, cfg)
	return err
}
