package broker

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/partition"
)

// This file is what a deletion asks of the broker.

// AbortAll sends an abort for every attempt at a partition, and returns its sequence. That is 0 if
// RAW has no room for it.
func (b *Broker) AbortAll(ctx context.Context, id partition.ID) (uint64, error) {
	header := nats.Header{events.AttemptHeader: {fmt.Sprint(events.MaxNumber)}}
	sequence, err := b.publish(ctx, TransferTimeout, &nats.Msg{Subject: events.Subject(id, events.Abort), Header: header})
	if HasCode(err, codeStreamFull) {
		return 0, nil
	}
	return sequence, err
}

// Sending is Queued for the partitions of which RAW holds rows or an end.
func (b *Broker) Sending(ctx context.Context, sel partition.Selector) (ids []partition.ID, err error) {
	sel[partition.Run] = ""
	subjects, err := b.subjectsInRaw(ctx, events.Type(shardPrefix+"*.raw").Filter(sel))
	for _, subject := range subjects {
		if id, kind, invalid := events.ParseSubject(subject); invalid == nil && kind != events.Abort {
			ids = append(ids, id)
		}
	}
	return ids, err
}

// PurgePartition removes from RAW a deleted partition's messages before a sequence.
func (b *Broker) PurgePartition(ctx context.Context, id partition.ID, before uint64) error {
	return b.purge(ctx, RawStream, jetstream.StreamPurgeRequest{Subject: partitionFilter(id), Sequence: before})
}

// Misaddressed returns the subjects in RAW that are invalid, and that were meant for partitions of
// a selection, each with the sequence of its last message.
func (b *Broker) Misaddressed(ctx context.Context, sel partition.Selection) (map[string]uint64, error) {
	subjects, err := b.subjectsInRaw(ctx, shardPrefix+">")
	if err != nil {
		return nil, err
	}
	found := map[string]uint64{}
	for _, subject := range subjects {
		if id, _, invalid := events.ParseSubject(subject); invalid == nil || !sel.Matches(id.AsMeant()) {
			continue
		}
		if last, err := b.getRaw(ctx, getRequest{LastFor: shardPrefix + "*." + subject}); err == nil {
			found[subject] = last.Sequence
		} else if !errors.Is(err, ErrNoMessage) {
			return nil, err
		}
	}
	return found, nil
}

// PurgeSubject removes from RAW the messages of a subject that Misaddressed gave, up to a sequence.
func (b *Broker) PurgeSubject(ctx context.Context, subject string, last uint64) error {
	return b.purge(ctx, RawStream, jetstream.StreamPurgeRequest{Subject: shardPrefix + "*." + subject, Sequence: last + 1})
}

// PublishAll is Publish for many events, in any order. They share their syncs where a worker's do.
func (b *Broker) PublishAll(ctx context.Context, all []events.Event) error {
	info, err := b.streamInfo(ctx, EventsStream)
	if err != nil {
		return err
	}
	_ = b.adopt(info.Config) // Workers report what is wrong with the stream.
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(2 * maxBatch)
	for _, event := range all {
		group.Go(func() error { return b.Publish(ctx, event) })
	}
	return group.Wait()
}
