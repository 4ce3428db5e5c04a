package sim

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/consumer"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/rawstate"
	"github.com/sinkworker/sinkworker/internal/sched"
)

// connection is a worker's consumer.Broker. It shows the checker every change.
type connection struct {
	link    *link
	server  *server
	checker *checker
}

// ask makes a call that has a result. A late request must not write to what the caller was
// given, so the result is copied out.
func ask[T any](ctx context.Context, l *link, name string, effect func() (T, error)) (T, error) {
	var result, none T
	err := l.call(ctx, name, func() (err error) {
		result, err = effect()
		return err
	})
	if err != nil {
		return none, err
	}
	return result, nil
}

func (c *connection) IsConnected() bool { return true }

func (c *connection) Ensure(ctx context.Context, _ broker.Assets) (broker.Raw, error) {
	return c.Raw(ctx)
}

func (c *connection) Raw(ctx context.Context) (broker.Raw, error) {
	return ask(ctx, c.link, "", func() (broker.Raw, error) { return c.server.raw.state(c.server.now()), nil })
}

func (c *connection) Message(ctx context.Context, sequence uint64) (events.Message, error) {
	return ask(ctx, c.link, "", func() (events.Message, error) { return c.server.raw.message(sequence) })
}

func (c *connection) Trim(ctx context.Context, last uint64) error {
	return c.link.call(ctx, fmt.Sprint("trim up to ", last), func() error {
		for _, msg := range c.server.raw.messages {
			if msg.Sequence <= last {
				c.checker.lettingGo(msg)
			}
		}
		c.server.raw.trim(last)
		return nil
	})
}

func (c *connection) Shard(ctx context.Context, shard int) (rawstate.Shard, error) {
	return ask(ctx, c.link, "", func() (rawstate.Shard, error) { return c.server.state.listing.Shards[shard], nil })
}

func (c *connection) SwapShard(ctx context.Context, shard int, state rawstate.Shard) (uint64, error) {
	return ask(ctx, c.link, "", func() (uint64, error) {
		before := c.server.state.listing.Shards[shard].Checkpoint
		revision, err := c.server.state.swap(shard, state, c.server.now())
		if err != nil || state.Checkpoint == before {
			return revision, err
		}
		c.link.journal.note(c.link.who, "commit shard %d at %d", shard, state.Checkpoint)
		for _, msg := range c.server.raw.after(before) {
			if msg.Shard == shard && msg.Sequence <= state.Checkpoint {
				c.checker.lettingGo(msg)
			}
		}
		return revision, nil
	})
}

func (c *connection) State(ctx context.Context) (rawstate.Listing, error) {
	return ask(ctx, c.link, "", func() (rawstate.Listing, error) { return c.server.state.list(), nil })
}

func (c *connection) PutWorker(ctx context.Context, state rawstate.Worker) (uint64, error) {
	return ask(ctx, c.link, "", func() (uint64, error) { return c.server.state.putWorker(state, c.server.now()), nil })
}

func (c *connection) ForgetWorker(ctx context.Context, state rawstate.Worker) error {
	return c.link.call(ctx, "", func() error {
		c.server.state.forgetWorker(state)
		return nil
	})
}

func (c *connection) Publish(ctx context.Context, event events.Event) error {
	return c.link.call(ctx, "publish "+event.Subject(), func() error {
		c.checker.published(event)
		return nil
	})
}

func (c *connection) PutDeadLetter(ctx context.Context, letter events.DeadLetter) error {
	return c.link.call(ctx, fmt.Sprint("dead letter ", letter.Sequence, " ", letter.Reason), func() error {
		c.checker.deadLettered(letter)
		return nil
	})
}

func (c *connection) OpenFeed(ctx context.Context, shards []int, after uint64) (consumer.Feed, error) {
	if err := c.link.call(ctx, fmt.Sprint("read shards ", shards, " after ", after), func() error { return nil }); err != nil {
		return nil, err
	}
	p := c.link.process
	f := &feed{connection: c, shards: shards, position: after, pulled: p.kernel.now, news: sched.NewSignal()}
	f.stopWatching = c.server.watch(func() {
		f.news.Send()
		p.wakeTasks()
	})
	return f, nil
}

// feed is a consumer.Feed. Like a real one it passes over trimmed messages without a sign.
type feed struct {
	connection *connection
	shards     []int
	position   uint64
	// pulled is when the broker last heard from it.
	pulled       time.Time
	news         sched.Signal
	stopWatching func()
}

// inactiveThreshold is how long the broker keeps a consumer that no one pulls from.
const inactiveThreshold = 10 * time.Second

type delivery struct {
	messages []events.Message
	searched uint64
}

func (f *feed) Read(ctx context.Context, batch []events.Message) ([]events.Message, error) {
	l := f.connection.link
	for f.connection.server.raw.last() <= f.position {
		if err := l.process.Wait(ctx, f.news); err != nil {
			return nil, err
		}
		f.pulled = l.process.kernel.now
	}
	d, err := ask(ctx, l, "", f.pull)
	if err != nil {
		return nil, err
	}
	f.position = d.searched
	return append(batch, d.messages...), nil
}

func (f *feed) pull() (delivery, error) {
	k := f.connection.server.kernel
	if k.now.Sub(f.pulled) > inactiveThreshold {
		return delivery{}, errors.New("consumer not found")
	}
	f.pulled = k.now
	raw, most := f.connection.server.raw, k.dice()(1, 8)
	d := delivery{searched: max(f.position, raw.last())}
	for _, msg := range raw.after(f.position) {
		if f.shards != nil && !slices.Contains(f.shards, msg.Shard) {
			continue
		}
		d.messages = append(d.messages, msg)
		if len(d.messages) == most {
			d.searched = msg.Sequence
			break
		}
	}
	return d, nil
}

func (f *feed) Position() uint64 { return f.position }
func (f *feed) Close()           { f.stopWatching() }
