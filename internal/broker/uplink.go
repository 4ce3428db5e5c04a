package broker

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/semaphore"
)

// maxInFlight is how many bytes may await their acknowledgement. A larger message goes alone.
const maxInFlight = 2 << 20

var (
	errReconnecting = errors.New("the connection to the broker is lost")
	errUnanswered   = errors.New("the broker does not answer")
)

// Uplink gets an extractor's messages into a stream at the pace of the connection, however
// slow that is. It is safe for concurrent use, and its callers take turns.
type Uplink struct {
	js      jetstream.JetStream
	room    *semaphore.Weighted
	watcher *watcher
	batches batcher
}

// NewUplink returns the Uplink for js's connection.
func NewUplink(js jetstream.JetStream) *Uplink {
	w, ok := js.Conn().Opts.CustomDialer.(*watcher)
	if !ok {
		w = &watcher{} // Whoever opened the connection decides when it is lost.
	}
	u := &Uplink{js: js, room: semaphore.NewWeighted(maxInFlight), watcher: w}
	u.batches.init(js.Conn(), u.request)
	u.batches.enabled.Store(true) // An extractor may not look at the stream, which will say if it takes none.
	return u
}

// Publish tries once, and returns the sequence under which a stream stored msg. It does not
// give up while msg may still be on its way, since a second copy would only queue behind it.
func (u *Uplink) Publish(ctx context.Context, msg *nats.Msg) (uint64, error) {
	size := int64(min(msg.Size(), maxInFlight))
	if err := u.room.Acquire(ctx, size); err != nil {
		return 0, err
	}
	defer u.room.Release(size)
	if u.js.Conn().IsReconnecting() { // Each try would leave a copy in a buffer.
		return 0, errReconnecting
	}
	if u.reachesSoleServer() {
		return u.batches.publish(ctx, msg)
	}
	return u.request(ctx, msg)
}

// reachesSoleServer reports whether the stream is on the connection's own server, and has no replicas.
func (u *Uplink) reachesSoleServer() bool {
	nc := u.js.Conn()
	hasJetStream, _ := nc.ConnectedServerJetStream()
	return hasJetStream && nc.ConnectedClusterName() == "" && nc.ConnectedDomain() == u.js.Options().Domain
}

func (u *Uplink) request(ctx context.Context, msg *nats.Msg) (uint64, error) {
	u.watcher.requests.Add(1)
	defer u.watcher.requests.Add(-1)

	// Without a deadline nats.go would set its own.
	try, giveUp := context.WithTimeout(ctx, time.Hour)
	defer giveUp()
	overdue := time.AfterFunc(TransferTimeout-RequestTimeout, func() {
		u.awaitSilence(try)
		giveUp()
	})
	defer overdue.Stop()
	ack, err := u.js.PublishMsg(try, msg, jetstream.WithRetryAttempts(0))
	switch {
	case err == nil:
		return ack.Sequence, nil
	case ctx.Err() == nil && try.Err() != nil:
		return 0, errUnanswered
	default:
		return 0, err
	}
}

// awaitSilence returns once the server has read all that was sent and has had time to answer,
// or the connection is lost.
func (u *Uplink) awaitSilence(ctx context.Context) {
	if nc := u.js.Conn(); nc.IsConnected() && nc.FlushWithContext(ctx) == nil {
		select {
		case <-time.After(RequestTimeout):
		case <-ctx.Done():
		}
	}
}
