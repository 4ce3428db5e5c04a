package broker

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sinkworker/sinkworker/internal/lease"
	"github.com/sinkworker/sinkworker/internal/retry"
)

const storeKey = "store"

// StoreRecord says which store the workers write to. Unlike their heartbeats, it stays when
// they are gone.
type StoreRecord struct {
	// Revision is 0 if the key was never written.
	Revision uint64 `json:"-"`
	ID       string `json:"id"`
	URI      string `json:"uri"`
	// Fingerprint tells the store from a copy of it, which has the same ID.
	Fingerprint string `json:"fingerprint"`
	// Since is how far RAW had been handled when the store took the place of another. The store
	// need not have the effects of the messages up to there.
	Since uint64 `json:"since,omitempty"`
	// Outdated means that an earlier release wrote it, whose commands can therefore still act.
	Outdated bool `json:"-"`
}

// SwapStore records which store the workers write to, if the record's revision is still
// store.Revision, and returns the new one.
func (b *Broker) SwapStore(ctx context.Context, store StoreRecord) (uint64, error) {
	return WriteKey(ctx, b, storeKey, store, jetstream.WithExpectLastSequencePerSubject(store.Revision))
}

// Store returns what SwapStore recorded, which has no ID if it has not.
func (b *Broker) Store(ctx context.Context) (store StoreRecord, err error) {
	stamp, err := ReadKey(ctx, b, storeKey, &store)
	store.Revision, store.Outdated = stamp.Revision, stamp.Outdated
	return store, err
}

// Work is what the broker knows of the workers' store, and of what they have put there.
type Work struct {
	Store StoreRecord
	State lease.Listing
	// Handled is the highest sequence of RAW that no worker would read again, or 0.
	Handled uint64
	// ByTrim means that no shard has a checkpoint, so Handled takes what RAW lacks for trimmed.
	ByTrim bool
	// Outdated is an error while a worker of an earlier release could still act.
	Outdated error
}

// Work does without the streams that are missing. A user who may not read them gets
// ErrMayNotInspect at once.
func (b *Broker) Work(ctx context.Context) (work Work, err error) {
	if forbidden, err := b.forbids(ctx, inspectProbe); err != nil {
		return Work{}, err
	} else if forbidden {
		return Work{}, ErrMayNotInspect
	}
	work.Store, err = b.Store(ctx)
	if err == nil {
		work.State, err = b.State(ctx)
	}
	if err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) {
		return Work{}, err
	}
	raw, err := b.streamInfo(ctx, RawStream)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return work, nil
	} else if err != nil {
		return Work{}, err
	}
	work.Outdated = asset{StreamConfig: raw.Config}.checkCurrent(raw.Config)
	var handled uint64
	for _, shard := range work.State.Shards {
		handled = max(handled, shard.Checkpoint)
		if shard.Outdated && shard.Owner != "" && work.Outdated == nil {
			work.Outdated = fmt.Errorf("%w: a worker of an earlier release still has a shard; start one of this release, which takes over", ErrUnusable)
		}
	}
	if handled == 0 && raw.State.FirstSeq > 0 {
		handled, work.ByTrim = raw.State.FirstSeq-1, true
	}
	if handled >= raw.Config.FirstSeq {
		work.Handled = handled
	}
	return work, nil
}

// inspectProbe asks about a stream that does not exist.
const inspectProbe = "STREAM.INFO.sinkworker-probe"

// ErrMayNotInspect is what a loader or an extractor gets for a look at the workers' state.
var ErrMayNotInspect = retry.Final(fmt.Errorf("%w: this user may not read %s; use a worker's credentials, or to look an operator's", nats.ErrPermissionViolation, StateBucket))

// PublicStore is Store by a request that names the key in its subject, so that a user can be
// allowed this key alone. Any replica may answer.
func (b *Broker) PublicStore(ctx context.Context) (store StoreRecord, err error) {
	request := "DIRECT.GET." + stateStream + "." + stateSubject(storeKey)
	if forbidden, err := b.forbids(ctx, request); err != nil {
		return store, err
	} else if forbidden {
		return store, ErrMayNotInspect
	}
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	reply, err := b.nc.RequestWithContext(ctx, b.apiSubject(request), nil)
	if err != nil {
		return store, err
	}
	switch status := reply.Header.Get(statusHeader); status {
	case "404":
		return store, nil
	case "":
		if store.Revision, err = strconv.ParseUint(reply.Header.Get(jetstream.SequenceHeader), 10, 64); err == nil {
			_, err = decodeState(storeKey, reply.Data, &store)
		}
		return store, err
	default:
		return store, fmt.Errorf("reading %s: %s %s", StateBucket, status, reply.Header.Get(descriptionHeader))
	}
}
