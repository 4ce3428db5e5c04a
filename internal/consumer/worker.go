package consumer

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/consumer/assembler"
	"github.com/sinkworker/sinkworker/internal/consumer/dependency"
	"github.com/sinkworker/sinkworker/internal/consumer/instruments"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/lease"
	"github.com/sinkworker/sinkworker/internal/retry"
	"github.com/sinkworker/sinkworker/internal/sched"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// Worker turns the messages of RAW into partitions, together with any number of others.
type Worker struct {
	env         *environment
	deadLetters assembler.DeadLetters
	plans       assembler.Plans
	chores      []func(context.Context)
	identity    lease.Worker
	// answered is when the store last answered Ready, or nil.
	answered atomic.Pointer[time.Time]
}

// New returns a worker that has not begun.
func New(config Config, parts Parts) (*Worker, error) {
	in, err := instruments.New(parts.Traces, parts.Meters)
	if err != nil {
		return nil, err
	}
	host, _ := os.Hostname() // It is only shown to operators.
	identity := lease.Worker{
		ID: sched.RandomText(parts.Scheduler, 10), Host: host, LeaseTimeout: config.LeaseTimeout,
		StoreID: parts.StoreID, StoreURI: parts.Sink.URI(), Compression: string(parts.Sink.Compression()),
	}
	log := parts.Log.With("worker", identity.ID)
	return &Worker{identity: identity, deadLetters: parts.DeadLetters, plans: parts.Plans, chores: parts.Chores, env: &environment{
		config: config, broker: parts.Broker, sink: parts.Sink, scheduler: parts.Scheduler, log: log, instruments: in,
		storageCalls: dependency.New("storage", parts.Scheduler, log, in.StorageErrors),
		brokerCalls:  dependency.New("the broker", parts.Scheduler, log, in.BrokerErrors),
		rest:         &rest{scheduler: parts.Scheduler},
	}}, nil
}

// Run works until ctx ends, then stages, commits, releases its shards and returns nil. It
// outlasts any outage; an error is one that only an operator can cure.
func (w *Worker) Run(ctx context.Context) error {
	gauges, err := w.env.instruments.Observe(w.gauges)
	if err != nil {
		return err
	}
	defer gauges.Unregister() //nolint:errcheck // It fails only if called twice.
	for {
		switch err := w.runSession(ctx); {
		case errors.Is(err, errStartOver):
			w.env.log.Warn("starting over", "cause", err)
		case ctx.Err() != nil && !isFatal(err):
			return nil
		default:
			return err
		}
	}
}

// runSession works on one incarnation of the stream. It returns once every goroutine that it
// started has ended.
func (w *Worker) runSession(ctx context.Context) error {
	env := w.env
	var raw broker.Raw
	err := env.brokerCalls.Retry(ctx, func() (err error) {
		raw, err = env.broker.Ensure(ctx, env.config.Assets)
		return err
	})
	if err != nil {
		return err
	}
	env.raw.Store(&raw)
	env.settled.Store(0)
	env.rest.stir()
	defer env.joined.Store(false)

	e := newEngine(env, assembler.NewShared(assembler.Config{
		Sink: env.sink.RawSink, Store: env.sink.Store, Broker: env.broker, DeadLetters: w.deadLetters, StorageCalls: env.storageCalls, BrokerCalls: env.brokerCalls,
		Plans: w.plans, Scheduler: env.scheduler, Log: env.log, Instruments: env.instruments,
		Origin: raw.Origin, GapTimeout: env.config.GapTimeout, Concurrency: env.config.Concurrency, HeldBudget: env.config.Bounds.Held,
		LongestPause: 2 * env.config.CheckpointInterval,
	}), raw.Shards)
	ev := newEvidence(env, stream{env, raw.Origin, raw.Shards, e.observe})
	m := maintenance{env, e, ev}

	jobs, ctx := sched.NewGroup(ctx, env.scheduler)
	for _, job := range []func(context.Context) error{
		newBalancer(env, e, ev, w.identity).run, reader{env, e, ev}.run, chores{e, append(slices.Clip(w.chores), m.sweep)}.run,
		m.tick, m.commitEarly, m.watchStream, m.secure, m.restoreAssets, m.survey, m.findParked, m.watchDisk, m.tidyScratch,
	} {
		jobs.Go(func() error { return job(ctx) })
	}
	return errors.Join(jobs.Wait(), e.runners.Wait())
}

// Ready returns nil if the worker is able to work, and otherwise every reason why not. A
// worker that stands by for lack of shards is ready.
func (w *Worker) Ready(ctx context.Context) error {
	env := w.env
	_, brokerErr := env.brokerCalls.Trouble()
	if !env.broker.IsConnected() {
		brokerErr = errors.New("the broker is unreachable")
	}
	var workErr error
	if b := env.backlog.latest(); !env.joined.Load() {
		workErr = errors.New("the worker is starting or stopping")
	} else if b.stalled > 3*env.config.LeaseTimeout {
		workErr = fmt.Errorf("a backlog of %d messages has made no progress for %s", b.messages, b.stalled.Round(time.Second))
	}
	return errors.Join(brokerErr, w.checkStorage(ctx), workErr)
}

// checkStorage asks the store only if no call is failing, and believes a good answer for a
// lease timeout, since a bucket charges for each.
func (w *Worker) checkStorage(ctx context.Context) error {
	env := w.env
	if _, err := env.storageCalls.Trouble(); err != nil {
		w.answered.Store(nil)
		return err
	}
	now := env.scheduler.Now()
	if last := w.answered.Load(); last != nil && now.Sub(*last).Abs() < env.config.LeaseTimeout {
		return nil
	}
	if err := store.Ping(ctx, env.sink.Store); err != nil {
		return fmt.Errorf("storage is failing: %w", err)
	}
	w.answered.Store(&now)
	return nil
}

func (w *Worker) gauges() instruments.Gauges {
	b := w.env.backlog.latest()
	g := instruments.Gauges{ShardsOwned: b.shards, Backlog: b.messages, BacklogAge: b.age, Open: b.open, Parked: b.parked}
	if raw := w.env.raw.Load(); raw != nil {
		g.StreamShards, g.StreamUsage = raw.Shards, raw.Usage
	}
	if swept := w.env.swept.Load(); swept != nil && swept.Unfinished > 0 {
		g.Unfinished, g.UnfinishedAge = swept.Unfinished, max(w.env.scheduler.Now().Sub(swept.Oldest), 0)
	}
	return g
}

// Publish stores a chore's event, unless the stream refuses it. It tries again as the worker does for
// its own, so a failure shows in Ready, and has a missing stream restored.
func (w *Worker) Publish(ctx context.Context, event events.Event) error {
	return w.env.brokerCalls.Retry(ctx, func() error {
		err := w.env.broker.Publish(ctx, event)
		if errors.Is(err, events.ErrRefused) {
			return retry.Final(err)
		}
		return err
	})
}
