package client

import (
	"context"
	"fmt"

	"github.com/nats-io/nats.go"
)

// maxFlights lets one batch be sent while the next is compressed, and a third is filled.
const maxFlights = 2

// flight is a batch of rows that the broker has yet to store. It is compressed and first tried
// beside the writer. Further tries are the writer's own, so one that is dropped leaves nothing running.
type flight struct {
	msg    *nats.Msg
	cancel context.CancelFunc
	// tried is closed when the first try is over or has been passed over, and stored is its outcome.
	tried  chan struct{}
	stored bool
}

// Flush sends the rows written so far. On nil the broker has stored them.
func (w *PartitionWriter) Flush(ctx context.Context) error {
	if w.closed || w.aborting {
		return ErrClosed
	}
	if err := w.launch(ctx); err != nil {
		return err
	}
	return w.landAllBut(ctx, 0)
}

// launch starts the batch on its way.
func (w *PartitionWriter) launch(ctx context.Context) error {
	if len(w.batch) == 0 {
		return nil
	}
	if err := w.landAllBut(ctx, maxFlights-1); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	f := &flight{msg: w.rowsMessage(w.batch), cancel: cancel, tried: make(chan struct{})}
	go w.client.fly(ctx, f, w.flights)
	w.flights, w.batch, w.sent = append(w.flights, f), nil, w.rows
	return nil
}

// fly sends f only once those ahead of it are stored. If it overtook one into a full stream, it
// would wait behind the gap, and in the end be rejected.
func (c *Client) fly(ctx context.Context, f *flight, ahead []*flight) {
	defer close(f.tried)
	defer f.cancel()
	c.compress(f.msg)
	for _, earlier := range ahead {
		if <-earlier.tried; !earlier.stored {
			return
		}
	}
	_, err := c.sendOnce(ctx, f.msg)
	f.stored = err == nil
}

// landAllBut returns nil once the broker has stored all flights but at most the last n.
func (w *PartitionWriter) landAllBut(ctx context.Context, n int) (err error) {
	for ; len(w.flights) > n; w.flights = w.flights[1:] {
		f := w.flights[0]
		select {
		case <-f.tried:
			if !f.stored {
				n = 0 // Those behind it have been passed over.
				err = w.client.send(ctx, f.msg)
			}
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
		if err != nil {
			return fmt.Errorf("sending rows of %s: %w", w.id, err)
		}
	}
	return nil
}

// giveUpFlights sees to it that no rows follow the next message.
func (w *PartitionWriter) giveUpFlights() {
	for _, f := range w.flights {
		f.cancel()
		<-f.tried
	}
}
