package loaders

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sinkworker/sinkworker/internal/broker"
)

// checkSubject is where the keeper is asked how the loaders stand. Only it can say, and nothing that
// it had said earlier would still be a fact.
const checkSubject = "loaders.check"

// Check returns the standing of each loader, as of some moment during the call.
func Check(ctx context.Context, b *broker.Broker) (map[string]Standing, error) {
	return check(ctx, b, "", 3*time.Second)
}

// IsIdle is a loader's own Check. It can do nothing without the answer, so it outwaits a slow round.
func IsIdle(ctx context.Context, b *broker.Broker, loader string) (bool, error) {
	standings, err := check(ctx, b, loader, 20*time.Second)
	return standings[loader].Idle, err
}

func check(ctx context.Context, b *broker.Broker, loader string, patience time.Duration) (standings map[string]Standing, _ error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	reply, err := b.Conn().RequestWithContext(ctx, checkSubject, []byte(loader))
	if err != nil {
		return nil, fmt.Errorf("no worker says what the loaders are owed: %w", err)
	}
	err = json.Unmarshal(reply.Data, &standings)
	return standings, err
}

// Wake has the keeper look at the loaders now, and does not wait for that.
func Wake(b *broker.Broker) { _ = b.Conn().Publish(checkSubject, nil) } // Otherwise it looks later.

// Serve is Run, with answers to Check.
func (k *Keeper) Serve(ctx context.Context, b *broker.Broker) {
	sub, err := b.Conn().Subscribe(checkSubject, func(msg *nats.Msg) {
		k.Ask(string(msg.Data), func(standings map[string]Standing) {
			if answer, err := json.Marshal(standings); err == nil {
				_ = msg.Respond(answer) // Wake wants none, and Check can do without.
			}
		})
	})
	if err != nil {
		return // The connection is closed.
	}
	defer sub.Unsubscribe() //nolint:errcheck // It fails only with the connection.
	defer b.OnEventsDeleted(k.Doubt)()
	k.Run(ctx)
}
