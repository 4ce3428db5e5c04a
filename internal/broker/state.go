package broker

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sinkworker/sinkworker/internal/lease"
)

// maxListed is the most keys that the broker lists in one request.
const maxListed = 1024

const (
	shardKeyPrefix  = "shard."
	workerKeyPrefix = "worker."
)

// SwapShard writes a shard's state if its revision is still state.Revision, and
// returns the new one. After an error the write may or may not have happened.
func (b *Broker) SwapShard(ctx context.Context, shard int, state lease.Shard) (uint64, error) {
	return WriteKey(ctx, b, shardKeyPrefix+strconv.Itoa(shard), state, jetstream.WithExpectLastSequencePerSubject(state.Revision))
}

// Shard returns a shard's state as the bucket's leader has it.
func (b *Broker) Shard(ctx context.Context, shard int) (state lease.Shard, err error) {
	state.Stamp, err = ReadKey(ctx, b, shardKeyPrefix+strconv.Itoa(shard), &state)
	return state, err
}

// PutWorker writes a worker's heartbeat and returns its revision.
func (b *Broker) PutWorker(ctx context.Context, state lease.Worker) (uint64, error) {
	return WriteKey(ctx, b, workerKeyPrefix+state.ID, state)
}

// ForgetWorker removes a worker's heartbeat, unless it has been written since.
func (b *Broker) ForgetWorker(ctx context.Context, state lease.Worker) error {
	return b.purge(ctx, stateStream, jetstream.StreamPurgeRequest{
		Subject: stateSubject(workerKeyPrefix + state.ID), Sequence: state.Revision + 1,
	})
}

// State returns the whole bucket in one request. Any replica may answer, so it
// may be a little old, and may lack a key that was being written.
func (b *Broker) State(ctx context.Context) (lease.Listing, error) {
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	sub, err := b.nc.SubscribeSync(b.nc.NewInbox())
	if err != nil {
		return lease.Listing{}, err
	}
	defer sub.Unsubscribe() //nolint:errcheck // It fails only with the connection.
	request := fmt.Appendf(nil, `{"multi_last":[%q]}`, stateSubject(">"))
	if err := b.nc.PublishRequest(b.apiSubject("DIRECT.GET."+stateStream), sub.Subject, request); err != nil {
		return lease.Listing{}, err
	}
	state := lease.Listing{Shards: map[int]lease.Shard{}, Workers: map[string]lease.Worker{}}
	for {
		msg, err := sub.NextMsgWithContext(ctx)
		if err != nil {
			return lease.Listing{}, fmt.Errorf("listing %s: %w", StateBucket, err)
		}
		switch status := msg.Header.Get(statusHeader); status {
		case "":
			if err := addToListing(state, msg); err != nil {
				return lease.Listing{}, err
			}
		case "204", "404": // The end of the batch, or no more to be had.
			return state, nil
		case "413":
			// Workers in a restart loop leave more heartbeats than a listing can hold.
			// Those that are alive write theirs again at once.
			crowded := jetstream.StreamPurgeRequest{Subject: stateSubject(workerKeyPrefix + ">"), Keep: maxListed - MaxShards - 2} // Two are for the store and for expiry.
			return lease.Listing{}, errors.Join(fmt.Errorf("%s has over %d keys", StateBucket, maxListed), b.purge(ctx, stateStream, crowded))
		default:
			return lease.Listing{}, fmt.Errorf("listing %s: %s %s", StateBucket, status, msg.Header.Get(descriptionHeader))
		}
	}
}

// KeysWrittenAfter counts the keys whose revision is above the given one, which must not be
// the bucket's last. Any replica may answer.
func (b *Broker) KeysWrittenAfter(ctx context.Context, revision uint64) (int, error) {
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	request := fmt.Appendf(nil, `{"seq":%d,"next_by_subj":%q,"batch":1}`, revision+1, stateSubject(">"))
	first, err := b.nc.RequestWithContext(ctx, b.apiSubject("DIRECT.GET."+stateStream), request)
	if err != nil {
		return 0, err
	}
	others, err := strconv.Atoi(first.Header.Get("Nats-Num-Pending"))
	return 1 + others, err
}

func addToListing(s lease.Listing, msg *nats.Msg) error {
	var stamp lease.Stamp
	var err error
	if stamp.Revision, err = strconv.ParseUint(msg.Header.Get(jetstream.SequenceHeader), 10, 64); err != nil {
		return err
	}
	if stamp.Written, err = time.Parse(time.RFC3339Nano, msg.Header.Get(jetstream.TimeStampHeaer)); err != nil {
		return err
	}
	key := strings.TrimPrefix(msg.Header.Get(jetstream.SubjectHeader), stateSubject(""))
	if number, ok := strings.CutPrefix(key, shardKeyPrefix); ok {
		if shard, notNumber := strconv.Atoi(number); notNumber == nil {
			state := lease.Shard{Stamp: stamp}
			state.Outdated, err = decodeState(key, msg.Data, &state)
			s.Shards[shard] = state
		}
	} else if id, ok := strings.CutPrefix(key, workerKeyPrefix); ok && len(msg.Data) > 0 {
		state := lease.Worker{Stamp: stamp}
		state.Outdated, err = decodeState(key, msg.Data, &state)
		if state.Joined == 0 {
			state.Joined = stamp.Revision
		}
		s.Workers[id] = state
	}
	return err
}
