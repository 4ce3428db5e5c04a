package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/retry"
	"github.com/sinkworker/sinkworker/internal/sched"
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
	// Replicas may be 0, for three on a cluster and one otherwise.
	Replicas int
	Shards   int
	// MaxBytes is the size of RAW.
	MaxBytes int64
	// EventsMaxBytes and DeadLettersMaxBytes are the sizes of RAW_EVENTS and RAW_DLQ.
	// Zero leaves a size to follow MaxBytes and what the broker has room for.
	EventsMaxBytes, DeadLettersMaxBytes int64
}

// asset is a stream as this release creates it.
type asset struct {
	jetstream.StreamConfig
	// least is the size to which MaxBytes may shrink if the broker lacks room.
	least int64
	// chosen means that the size is the operator's, so it may not grow either.
	chosen bool
}

// streams returns the assets in the order in which they claim the broker's disk. Those
// that can make do with what is left come last.
func (a Assets) streams(now time.Time) []asset {
	// No duplicate window is named: the server's default is two minutes, or its limit if less.
	const retention = 14 * 24 * time.Hour
	// Counting from the time of creation keeps sequences and revisions rising
	// across a deleted stream and its successor, so an old one means nothing there.
	first := uint64(now.UnixMicro())
	return []asset{{least: stateBytes, StreamConfig: jetstream.StreamConfig{
		Name: stateStream, Description: "Workers, and each shard's owner and checkpoint",
		Subjects: []string{stateSubject(">")}, Replicas: a.Replicas, FirstSeq: first, MaxBytes: stateBytes,
		MaxMsgsPerSubject: 1, Discard: jetstream.DiscardNew, AllowDirect: true, AllowRollup: true, DenyDelete: true,
	}}, {least: a.MaxBytes, chosen: true, StreamConfig: jetstream.StreamConfig{
		Name: RawStream, Description: "What extractors send, until it is durable elsewhere",
		Subjects: []string{rawSubjects}, SubjectTransform: new(shardTransform(a.Shards)),
		Metadata: map[string]string{shardsKey: strconv.Itoa(a.Shards) + releaseNote},
		Replicas: a.Replicas, FirstSeq: first, MaxBytes: a.MaxBytes, Discard: jetstream.DiscardNew, AllowAtomicPublish: true,
	}}, {least: cmp.Or(a.EventsMaxBytes, MinEventsBytes), chosen: a.EventsMaxBytes > 0, StreamConfig: jetstream.StreamConfig{
		// To refuse new events would stop every partition, and announce can repeat old ones.
		Name: EventsStream, Description: "Verdicts on partitions, for loaders",
		Subjects: []string{
			string(events.TypeFinalized) + ".>", string(events.TypeRejected) + ".>", string(events.TypeDeleted) + ".>", events.DirectPrefix + "*",
			string(events.TypePlanned) + ".>", string(events.TypeCompleted) + ".>", string(events.TypeWithdrawn) + ".>",
		},
		Replicas: a.Replicas, MaxAge: retention, MaxBytes: a.eventsBytes(), Discard: jetstream.DiscardOld,
		AllowAtomicPublish: true,
	}}, {least: cmp.Or(a.DeadLettersMaxBytes, minDeadLettersBytes), chosen: a.DeadLettersMaxBytes > 0, StreamConfig: jetstream.StreamConfig{
		Name: DeadLettersStream, Description: "Rejected messages, whole",
		Subjects: []string{DeadLetterPrefix + ">"}, Replicas: a.Replicas,
		MaxBytes: a.deadLettersBytes(), Discard: jetstream.DiscardNew, MaxMsgsPerSubject: 1,
	}}}
}

// Ensure creates the assets that are missing and returns the state of RAW. It
// changes none that exist, but fails with ErrUnusable if one is unsafe or outdated, or if
// the broker has no room for a missing one. Any number of processes may call it at once.
func (b *Broker) Ensure(ctx context.Context, assets Assets) (Raw, error) {
	raw, err := b.ensure(ctx, assets)
	// A cluster counts a stream that another process is creating before it admits to having it.
	// So a lack of room is believed only once it has stayed the same.
	for before := ""; errors.As(err, new(roomError)) && err.Error() != before; raw, err = b.ensure(ctx, assets) {
		before = err.Error()
		if err := sched.Sleep(ctx, sched.System{}, reservationDelay); err != nil {
			return Raw{}, err
		}
	}
	if last := b.nc.LastError(); errors.Is(err, context.DeadlineExceeded) && last != nil && !refusesProbe(last) {
		// A request that the server forbids is not answered. The reason comes on the connection.
		err = fmt.Errorf("%w; the connection's last error was: %s", err, explainConnection(last).Error())
	}
	return raw, err
}

func (b *Broker) ensure(ctx context.Context, assets Assets) (raw Raw, err error) {
	// A leaf node's version says nothing of its hub's, which adopt learns from the streams.
	if !b.acrossLeaf() {
		if err := checkVersion(b.nc.ConnectedServerVersion()); err != nil {
			return Raw{}, err
		}
	}
	if assets.Replicas == 0 {
		if assets.Replicas, err = b.chooseReplicas(ctx); err != nil {
			return Raw{}, err
		}
	}
	account, err := b.account(ctx, assets.Replicas)
	if err != nil {
		return Raw{}, err
	}

	wanted := assets.streams(time.Now())
	var missing []asset
	var outdated error
	for _, want := range wanted {
		switch info, err := b.streamInfo(ctx, want.Name); {
		case errors.Is(err, jetstream.ErrStreamNotFound):
			missing = append(missing, want)
		case err != nil:
			return Raw{}, err
		default:
			if err := b.adopt(info.Config); err != nil {
				return Raw{}, err
			}
			outdated = cmp.Or(outdated, want.checkCurrent(info.Config))
		}
	}
	if outdated != nil {
		return Raw{}, outdated // Only now, so that no upgrade is begun that must end in a refusal.
	}
	if len(missing) > 0 && leastSum(missing) > account.room {
		return Raw{}, tooLittleRoom(wanted, account.String())
	}
	for _, want := range account.share(missing) {
		if err := b.create(ctx, want); isNoRoom(err) {
			return Raw{}, tooLittleRoom(wanted, refusal(want.Name, err))
		} else if err != nil {
			return Raw{}, err
		}
	}
	return b.Raw(ctx)
}

func (b *Broker) streamInfo(ctx context.Context, name string) (*jetstream.StreamInfo, error) {
	stream, err := b.openStream(ctx, name)
	if err != nil {
		return nil, err
	}
	return stream.CachedInfo(), nil
}

// leadersInfo is streamInfo, but fails if a follower has answered, whose state may be old.
func (b *Broker) leadersInfo(ctx context.Context, name string) (*jetstream.StreamInfo, error) {
	info, err := b.streamInfo(ctx, name)
	if err == nil && info.Cluster != nil && info.Cluster.Leader == "" && info.Config.Replicas > 1 {
		return nil, fmt.Errorf("stream %s has no leader", name)
	}
	return info, err
}

// openStream first asks whether an extractor or a loader may, since a forbidden request only times out.
func (b *Broker) openStream(ctx context.Context, name string) (jetstream.Stream, error) {
	if !b.Private() {
		if forbidden, _ := b.forbids(ctx, "STREAM.INFO."+name); forbidden { // The request reports any failure.
			return nil, retry.Final(fmt.Errorf("%w: this user may not read stream %s, as operator may", nats.ErrPermissionViolation, name))
		}
	}
	stream, err := b.js.Stream(OneRequest(ctx), name)
	if err != nil {
		return nil, fmt.Errorf("stream %s: %w", name, Explain(err))
	}
	return stream, nil
}

func (b *Broker) create(ctx context.Context, want asset) error {
	// Across a leaf node, only the replicas show a cluster. The state is the first stream, and too
	// small to be worth the wait.
	if clustered := b.nc.ConnectedClusterName() != "" || want.Replicas > 1; clustered && want.Name != stateStream {
		if err := sched.Sleep(ctx, sched.System{}, reservationDelay); err != nil {
			return err
		}
	}
	failure := want.fit(func(size int64) error {
		ctx, cancel := context.WithTimeout(ctx, TransferTimeout)
		defer cancel()
		cfg := want.StreamConfig
		cfg.MaxBytes = size
		_, err := b.js.CreateStream(ctx, cfg)
		return err
	})
	// If another process came first, the failure is that the name or the room is taken.
	info, err := b.streamInfo(ctx, want.Name)
	switch {
	case err == nil:
		return b.adopt(info.Config)
	case failure != nil:
		return fmt.Errorf("stream %s: %w", want.Name, Explain(failure))
	default:
		return err
	}
}

// adopt checks the settings of a stream that exists, and notes what they allow.
func (b *Broker) adopt(cfg jetstream.StreamConfig) error {
	// Servers have named their version there since 2.11.
	if err := checkVersion(cmp.Or(cfg.Metadata[serverVersionKey], "2.10.0")); err != nil {
		return err
	}
	if cfg.Name == EventsStream {
		b.events.enabled.Store(cfg.AllowAtomicPublish && cfg.Replicas <= 1 && batchesAreSafe(cfg.Metadata[serverVersionKey]))
	}
	return checkLimits(cfg)
}
