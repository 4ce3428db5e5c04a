package broker

import (
	"context"
	"errors"

	"github.com/nats-io/nats.go/jetstream"
)

// SetAsideStream keeps the advisories with which the broker reports that a loader has
// given up on an event. Those need no permission and no library, so any loader can make
// one. The clients write theirs themselves, since the broker sends each only once.
const SetAsideStream = "RAW_SET_ASIDE"

// AdvisorySubject returns the subject of a kind of advisory about a loader.
func AdvisorySubject(kind, loader string) string {
	return "$JS.EVENT.ADVISORY.CONSUMER." + kind + "." + EventsStream + "." + loader
}

// EnsureSetAside creates SetAsideStream if it is missing. It is no part of Ensure, because
// a broker that has no room for it can still take rows.
func (b *Broker) EnsureSetAside(ctx context.Context) error {
	if _, err := b.streamInfo(ctx, SetAsideStream); !errors.Is(err, jetstream.ErrStreamNotFound) {
		return err
	}
	events, err := b.streamInfo(ctx, EventsStream)
	if err != nil {
		return err
	}
	account, err := b.account(ctx, events.Config.Replicas)
	if err != nil {
		return err
	}
	size := min(64<<20, account.room/8, events.Config.MaxBytes/4)
	return b.create(ctx, asset{least: minSetAsideBytes, StreamConfig: jetstream.StreamConfig{
		Name: SetAsideStream, Description: "Events that loaders have given up on",
		Subjects:  []string{AdvisorySubject("MSG_TERMINATED", "*"), AdvisorySubject("MAX_DELIVERIES", "*")},
		Retention: jetstream.WorkQueuePolicy, Replicas: events.Config.Replicas, MaxBytes: size, Discard: jetstream.DiscardNew,
	}})
}
