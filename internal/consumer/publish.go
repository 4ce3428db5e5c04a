package consumer

import (
	"context"
	"errors"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/retry"
)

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
