package consumer

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/sinkworker/sinkworker/internal/consumer/dispatch"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/retry"
	"github.com/sinkworker/sinkworker/internal/sched"
)

var errRestart = errors.New("what there is to read has changed")

// reader delivers the messages of the worker's shards to the engine.
type reader struct {
	env      *environment
	engine   *engine
	evidence *evidence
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
		if ctx.Err() != nil || retry.IsFinal(err) {
			return cmp.Or(context.Cause(ctx), err)
		}
		r.env.log.Info("reading on through a new consumer", "cause", err)
		if err := sched.Sleep(ctx, r.env.scheduler, r.env.config.tickInterval()); err != nil {
			return err
		}
	}
}

// openFeed returns nil if there is nothing to read.
func (r reader) openFeed(ctx context.Context) (Feed, error) {
	reading, unlisted := r.engine.restartReading()
	if len(reading.Shards) == 0 {
		return nil, nil
	}
	filter := reading.Shards
	if len(filter) == r.evidence.stream.shards {
		filter = nil // The broker is faster without one.
	}
	feed, err := r.env.broker.OpenFeed(ctx, filter, reading.Position)
	if err != nil {
		return nil, err
	}
	// Only now is it certain which history the consumer reads.
	if err := r.prepare(ctx, feed, reading, unlisted); err != nil {
		feed.Close()
		return nil, err
	}
	return feed, nil
}

// prepare checks that a feed continues the history that was read so far, and finds the
// partitions that earlier owners of its shards have parked.
func (r reader) prepare(ctx context.Context, feed Feed, reading dispatch.Reading, unlisted []*ownedShard) error {
	if err := r.evidence.verify(ctx, reading.Committed); err != nil {
		return err
	}
	if _, err := r.witness(ctx, feed); err != nil || len(unlisted) == 0 {
		return err
	}
	var byShard map[int][]string
	err := r.env.storageCalls.Retry(ctx, func() (err error) {
		byShard, err = listParked(ctx, r.evidence.stream)
		return err
	})
	if err != nil {
		return err
	}
	for _, sh := range unlisted {
		r.engine.inherit(sh, byShard[sh.number])
	}
	return nil
}

// witness takes the stream's last message as a mark of the feed's history, and returns its
// sequence. An empty stream needs none: whoever trimmed it had one.
func (r reader) witness(ctx context.Context, feed Feed) (uint64, error) {
	raw, err := r.evidence.stream.inspect(ctx)
	if err != nil {
		return 0, err
	}
	if err := feed.Exists(ctx); err != nil {
		return 0, err
	}
	if raw.First <= raw.Last {
		r.evidence.witness(events.Mark{Sequence: raw.Last, Time: raw.LastTime})
	}
	return raw.Last, nil
}

// deliver returns when the feed fails or ctx ends.
func (r reader) deliver(ctx context.Context, feed Feed) error {
	buffer := make([]events.Message, 0, 512)
	for {
		batch, err := feed.Read(ctx, buffer)
		r.env.rest.stir()
		if err != nil {
			return err
		}
		if len(batch) > 0 {
			r.evidence.witness(batch[len(batch)-1].Mark())
		}
		// A deletion sends each shard an abort, which stands for all of its partitions there. So the
		// sink must hear of it before it opens a partition for any later message.
		if slices.ContainsFunc(batch, mayTellOfDeletion) {
			r.env.sink.NoteDeletion()
		}
		position := feed.Position()
		if witnessed, _ := r.evidence.marks(); position > witnessed.Sequence {
			// A heartbeat has moved the position, and has no timestamp, so ask the broker for one.
			var last uint64
			err := retry.Policy{Tries: 5, Scheduler: r.env.scheduler}.Do(ctx, func() (err error) {
				last, err = r.witness(ctx, feed)
				return err
			})
			if err != nil {
				return err
			}
			position = min(position, last)
		}
		if err := r.engine.deliver(ctx, batch, position); err != nil {
			return err
		}
		clear(batch)
	}
}

func mayTellOfDeletion(msg events.Message) bool {
	return msg.Kind == events.Abort && msg.Parsed.Attempt == events.MaxNumber
}
