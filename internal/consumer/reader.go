package consumer

import (
	"context"
	"errors"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/sched"
)

var errRestart = errors.New("what there is to read has changed")

// reader delivers the messages of the worker's shards to the engine.
type reader struct {
	env    *environment
	engine *engine
	stream stream
}

// run reads until ctx ends, and starts afresh whenever the engine asks.
func (r reader) run(ctx context.Context) error {
	for {
		g, ctx := sched.NewGroup(ctx, r.env.scheduler)
		g.Go(func() error {
			if err := r.env.scheduler.Wait(ctx, r.engine.restart); err != nil {
				return err
			}
			return errRestart
		})
		g.Go(func() error { return r.readShards(ctx) })
		if err := g.Wait(); !errors.Is(err, errRestart) {
			return err
		}
	}
}

// readShards reads the shards that are owned now, through one feed after another.
func (r reader) readShards(ctx context.Context) error {
	for {
		var feed Feed
		err := r.env.brokerCalls.Retry(ctx, func() (err error) {
			feed, err = r.openFeed(ctx)
			return err
		})
		if feed == nil {
			return err
		}
		err = r.deliver(ctx, feed)
		feed.Close()
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		r.env.log.Info("reading on through a new consumer", "cause", err)
		if err := sched.Sleep(ctx, r.env.scheduler, r.env.config.tickInterval()); err != nil {
			return err
		}
	}
}

// openFeed returns nil if there is nothing to read.
func (r reader) openFeed(ctx context.Context) (Feed, error) {
	reading := r.engine.restartReading()
	if len(reading.Shards) == 0 {
		return nil, nil
	}
	filter := reading.Shards
	if len(filter) == r.stream.shards {
		filter = nil // The broker is faster without one.
	}
	feed, err := r.env.broker.OpenFeed(ctx, filter, reading.Position)
	if err != nil {
		return nil, err
	}
	// Only now is it certain which stream the consumer belongs to.
	if _, err := r.stream.inspect(ctx, reading.Furthest); err != nil {
		feed.Close()
		return nil, err
	}
	return feed, nil
}

// deliver returns when the feed fails or ctx ends.
func (r reader) deliver(ctx context.Context, feed Feed) error {
	buffer := make([]events.Message, 0, 512)
	for {
		batch, err := feed.Read(ctx, buffer)
		if err != nil {
			return err
		}
		if err := r.engine.deliver(ctx, batch, feed.Position()); err != nil {
			return err
		}
		clear(batch)
	}
}
