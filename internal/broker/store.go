package broker

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/nats-io/nats.go"

	"github.com/sinkworker/sinkworker/internal/rawstate"
)

const storeKey = "store"

// PutStore records which store the workers write to.
func (b *Broker) PutStore(ctx context.Context, store rawstate.Store) error {
	value, err := json.Marshal(struct {
		versioned
		rawstate.Store
	}{versioned{stateVersion}, store})
	if err != nil {
		return err
	}
	_, err = b.publish(ctx, requestTimeout, &nats.Msg{Subject: b.putSubject(storeKey), Data: value})
	return err
}

// Store returns what PutStore recorded, which is zero if it has not.
func (b *Broker) Store(ctx context.Context) (rawstate.Store, error) {
	var store rawstate.Store
	stored, err := b.get(ctx, stateStream, getRequest{LastFor: stateSubject(storeKey)})
	if errors.Is(err, ErrNoMessage) {
		return store, nil
	} else if err != nil {
		return store, err
	}
	err = decodeState(storeKey, stored.Data, &store)
	return store, err
}
