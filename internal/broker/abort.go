package broker

import (
	"context"
	"fmt"

	"github.com/nats-io/nats.go"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/partition"
)

// AbortAll sends an abort for every attempt at a partition, and returns its sequence.
func (b *Broker) AbortAll(ctx context.Context, id partition.ID) (uint64, error) {
	header := nats.Header{events.AttemptHeader: {fmt.Sprint(events.MaxNumber)}}
	return b.publish(ctx, transferTimeout, &nats.Msg{Subject: events.Subject(id, events.Abort), Header: header})
}
