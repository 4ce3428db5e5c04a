package broker

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/retry"
)

// The JetStream assets.
const (
	RawStream         = "RAW"
	EventsStream      = "RAW_EVENTS"
	DeadLettersStream = "RAW_DLQ"
	StateBucket       = "RAW_STATE"
	stateStream       = "KV_" + StateBucket
)

// MaxShards leaves room for as many workers again in one listing of the state.
const MaxShards = maxListed / 2

// ErrUnusable marks a broker or an asset that waiting will not make safe to use.
var ErrUnusable = retry.Final(errors.New("unusable broker"))

// Assets are the settings that apply when an asset is created.
type Assets struct {
	Replicas int
	MaxBytes int64
	Shards   int
}

// Ensure creates the assets that are missing and returns the state of RAW. It
// changes none that exist, but fails with ErrUnusable if one is unsafe. Any number
// of processes may call it at once.
func (b *Broker) Ensure(ctx context.Context, assets Assets) (Raw, error) {
	if err := checkVersion(b.nc.ConnectedServerVersion()); err != nil {
		return Raw{}, err
	}
	// RAW comes last: once it takes rows, there is somewhere to report on them.
	for _, cfg := range assets.streams(time.Now()) {
		if err := b.ensureStream(ctx, cfg); err != nil {
			return Raw{}, fmt.Errorf("stream %s: %w", cfg.Name, explain(err))
		}
	}
	return b.Raw(ctx)
}

func (b *Broker) ensureStream(ctx context.Context, cfg jetstream.StreamConfig) error {
	stream, err := b.js.Stream(ctx, cfg.Name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		ctx, cancel := context.WithTimeout(ctx, transferTimeout)
		defer cancel()
		if stream, err = b.js.CreateStream(ctx, cfg); errors.Is(err, jetstream.ErrStreamNameAlreadyInUse) {
			stream, err = b.js.Stream(ctx, cfg.Name)
		}
	}
	if err != nil {
		return err
	}
	switch got := stream.CachedInfo().Config; {
	case cfg.Name == EventsStream:
		b.events.enabled.Store(got.AllowAtomicPublish && got.Replicas <= 1)
	case cfg.Name == stateStream && (!got.AllowDirect || got.MaxAge != 0):
		return fmt.Errorf("%w: it must allow direct gets and have no age limit; change it back", ErrUnusable)
	}
	return nil
}

func (a Assets) streams(now time.Time) []jetstream.StreamConfig {
	const retention, duplicates = 14 * 24 * time.Hour, 2 * time.Minute
	// Counting from the time of creation keeps sequences and revisions rising
	// across a deleted stream and its successor, so an old one means nothing there.
	first := uint64(now.UnixMicro())
	return []jetstream.StreamConfig{{
		Name: stateStream, Description: "Workers, and each shard's owner and checkpoint",
		Subjects: []string{stateSubject(">")}, Replicas: a.Replicas, FirstSeq: first,
		MaxMsgsPerSubject: 1, Discard: jetstream.DiscardNew, AllowDirect: true, AllowRollup: true, DenyDelete: true,
	}, {
		Name: EventsStream, Description: "Verdicts on partitions, for loaders",
		Subjects: []string{string(events.TypeFinalized) + ".>", string(events.TypeRejected) + ".>"},
		Replicas: a.Replicas, MaxAge: retention, Duplicates: duplicates, AllowAtomicPublish: true,
	}, {
		Name: DeadLettersStream, Description: "Rejected messages, whole",
		Subjects: []string{deadLetterPrefix + ">"}, Replicas: a.Replicas, MaxAge: retention, MaxMsgsPerSubject: 1,
	}, {
		Name: RawStream, Description: "What extractors send, until it is durable elsewhere",
		Subjects: []string{rawSubjects}, SubjectTransform: new(shardTransform(a.Shards)),
		Metadata: map[string]string{shardsKey: strconv.Itoa(a.Shards)},
		Replicas: a.Replicas, FirstSeq: first, MaxBytes: a.MaxBytes, Discard: jetstream.DiscardNew, Duplicates: duplicates,
	}}
}

// explain adds the remedy to the errors that a setting causes.
func explain(err error) error {
	const (
		insufficientStorage = 10047
		subjectsOverlap     = 10065
		replicasUnsupported = 10074
	)
	if errors.Is(err, jetstream.ErrJetStreamNotEnabled) || errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount) {
		return fmt.Errorf("%w; enable JetStream on the server and for the account", err)
	}
	var api *jetstream.APIError
	if !errors.As(err, &api) {
		return err
	}
	switch api.ErrorCode {
	case insufficientStorage:
		return fmt.Errorf("%w: %s; lower NATS_MAX_BYTES or raise the server's max_file_store", ErrUnusable, api.Description)
	case subjectsOverlap:
		return fmt.Errorf("%w: %s; give sinkworker a NATS account of its own", ErrUnusable, api.Description)
	case replicasUnsupported:
		return fmt.Errorf("%w: %s; set NATS_REPLICAS=1", ErrUnusable, api.Description)
	default:
		return err
	}
}
