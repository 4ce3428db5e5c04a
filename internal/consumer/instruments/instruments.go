// Package instruments has a worker's tracer and metrics. docs/observability.md lists them.
// None is labelled with anything that extractors choose.
package instruments

import (
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/sinkworker/sinkworker/internal/events"
)

const scope = "github.com/sinkworker/sinkworker/internal/consumer"

// Instruments are one worker's.
type Instruments struct {
	Tracer trace.Tracer
	// StorageErrors and BrokerErrors count failed calls.
	StorageErrors, BrokerErrors metric.Int64Counter

	meter                                            metric.Meter
	rows, bytes, partitions, deadLetters, assertions metric.Int64Counter
	finalizeDuration                                 metric.Float64Histogram
}

var (
	outcomeFinalized = metric.WithAttributes(attribute.String("outcome", "finalized"))
	outcomeRepeated  = metric.WithAttributes(attribute.String("outcome", "repeated"))
	outcomeRejected  = metric.WithAttributes(attribute.String("outcome", "rejected"))
)

func because(reason events.Reason) metric.MeasurementOption {
	return metric.WithAttributes(attribute.String("reason", string(reason)))
}

// New creates the instruments.
func New(traces trace.TracerProvider, meters metric.MeterProvider) (*Instruments, error) {
	in := &Instruments{Tracer: traces.Tracer(scope), meter: meters.Meter(scope)}
	var errs error
	counter := func(name, unit, description string) metric.Int64Counter {
		c, err := in.meter.Int64Counter(name, metric.WithUnit(unit), metric.WithDescription(description))
		errs = errors.Join(errs, err)
		return c
	}
	in.rows = counter("sinkworker.rows", "{row}", "Rows in the partitions that this worker finalized.")
	in.bytes = counter("sinkworker.payload", "By", "Uncompressed bytes in the partitions that this worker finalized.")
	in.partitions = counter("sinkworker.partitions", "{event}", "Verdicts on partitions, by outcome and reason.")
	in.deadLetters = counter("sinkworker.dead_letters", "{message}", "Messages rejected, by reason.")
	in.StorageErrors = counter("sinkworker.storage.errors", "{error}", "Calls to storage that failed and were retried.")
	in.BrokerErrors = counter("sinkworker.broker.errors", "{error}", "Calls to the broker that failed and were retried.")
	in.assertions = counter("sinkworker.assertions.failed", "{assertion}", "States that the worker should never reach. Each made it read a shard again.")
	var err error
	in.finalizeDuration, err = in.meter.Float64Histogram("sinkworker.finalize.duration", metric.WithUnit("s"),
		metric.WithDescription("Time from the broker's receipt of an end to its finalized event."),
		metric.WithExplicitBucketBoundaries(.005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60, 300, 1800))
	if err = errors.Join(errs, err); err != nil {
		return nil, err
	}
	in.startAtZero()
	return in, nil
}

// startAtZero makes every series exist, since a rate cannot show a first increment.
func (in *Instruments) startAtZero() {
	ctx := context.Background()
	for _, c := range []metric.Int64Counter{in.rows, in.bytes, in.assertions, in.StorageErrors, in.BrokerErrors} {
		c.Add(ctx, 0)
	}
	in.partitions.Add(ctx, 0, outcomeFinalized)
	in.partitions.Add(ctx, 0, outcomeRepeated)
	for _, reason := range events.Reasons {
		in.partitions.Add(ctx, 0, outcomeRejected, because(reason))
		in.deadLetters.Add(ctx, 0, because(reason))
	}
}

// CountFinalized counts a partition that this worker finalized, so long after its end.
func (in *Instruments) CountFinalized(ctx context.Context, data *events.Finalized, took time.Duration) {
	in.partitions.Add(ctx, 1, outcomeFinalized)
	in.rows.Add(ctx, data.RecordCount)
	in.bytes.Add(ctx, data.PayloadBytes)
	in.finalizeDuration.Record(ctx, max(took, 0).Seconds())
}

// CountRepeated counts a finalized event that was published again.
func (in *Instruments) CountRepeated(ctx context.Context) {
	in.partitions.Add(ctx, 1, outcomeRepeated)
}

// CountRejected counts a rejected event.
func (in *Instruments) CountRejected(ctx context.Context, reason events.Reason) {
	in.partitions.Add(ctx, 1, outcomeRejected, because(reason))
}

// CountDeadLetter counts a rejected message.
func (in *Instruments) CountDeadLetter(ctx context.Context, reason events.Reason) {
	in.deadLetters.Add(ctx, 1, because(reason))
}

// CountFailedAssertion counts a state that the code should never reach.
func (in *Instruments) CountFailedAssertion(ctx context.Context) { in.assertions.Add(ctx, 1) }

// Gauges are a worker's state at one moment.
type Gauges struct {
	ShardsOwned, StreamShards int
	StreamUsage               float64
	Backlog                   uint64
	BacklogAge                time.Duration
	Open, Parked, Unfinished  int
	UnfinishedAge             time.Duration
}

// Observe has read called whenever the gauges are collected, until the result is unregistered.
func (in *Instruments) Observe(read func() Gauges) (metric.Registration, error) {
	var all []metric.Observable
	var errs error
	gauge := func(name, unit, description string) metric.Float64ObservableGauge {
		g, err := in.meter.Float64ObservableGauge(name, metric.WithUnit(unit), metric.WithDescription(description))
		all, errs = append(all, g), errors.Join(errs, err)
		return g
	}
	var (
		shards        = gauge("sinkworker.shards.owned", "{shard}", "Shards that this worker owns.")
		streamShards  = gauge("sinkworker.stream.shards", "{shard}", "Shards that the stream has.")
		usage         = gauge("sinkworker.stream.usage", "1", "Share of the stream's capacity that is taken.")
		backlog       = gauge("sinkworker.backlog.messages", "{message}", "Messages that this worker has yet to handle or pass over.")
		backlogAge    = gauge("sinkworker.backlog.age", "s", "Age of the oldest message in the backlog.")
		open          = gauge("sinkworker.partitions.open", "{partition}", "Unfinished partitions in this worker's memory.")
		parked        = gauge("sinkworker.partitions.parked", "{partition}", "Parked partitions in this worker's shards.")
		unfinished    = gauge("sinkworker.partitions.unfinished", "{partition}", "Unfinished partitions in staging. One worker reports them all.")
		unfinishedAge = gauge("sinkworker.partitions.unfinished.age", "s", "Time since the oldest unfinished partition was first staged.")
	)
	if errs != nil {
		return nil, errs
	}
	return in.meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		g := read()
		o.ObserveFloat64(shards, float64(g.ShardsOwned))
		o.ObserveFloat64(backlog, float64(g.Backlog))
		o.ObserveFloat64(backlogAge, g.BacklogAge.Seconds())
		o.ObserveFloat64(open, float64(g.Open))
		o.ObserveFloat64(parked, float64(g.Parked))
		o.ObserveFloat64(unfinished, float64(g.Unfinished))
		o.ObserveFloat64(unfinishedAge, g.UnfinishedAge.Seconds())
		if g.StreamShards > 0 { // The stream has been seen.
			o.ObserveFloat64(streamShards, float64(g.StreamShards))
			o.ObserveFloat64(usage, g.StreamUsage)
		}
		return nil
	}, all...)
}
