package consumer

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

// instruments are a worker's tracer and counters. docs/observability.md lists them.
// None is labelled with anything that extractors choose.
type instruments struct {
	tracer trace.Tracer
	meter  metric.Meter

	rows, bytes, partitions, deadLetters metric.Int64Counter
	storageErrors, brokerErrors          metric.Int64Counter
	finalizeDuration                     metric.Float64Histogram
}

var (
	outcomeFinalized = metric.WithAttributes(attribute.String("outcome", "finalized"))
	outcomeRepeated  = metric.WithAttributes(attribute.String("outcome", "repeated"))
	outcomeRejected  = metric.WithAttributes(attribute.String("outcome", "rejected"))
)

func because(reason events.Reason) metric.MeasurementOption {
	return metric.WithAttributes(attribute.String("reason", string(reason)))
}

func newInstruments(t Telemetry) (*instruments, error) {
	in := &instruments{tracer: t.Traces.Tracer(scope), meter: t.Meters.Meter(scope)}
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
	in.storageErrors = counter("sinkworker.storage.errors", "{error}", "Calls to storage that failed and were retried.")
	in.brokerErrors = counter("sinkworker.broker.errors", "{error}", "Calls to the broker that failed and were retried.")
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
func (in *instruments) startAtZero() {
	ctx := context.Background()
	for _, c := range []metric.Int64Counter{in.rows, in.bytes, in.storageErrors, in.brokerErrors} {
		c.Add(ctx, 0)
	}
	in.partitions.Add(ctx, 0, outcomeFinalized)
	in.partitions.Add(ctx, 0, outcomeRepeated)
	for _, reason := range events.Reasons {
		in.partitions.Add(ctx, 0, outcomeRejected, because(reason))
		in.deadLetters.Add(ctx, 0, because(reason))
	}
}

func (in *instruments) countFinalized(ctx context.Context, data *events.Finalized, took time.Duration) {
	in.partitions.Add(ctx, 1, outcomeFinalized)
	in.rows.Add(ctx, data.RecordCount)
	in.bytes.Add(ctx, data.PayloadBytes)
	in.finalizeDuration.Record(ctx, max(took, 0).Seconds())
}

func (in *instruments) countRepeated(ctx context.Context) {
	in.partitions.Add(ctx, 1, outcomeRepeated)
}

func (in *instruments) countRejected(ctx context.Context, reason events.Reason) {
	in.partitions.Add(ctx, 1, outcomeRejected, because(reason))
}

func (in *instruments) countDeadLetter(ctx context.Context, reason events.Reason) {
	in.deadLetters.Add(ctx, 1, because(reason))
}

func (w *Worker) registerGauges() (metric.Registration, error) {
	var all []metric.Observable
	var errs error
	gauge := func(name, unit, description string) metric.Float64ObservableGauge {
		g, err := w.instruments.meter.Float64ObservableGauge(name, metric.WithUnit(unit), metric.WithDescription(description))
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
		unfinished    = gauge("sinkworker.partitions.unfinished", "{partition}", "Unfinished partitions in staging. One worker reports them all.")
		unfinishedAge = gauge("sinkworker.partitions.unfinished.age", "s", "Time since the oldest unfinished partition was first staged.")
	)
	if errs != nil {
		return nil, errs
	}
	return w.instruments.meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		b := w.backlog.latest()
		o.ObserveFloat64(shards, float64(b.shards))
		o.ObserveFloat64(backlog, float64(b.messages))
		o.ObserveFloat64(backlogAge, b.age.Seconds())
		o.ObserveFloat64(open, float64(b.open))
		if raw := w.raw.Load(); raw != nil {
			o.ObserveFloat64(streamShards, float64(raw.Shards))
			o.ObserveFloat64(usage, raw.Usage)
		}
		var count int
		var age time.Duration
		if swept := w.swept.Load(); swept != nil && swept.Unfinished > 0 {
			count, age = swept.Unfinished, max(time.Since(swept.Oldest), 0)
		}
		o.ObserveFloat64(unfinished, float64(count))
		o.ObserveFloat64(unfinishedAge, age.Seconds())
		return nil
	}, all...)
}
