package query

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/ledger"
	"github.com/sinkworker/sinkworker/internal/partition"
)

// listener hears of partitions between a wait's looks, which find whatever it does not.
type listener struct {
	// heard is nil without a broker.
	heard *nats.Subscription
}

func (s System) listenFor(sel partition.Selector) listener {
	if s.Broker == nil {
		return listener{}
	}
	nc := s.Broker.Conn()
	heard, err := nc.SubscribeSync(events.AnyType.Filter(sel))
	if err != nil {
		return listener{}
	}
	_ = nc.FlushTimeout(time.Second)
	return listener{heard}
}

func (l listener) close() { _ = l.heard.Unsubscribe() }

// listen passes on what events say until take has had enough, or some time has passed.
func (l listener) listen(ctx context.Context, d time.Duration, take func(ledger.Entry) (enough bool)) {
	ctx, cancel := context.WithTimeout(ctx, d)
	defer cancel()
	for {
		msg, err := l.heard.NextMsgWithContext(ctx) // A nil subscription fails.
		if errors.Is(err, nats.ErrSlowConsumer) {
			continue
		} else if err != nil {
			<-ctx.Done()
			return
		}
		event, _ := events.ParseEvent(msg.Data) // What is no event has no entry.
		if e, ok := ledger.EntryOf(event); ok && take(e) {
			return
		}
	}
}

// within returns ctx with a timeout, unless that is 0.
func within(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	if timeout == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, timeout)
}
