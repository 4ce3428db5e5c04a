package consumer

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"
	"golang.org/x/sync/errgroup"

	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/deadletter"
	"github.com/sinkworker/sinkworker/internal/sink"
)

// Config holds a worker's settings. docs/configuration.md explains them.
type Config struct {
	Assets             broker.Assets
	CheckpointInterval time.Duration
	GapTimeout         time.Duration
	LeaseTimeout       time.Duration
	// Concurrency is how many partitions may use storage at once.
	Concurrency int
}

// tickInterval is how often a worker looks for work that time has made due.
func (c Config) tickInterval() time.Duration {
	return min(200*time.Millisecond, c.CheckpointInterval/4, c.GapTimeout/4, c.LeaseTimeout/8)
}

// Telemetry is where a worker reports.
type Telemetry struct {
	Log    *slog.Logger
	Traces trace.TracerProvider
	Meters metric.MeterProvider
}

// Worker turns the messages of RAW into partitions, together with any number of
// others.
type Worker struct {
	Config
	broker   *broker.Broker
	sink     *sink.RawSink
	identity broker.WorkerState

	log                       *slog.Logger
	instruments               *instruments
	storageCalls, brokerCalls *dependency

	// joined means that the worker has taken what it could of its share.
	joined  atomic.Bool
	backlog backlogMeter
	// raw is the stream as last seen, and swept the last sweep if this worker sweeps.
	raw   atomic.Pointer[broker.Raw]
	swept atomic.Pointer[sink.Swept]
}

// New returns a worker that writes to s, whose Prepare returned storeID.
func New(cfg Config, b *broker.Broker, s *sink.RawSink, storeID string, t Telemetry) (*Worker, error) {
	host, _ := os.Hostname() // It is only shown to operators.
	w := &Worker{Config: cfg, broker: b, sink: s, identity: broker.WorkerState{
		ID: strings.ToLower(rand.Text()[:10]), Host: host, LeaseTimeout: cfg.LeaseTimeout,
		StoreID: storeID, StoreURI: s.URI(), Compression: string(s.Compression()),
	}}
	w.log = t.Log.With("worker", w.identity.ID)
	var err error
	if w.instruments, err = newInstruments(t); err != nil {
		return nil, err
	}
	w.storageCalls = &dependency{name: "storage", log: w.log, failures: w.instruments.storageErrors}
	w.brokerCalls = &dependency{name: "the broker", log: w.log, failures: w.instruments.brokerErrors}
	return w, nil
}

// Run works until ctx ends, then stages, commits, releases its shards and returns
// nil. It outlasts any outage; an error is one that only an operator can cure.
func (w *Worker) Run(ctx context.Context) error {
	gauges, err := w.registerGauges()
	if err != nil {
		return err
	}
	defer gauges.Unregister() //nolint:errcheck // It fails only if called twice.
	for {
		switch err := w.runSession(ctx); {
		case errors.Is(err, errStreamReplaced):
			w.log.Warn("starting over", "cause", err)
		case ctx.Err() != nil && !isFatal(err):
			return nil
		default:
			return err
		}
	}
}

func isFatal(err error) bool {
	return errors.Is(err, broker.ErrUnusable) || errors.Is(err, errCannotJoin)
}

// brokerOutlet is the real outlet.
type brokerOutlet struct {
	*broker.Broker
	*deadletter.Letters
}

// session is a worker's time with one incarnation of the stream.
type session struct {
	*Worker
	origin      uint64
	shards      int
	table       *table
	checkpoints atomic.Pointer[checkpoints]
}

func (w *Worker) runSession(ctx context.Context) error {
	var raw broker.Raw
	err := w.brokerCalls.retry(ctx, func() (err error) {
		raw, err = w.broker.Ensure(ctx, w.Assets)
		return err
	})
	if err != nil {
		return err
	}
	w.raw.Store(&raw)
	defer w.joined.Store(false)

	// Enough to fill a batch of events, and few enough that a broker that syncs them
	// one by one answers each in time.
	const concurrentPublishes = 256
	s := &session{Worker: w, origin: raw.Origin, shards: raw.Shards, table: newTable(&services{
		sink: w.sink, outlet: brokerOutlet{w.broker, deadletter.New(w.broker, w.sink.Store())}, origin: raw.Origin, gapTimeout: w.GapTimeout,
		storage: newGate(w.storageCalls, w.Concurrency), publishing: newGate(w.brokerCalls, concurrentPublishes),
		inflaters: newInflaters(), log: w.log, instruments: w.instruments,
	})}
	s.checkpoints.Store(new(checkpoints))
	defer s.table.runners.Wait()

	g, ctx := errgroup.WithContext(ctx)
	for _, job := range []func(context.Context) error{s.share, s.read, s.tick, s.keepStream, s.keepAssets, s.sweep, s.tidyScratch} {
		g.Go(func() error { return job(ctx) })
	}
	return g.Wait()
}

func (s *session) tick(ctx context.Context) error {
	return every(ctx, s.tickInterval(), func() error {
		s.table.tick(s.CheckpointInterval, *s.raw.Load())
		return nil
	})
}
