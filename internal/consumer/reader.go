package consumer

import (
	"context"
	"errors"

	"golang.org/x/sync/errgroup"

	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/events"
)

var errShardsChanged = errors.New("what there is to read has changed")

// read fills the table until ctx ends, starting afresh whenever its shards change.
func (s *session) read(ctx context.Context) error {
	for {
		g, ctx := errgroup.WithContext(ctx)
		g.Go(func() error {
			select {
			case <-s.table.changed:
				return errShardsChanged
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		})
		g.Go(func() error { return s.readShards(ctx) })
		if err := g.Wait(); !errors.Is(err, errShardsChanged) {
			return err
		}
	}
}

// readShards reads the shards that are owned now, through one feed after another.
func (s *session) readShards(ctx context.Context) error {
	for {
		var feed *broker.Feed
		err := s.brokerCalls.retry(ctx, func() (err error) {
			feed, err = s.openFeed(ctx)
			return err
		})
		if feed == nil {
			return err
		}
		err = s.pump(ctx, feed)
		feed.Close()
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		s.log.Info("reading on through a new consumer", "cause", err)
		if err := sleep(ctx, s.tickInterval()); err != nil {
			return err
		}
	}
}

// openFeed returns nil if there is nothing to read.
func (s *session) openFeed(ctx context.Context) (*broker.Feed, error) {
	r := s.table.follow()
	if len(r.shards) == 0 {
		return nil, nil
	}
	filter := r.shards
	if len(filter) == s.shards {
		filter = nil // The broker is faster without one.
	}
	feed, err := s.broker.OpenFeed(ctx, filter, r.position)
	if err != nil {
		return nil, err
	}
	// Only now is it certain which stream the consumer belongs to.
	if _, err := s.inspect(ctx, r.furthest); err != nil {
		feed.Close()
		return nil, err
	}
	return feed, nil
}

func (s *session) pump(ctx context.Context, feed *broker.Feed) error {
	buffer := make([]events.Message, 0, 512)
	for {
		batch, err := feed.Read(ctx, buffer)
		if err != nil {
			return err
		}
		for room := s.table.deliver(batch, feed.Position()); !room; room = s.table.deliver(nil, 0) {
			select {
			case <-s.table.room:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		clear(batch)
	}
}
