package broker

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/partition"
)

// This file is what an operator sends to RAW.

// abortFilter matches the subject under which RAW holds a partition's aborts.
func abortFilter(id partition.ID) string {
	return shardPrefix + "*." + events.Subject(id, events.Abort)
}

// LastAbort returns the sequence of the partition's latest abort that RAW holds, or 0.
func (b *Broker) LastAbort(ctx context.Context, id partition.ID) (uint64, error) {
	stored, err := b.getRaw(ctx, getRequest{LastFor: abortFilter(id)})
	if errors.Is(err, ErrNoMessage) {
		return 0, nil
	}
	return stored.Sequence, err
}

// Replay sends a dead letter to RAW again, and returns its new sequence. After an
// error it may or may not be stored, and RAW drops a repeat within its duplicate
// window. It is ErrBusy if LastAbort would no longer return lastAbort. A letter that is
// too large for more headers has neither protection.
func (b *Broker) Replay(ctx context.Context, letter events.DeadLetter, lastAbort uint64) (uint64, error) {
	const headerRoom = 192 // Besides a copy of the subject.
	msg := &nats.Msg{Subject: letter.Subject, Header: letter.ReplayHeader(), Data: letter.Body}
	var opts []jetstream.PublishOpt
	if int64(msg.Size()+headerRoom) <= b.nc.MaxPayload() {
		opts = append(opts, jetstream.WithMsgID(fmt.Sprintf("replay-%d", letter.Sequence)))
		if id, _, invalid := events.ParseSubject(letter.Subject); invalid == nil {
			opts = append(opts, jetstream.WithExpectLastSequenceForSubject(lastAbort, abortFilter(id)))
		}
	}
	sequence, err := b.publish(ctx, TransferTimeout, msg, opts...)
	if isWrongLastSequence(err) {
		return 0, ErrBusy
	}
	return sequence, err
}

// QuietPoint is a moment at which all of a partition's messages had taken durable effect.
type QuietPoint struct {
	id partition.ID
	// last is the partition's last message that RAW still held, or 0.
	last uint64
}

// ErrBusy means that RAW holds messages of a partition whose effect is not yet
// durable, or that its messages there have changed since a QuietPoint.
var ErrBusy = errors.New("the partition has messages waiting in " + RawStream)

// partitionFilter matches the subjects under which RAW holds a partition's messages.
func partitionFilter(id partition.ID) string { return shardPrefix + "*." + events.Subject(id, "*") }

// FindQuietPoint returns ErrBusy unless the partition is quiet now.
func (b *Broker) FindQuietPoint(ctx context.Context, id partition.ID) (QuietPoint, error) {
	stored, err := b.LastMessage(ctx, id)
	if errors.Is(err, ErrNoMessage) {
		return QuietPoint{id, 0}, nil
	} else if err != nil {
		return QuietPoint{}, err
	}
	shard, err := b.Shard(ctx, stored.Shard)
	if err == nil && stored.Sequence > shard.Checkpoint {
		err = ErrBusy
	}
	return QuietPoint{id, stored.Sequence}, err
}

// AbortIfQuiet sends an abort for an attempt. RAW takes it only if the partition's
// last message there is still the quiet point's; otherwise it is ErrBusy.
func (b *Broker) AbortIfQuiet(ctx context.Context, quiet QuietPoint, attempt int64) error {
	msg := &nats.Msg{
		Subject: events.Subject(quiet.id, events.Abort),
		Header:  nats.Header{events.AttemptHeader: {strconv.FormatInt(attempt, 10)}, events.DiscardHeader: {"true"}},
	}
	return b.publishIfQuiet(ctx, quiet, msg)
}

func (b *Broker) publishIfQuiet(ctx context.Context, quiet QuietPoint, msg *nats.Msg) error {
	_, err := b.publish(ctx, TransferTimeout, msg, jetstream.WithExpectLastSequenceForSubject(quiet.last, partitionFilter(quiet.id)))
	if isWrongLastSequence(err) {
		return ErrBusy
	}
	return err
}
