// Package observe gives the fault run and the benchmark a view of a broker's streams
// and shards.
package observe

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sinkworker/sinkworker/loadtest/check"
	"github.com/sinkworker/sinkworker/loadtest/wire"
)

// Connect returns a connection that reconnects without end. While it is down,
// sending fails with [nats.ErrReconnectBufExceeded] and nothing is sent later.
// The caller closes its Conn.
func Connect(url string, opts ...nats.Option) (jetstream.JetStream, error) {
	conn, err := nats.Connect(url, append([]nats.Option{
		nats.MaxReconnects(-1),
		nats.ReconnectWait(50 * time.Millisecond),
		nats.ReconnectJitter(20*time.Millisecond, 0),
		nats.ReconnectBufSize(-1),
	}, opts...)...)
	if err != nil {
		return nil, err
	}
	js, err := jetstream.New(conn, jetstream.WithPublishAsyncTimeout(time.Minute))
	if err != nil {
		conn.Close()
	}
	return js, err
}

// requestTimeout is how long a request that a dying node swallowed holds us up.
const requestTimeout = 2 * time.Second

// OpenStream returns the stream, with its present state as CachedInfo.
func OpenStream(ctx context.Context, js jetstream.JetStream, name string) (jetstream.Stream, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	stream, err := js.Stream(ctx, name)
	if err != nil {
		return nil, fmt.Errorf("stream %s: %w", name, err)
	}
	// While there is no leader, a follower answers with what little it may know.
	if cluster := stream.CachedInfo().Cluster; cluster != nil && cluster.Leader == "" {
		return nil, fmt.Errorf("stream %s has no leader", name)
	}
	return stream, nil
}

// Feed passes a broker's events and dead letters to a checker. It asks for each
// message by sequence, so there is no consumer for a broker's death to lose.
type Feed struct {
	js jetstream.JetStream

	mu                        sync.Mutex
	checker                   *check.Checker
	lastEvent, lastDeadLetter uint64
}

// NewFeed returns a Feed that starts at the beginning of both streams.
func NewFeed(js jetstream.JetStream, checker *check.Checker) *Feed {
	return &Feed{js: js, checker: checker}
}

// CatchUp returns nil once the checker has all that the streams held when it was
// called. After an error, the next call goes on where this one stopped.
func (f *Feed) CatchUp(ctx context.Context) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	eventsErr := f.read(ctx, wire.EventStream, &f.lastEvent, func(msg *jetstream.RawStreamMsg) error {
		if strings.HasPrefix(msg.Subject, "run.") {
			return nil // It is about no partition.
		}
		event, err := wire.ParseEvent(msg.Subject, msg.Data)
		if err != nil {
			return err
		}
		return f.checker.Event(ctx, event)
	})
	return errors.Join(eventsErr, f.read(ctx, wire.DeadLetterStream, &f.lastDeadLetter, func(msg *jetstream.RawStreamMsg) error {
		letter, first, err := wire.ParseDeadLetter(msg.Data)
		if first {
			f.checker.DeadLetter(letter)
		}
		return err
	}))
}

// Rewind starts again at the beginning, for streams that have been replaced.
func (f *Feed) Rewind() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.lastEvent, f.lastDeadLetter = 0, 0
}

func (f *Feed) read(ctx context.Context, name string, last *uint64, handle func(*jetstream.RawStreamMsg) error) error {
	stream, err := OpenStream(ctx, f.js, name)
	if err != nil {
		return err
	}
	for state := stream.CachedInfo().State; state.Msgs > 0 && *last < state.LastSeq; {
		request, cancel := context.WithTimeout(ctx, requestTimeout)
		msg, err := stream.GetMsg(request, *last+1, jetstream.WithGetMsgSubject(">"))
		cancel()
		if err != nil {
			return fmt.Errorf("read %s after sequence %d: %w", name, *last, err)
		}
		if err := handle(msg); err != nil {
			return err
		}
		*last = msg.Sequence
	}
	return nil
}

// PendingEvents takes the events that a subscription has received so far.
func PendingEvents(sub *nats.Subscription) ([]wire.Event, error) {
	pending, _, err := sub.Pending()
	if err != nil {
		return nil, err
	}
	events := make([]wire.Event, pending)
	for i := range events {
		msg, err := sub.NextMsg(requestTimeout)
		if err != nil {
			return nil, err
		}
		if events[i], err = wire.ParseEvent(msg.Subject, msg.Data); err != nil {
			return nil, err
		}
	}
	return events, nil
}

// IsFull reports whether a stream has refused a message for lack of room.
func IsFull(err error) bool {
	const storeFailed = 10077
	refusal, ok := errors.AsType[*jetstream.APIError](err)
	return ok && refusal.ErrorCode == storeFailed && refusal.Description == "maximum bytes exceeded"
}
