package daemon

import (
	"context"

	"github.com/sinkworker/sinkworker/internal/deadletter"
	"github.com/sinkworker/sinkworker/internal/loaders"
)

// chores returns the work that one worker does for all; see consumer.Parts. Gauges are no
// chore, so that an alert does not start over with each new owner.
func (d *Daemon) chores() []func(context.Context) {
	return []func(context.Context){
		d.recorder.Run,
		d.plans.Run,
		d.tending("the dead letters", deadletter.NewKeeper(deadletter.New(d.broker, d.sink.Store)).Tend),
		d.tending("the loaders", func(ctx context.Context) error { return loaders.Tend(ctx, d.broker) }),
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
