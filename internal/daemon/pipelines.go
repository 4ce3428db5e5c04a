package daemon

import (
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/sinkworker/sinkworker/internal/ledger"
	"github.com/sinkworker/sinkworker/internal/plan"
)

// watchPipelines keeps the gauges of the pipelines until ctx ends. They go by the plans' outcomes, and read no keys.
func (d *Daemon) watchPipelines(ctx context.Context) error {
	g := gauges[plan.Pipeline]{daemon: d, pkg: "plan", label: func(p plan.Pipeline) attribute.KeyValue { return attribute.String("pipeline", p.Name) }}
	var unread gauges[error]
	if err := errors.Join(
		g.add("sinkworker.runs.open", "{run}", "Planned runs that are neither complete nor withdrawn.", func(p plan.Pipeline) float64 { return float64(len(p.Unmet)) }),
		g.add("sinkworker.runs.overdue", "{run}", "Open runs that are past their due time.", func(p plan.Pipeline) float64 { return float64(len(p.Overdue(time.Now()))) }),
		g.add("sinkworker.pipeline.late", "{finding}", "1 if a pipeline's next plan should have come, or 0.", func(p plan.Pipeline) float64 {
			if p.Late(time.Now()) {
				return 1
			}
			return 0
		}),
		d.gauge("plan", "sinkworker.plans.unreadable", "{plan}", "Plans that are damaged, or that the store refuses.", func(o metric.Float64Observer) {
			if causes := unread.latest.Load(); causes != nil {
				o.Observe(float64(len(*causes)))
			}
		}),
	); err != nil {
		return err
	}
	// A plan and its outcome each have an event, so while there is none the store is seldom asked.
	const quietFor = 5 * time.Minute
	var lastEvent, looked time.Time
	return d.watch(ctx, func() error {
		stream, err := d.broker.EventStream(ctx)
		if err != nil || stream.LastStored.Equal(lastEvent) && time.Since(looked) < quietFor {
			return nil //nolint:nilerr // The next look may succeed.
		}
		if plans, err := d.listPlans(ctx); err == nil {
			g.latest.Store(new(plan.Pipelines(plans.All())))
			unread.latest.Store(&plans.Unread)
			lastEvent, looked = stream.LastStored, time.Now()
		}
		return nil
	})
}

func (d *Daemon) listPlans(ctx context.Context) (plan.Listing, error) {
	if runs, err := d.sink.PlannedRuns(ctx); err != nil || len(runs) == 0 {
		return plan.Listing{}, err
	}
	view, err := ledger.Open(ctx, d.sink.Store)
	if err != nil {
		return plan.Listing{}, err
	}
	return plan.List(ctx, d.sink, view)
}
