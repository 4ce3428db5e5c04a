package daemon

import (
	"context"
	"time"

	"github.com/sinkworker/sinkworker/internal/deadletter"
	"github.com/sinkworker/sinkworker/internal/loaders"
	"github.com/sinkworker/sinkworker/internal/sched"
)

// chores returns the work that one worker does for all; see consumer.Parts. Gauges are no
// chore, so that an alert does not start over with each new owner.
func (d *Daemon) chores() []func(context.Context) {
	keeper := loaders.NewKeeper(loaders.NATS(d.broker), d.sink, d.recorder, sched.System{}, min(d.Config.CheckpointInterval.Get(), 30*time.Second)/2, d.Log)
	return []func(context.Context){
		func(ctx context.Context) {
			defer d.broker.OnEventsDeleted(d.recorder.Doubt)()
			d.recorder.Run(ctx)
		},
		d.plans.Run,
		d.tending("the dead letters", deadletter.NewKeeper(deadletter.New(d.broker, d.sink.Store)).Tend),
		func(ctx context.Context) { keeper.Serve(ctx, d.broker) },
	}
}

// tending returns the chore of calling tend at intervals.
func (d *Daemon) tending(what string, tend func(context.Context) error) func(context.Context) {
	return func(ctx context.Context) {
		_ = d.watch(ctx, func() error {
			if err := tend(ctx); err != nil && ctx.Err() == nil {
				d.Log.Warn("could not tend "+what, "error", err)
			}
			return nil // So watch has no error.
		})
	}
}
