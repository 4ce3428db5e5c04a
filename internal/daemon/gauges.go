package daemon

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/loaders"
	"github.com/sinkworker/sinkworker/internal/sched"
)

// Every worker keeps these gauges, and leaves failures of the broker to its other calls to report.

// watchStreams keeps the gauges of the assets until ctx ends, and warns once of their
// risks. It fails if one gets settings that are refused.
func (d *Daemon) watchStreams(ctx context.Context) error {
	g := gauges[broker.Stream]{daemon: d, pkg: "broker", label: func(s broker.Stream) attribute.KeyValue { return attribute.String("asset", s.Name) }}
	if err := errors.Join(
		g.add("sinkworker.asset.used", "By", "Bytes that a JetStream asset holds.", func(s broker.Stream) float64 { return float64(s.Bytes) }),
		g.add("sinkworker.asset.limit", "By", "Size of a JetStream asset.", func(s broker.Stream) float64 { return float64(s.MaxBytes) }),
	); err != nil {
		return err
	}
	return d.watch(ctx, func() error {
		streams, err := d.broker.Streams(ctx)
		if err != nil {
			return nil //nolint:nilerr // The next look may succeed.
		}
		refusal := d.broker.CheckSetAside(ctx)
		for _, s := range streams {
			refusal = errors.Join(refusal, s.Refusal)
		}
		if g.latest.Swap(&streams) == nil {
			WarnOfStreams(streams, d.Log)
		}
		return refusal
	})
}

// watchLoaders keeps the gauges of the loaders until ctx ends.
func (d *Daemon) watchLoaders(ctx context.Context) error {
	g := gauges[loaders.Loader]{daemon: d, pkg: "loaders", label: func(l loaders.Loader) attribute.KeyValue { return attribute.String("loader", l.Name) }}
	if err := errors.Join(
		g.add("sinkworker.loader.pending", "{event}", "Events that a loader has yet to acknowledge.", func(l loaders.Loader) float64 { return float64(l.Pending) }),
		g.add("sinkworker.loader.pending.age", "s", "Age of a loader's oldest pending event.", func(l loaders.Loader) float64 { return float64(l.OldestAge) }),
		g.add("sinkworker.loader.set_aside", "{event}", "Events that a loader has given up on.", func(l loaders.Loader) float64 { return float64(l.SetAside) }),
		g.add("sinkworker.loader.missed", "{event}", "Events that a loader is owed, and that the stream has lost.", func(l loaders.Loader) float64 { return float64(l.Missed) }),
		g.add("sinkworker.loader.unchecked", "{finding}", "1 while no worker can say how many events a loader is owed.", func(l loaders.Loader) float64 {
			if l.Unchecked {
				return 1
			}
			return 0
		}),
	); err != nil {
		return err
	}
	return d.watch(ctx, func() error {
		if all, err := loaders.List(ctx, d.broker); err == nil {
			g.latest.Store(&all)
		}
		return nil
	})
}

// gauges measure each of the items that were seen last.
type gauges[Item any] struct {
	daemon *Daemon
	pkg    string
	label  func(Item) attribute.KeyValue
	latest atomic.Pointer[[]Item]
}

func (g *gauges[Item]) add(name, unit, description string, value func(Item) float64) error {
	return g.daemon.gauge(g.pkg, name, unit, description, func(o metric.Float64Observer) {
		if items := g.latest.Load(); items != nil {
			for _, item := range *items {
				o.Observe(value(item), metric.WithAttributes(g.label(item)))
			}
		}
	})
}

// gauge adds a gauge in the name of the package that it tells of.
func (d *Daemon) gauge(pkg, name, unit, description string, observe func(metric.Float64Observer)) error {
	_, err := d.Meters.Meter("github.com/sinkworker/sinkworker/internal/"+pkg).Float64ObservableGauge(name,
		metric.WithUnit(unit), metric.WithDescription(description),
		metric.WithFloat64Callback(func(_ context.Context, o metric.Float64Observer) error {
			observe(o)
			return nil
		}))
	return err
}

// watch calls look at intervals until it fails, or until ctx ends and then returns nil.
func (d *Daemon) watch(ctx context.Context, look func() error) error {
	interval := min(max(d.Config.CheckpointInterval.Get(), time.Second), 30*time.Second)
	err := sched.Every(ctx, sched.System{}, interval, look)
	if ctx.Err() != nil {
		return nil
	}
	return err
}
