package broker

import (
	"context"
	"fmt"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/partition"
)

// This file is what a deletion asks of the broker.

// AbortAll sends an abort for every attempt at a partition, and returns its sequence.
func (b *Broker) AbortAll(ctx context.Context, id partition.ID) (uint64, error) {
	header := nats.Header{events.AttemptHeader: {fmt.Sprint(events.MaxNumber)}}
	return b.publish(ctx, TransferTimeout, &nats.Msg{Subject: events.Subject(id, events.Abort), Header: header})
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
