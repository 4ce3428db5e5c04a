package client

import (
	"context"

	"github.com/nats-io/nats.go"
)

// listener hears the few messages of one subject. A synchronous subscription would do, but takes
// half a megabyte, and there is one for each partition.
type listener struct {
	*nats.Subscription
	heard  chan *nats.Msg
	closed context.Context
}

func listen(nc *nats.Conn, subject string) (listener, error) {
	heard := make(chan *nats.Msg, 64)
	sub, err := nc.ChanSubscribe(subject, heard)
	if err != nil {
		return listener{}, err
	}
	closed, markClosed := context.WithCancel(context.Background())
	sub.SetClosedHandler(func(string) { markClosed() })
	if !sub.IsValid() {
		markClosed()
	}
	return listener{sub, heard, closed}, nil
}

func (l listener) next(ctx context.Context) (*nats.Msg, error) {
	select {
	case msg := <-l.heard:
		return msg, nil
	case <-l.closed.Done():
		return nil, nats.ErrConnectionClosed
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
