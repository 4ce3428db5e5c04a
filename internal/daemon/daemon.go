// Package daemon puts a worker together with what runs beside it: its claim on the store, its
// gauges and its chores.
package daemon

import (
	"context"
	"errors"
	"log/slog"

	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"
	"golang.org/x/sync/errgroup"

	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/claim"
	"github.com/sinkworker/sinkworker/internal/config"
	"github.com/sinkworker/sinkworker/internal/consumer"
	"github.com/sinkworker/sinkworker/internal/deadletter"
	"github.com/sinkworker/sinkworker/internal/ledger"
	"github.com/sinkworker/sinkworker/internal/plan"
	"github.com/sinkworker/sinkworker/internal/retry"
	"github.com/sinkworker/sinkworker/internal/sched"
	"github.com/sinkworker/sinkworker/internal/sink"
	"github.com/sinkworker/sinkworker/internal/sink/backend"
	"github.com/sinkworker/sinkworker/internal/upgrade"
)

// Setup is a daemon's settings, and where it reports.
type Setup struct {
	Config  config.Config
	Version string
	Log     *slog.Logger
	Traces  trace.TracerProvider
	Meters  metric.MeterProvider
}

// Daemon is a worker that is ready to run. It leaves the rest of its process alone, so several
// can share one.
type Daemon struct {
	Setup
	broker *broker.Broker
	shards int
	// sink is the worker's. A prepared sink takes a damaged ID for another volume's and could
	// not mend it, so the claim has the same store unprepared.
	sink, unprepared *sink.Site
	claim            *claim.Claim
	worker           *consumer.Worker
	recorder         *ledger.Recorder
	plans            *plan.Keeper
}

// Open prepares the broker and the store for a worker. The caller closes the daemon.
func Open(ctx context.Context, setup Setup, b *broker.Broker) (*Daemon, error) {
	d := &Daemon{Setup: setup, broker: b}
	if err := d.prepare(ctx); err != nil {
		d.Close()
		return nil, err
	}
	return d, nil
}

func (d *Daemon) prepare(ctx context.Context) (err error) {
	store := d.Config.Sink()
	store.Log = d.Log
	if d.sink, err = backend.Open(ctx, store); err != nil {
		return err
	}
	if d.unprepared, err = backend.Open(ctx, store); err != nil {
		return err
	}
	raw, err := EnsureAssets(ctx, d.broker, d.Config.Assets(), d.upgradeStreams, d.Log)
	if err != nil {
		return err
	}
	d.claim, err = claim.Take(ctx, d.broker, d.unprepared, claim.Request{Replace: d.Config.ReplaceStore, Prepare: d.sink.Prepare, Log: d.Log})
	if err != nil {
		return err
	}
	d.shards = raw.Shards
	return d.wire()
}

// upgradeStreams ends the earlier release's workers, so it first sees that this one may follow them.
func (d *Daemon) upgradeStreams(ctx context.Context) error {
	if err := upgrade.RecordStore(ctx, d.broker); err != nil {
		return err
	}
	other, ok := errors.AsType[*claim.OtherStoreError](claim.Check(ctx, d.broker, d.unprepared))
	if ok && !other.AllowedBy(d.Config.ReplaceStore) {
		return retry.Final(other)
	}
	changes, err := upgrade.Streams(ctx, d.broker, d.Config.Assets())
	for _, change := range changes {
		d.Log.Info(change)
	}
	return err
}

func (d *Daemon) wire() (err error) {
	cfg := d.Config
	d.recorder = ledger.NewRecorder(d.sink, d.broker, sched.System{}, cfg.CheckpointInterval.Get(), d.Log)
	d.plans = &plan.Keeper{Sink: d.sink, Recorder: d.recorder, Scheduler: sched.System{}, Interval: cfg.CheckpointInterval.Get(), Log: d.Log}
	d.worker, err = consumer.New(consumer.Config{
		Assets: cfg.Assets(), Concurrency: int(cfg.Concurrency),
		CheckpointInterval: cfg.CheckpointInterval.Get(), GapTimeout: cfg.GapTimeout.Get(), LeaseTimeout: cfg.LeaseTimeout.Get(),
		Bounds: consumer.DefaultBounds(cfg.Runners()),
	}, consumer.Parts{
		Broker: consumer.NATS(d.broker), DeadLetters: deadletter.New(d.broker, d.sink.Store), Plans: d.plans, Sink: d.sink, StoreID: d.claim.StoreID(),
		Scheduler: sched.System{}, Log: d.Log, Traces: d.Traces, Meters: d.Meters, Chores: d.chores(),
	})
	if err != nil {
		return err
	}
	d.plans.Events = d.worker
	return errors.Join(
		d.gauge("ledger", "sinkworker.ledger.stalled", "s", "How long this worker has failed to add to the ledger, or 0.",
			func(o metric.Float64Observer) { o.Observe(d.recorder.Stalled().Seconds()) }),
		d.gauge("ledger", "sinkworker.ledger.damaged", "{finding}", "1 once this worker has found a damaged file of the ledger, or 0.",
			func(o metric.Float64Observer) {
				var found float64
				if d.recorder.FoundDamage() {
					found = 1
				}
				o.Observe(found)
			}),
	)
}

// Run works until ctx ends, and then returns nil.
func (d *Daemon) Run(ctx context.Context) error {
	// An upgrade can take long, so it is left until the process answers its health checks.
	if err := upgrade.Finish(ctx, d.broker, d.sink.RawSink, d.Log); ctx.Err() != nil {
		return nil
	} else if err != nil {
		return err
	}
	d.Log.Info("starting", "version", d.Version, "broker", broker.Redact(d.broker.Conn().ConnectedUrl()), "store", d.sink.URI(), "shards", d.shards)
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error { return d.work(ctx) })
	g.Go(func() error { return d.claim.Keep(ctx, d.Config.LeaseTimeout.Get()) })
	g.Go(func() error { return d.watchStreams(ctx) })
	g.Go(func() error { return d.watchLoaders(ctx) })
	g.Go(func() error { return d.watchPipelines(ctx) })
	return g.Wait()
}

func (d *Daemon) work(ctx context.Context) error {
	err := d.worker.Run(ctx)
	if err == nil {
		d.recorder.Flush(ctx)
	}
	return err
}

// Close removes the worker's scratch folder.
func (d *Daemon) Close() {
	for _, s := range []*sink.Site{d.unprepared, d.sink} {
		if s == nil {
			continue
		}
		if err := s.Close(); err != nil {
			d.Log.Warn("could not remove the scratch folder", "error", err)
		}
	}
}
