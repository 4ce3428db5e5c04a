package broker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sinkworker/sinkworker/internal/lease"
)

// This file reads and writes one key of RAW_STATE. Its value is a JSON object that begins with a version.

// stateVersion is the format of RAW_STATE's values. Earlier ones have the same fields, and are
// read as they are. A worker exits at a later one than its own.
const stateVersion = 3

func stateSubject(key string) string { return "$KV." + StateBucket + "." + key }

// WriteKey writes a struct that has at least one field, and returns the key's new revision.
func WriteKey[T any](ctx context.Context, b *Broker, key string, value T, opts ...jetstream.PublishOpt) (uint64, error) {
	object, err := json.Marshal(value)
	if err != nil {
		return 0, err
	}
	msg := &nats.Msg{Subject: stateSubject(key), Data: fmt.Appendf(nil, `{"version":%d,%s`, stateVersion, object[1:])}
	if b.domain != "" {
		msg.Subject = b.apiSubject(msg.Subject) // The broker stores it without that prefix.
	}
	return b.publish(ctx, RequestTimeout, msg, opts...)
}

// ReadKey reads a key as the bucket's leader has it. If there is none, it leaves value as it is.
func ReadKey[T any](ctx context.Context, b *Broker, key string, value *T) (lease.Stamp, error) {
	stored, err := b.get(ctx, stateStream, getRequest{LastFor: stateSubject(key)})
	if err != nil && !errors.Is(err, ErrNoMessage) {
		return lease.Stamp{}, err
	}
	outdated, err := decodeState(key, stored.Data, value)
	return lease.Stamp{Revision: stored.Sequence, Written: stored.Time, Outdated: outdated}, err
}

// decodeState leaves state as it is if the key has been deleted.
func decodeState[T any](key string, value []byte, state *T) (outdated bool, err error) {
	if len(value) == 0 {
		return false, nil
	}
	var format struct{ Version int }
	if err := json.Unmarshal(value, &format); err != nil || format.Version < 1 || format.Version > stateVersion {
		return false, fmt.Errorf("%w: key %s of %s is not in a format up to %d; upgrade this program, or delete the key if no release wrote it",
			ErrUnusable, key, StateBucket, stateVersion)
	}
	return format.Version < stateVersion, json.Unmarshal(value, state)
}
