package consumer

import (
	"context"
	"log/slog"
	"time"

	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/consumer/assembler"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/lease"
	"github.com/sinkworker/sinkworker/internal/sched"
	"github.com/sinkworker/sinkworker/internal/sink"
)

// Config holds a worker's settings. docs/configuration.md explains them.
type Config struct {
	Assets             broker.Assets
	CheckpointInterval time.Duration
	GapTimeout         time.Duration
	LeaseTimeout       time.Duration
	// Concurrency is how many partitions may use storage at once.
	Concurrency int
	Bounds      Bounds
}

// tickInterval is how often a worker looks for work that time has made due.
func (c Config) tickInterval() time.Duration {
	return min(200*time.Millisecond, c.CheckpointInterval/4, c.GapTimeout/4, c.LeaseTimeout/8)
}

// longestRest is how long a job sleeps that has nothing to do until a rest ends.
func (c Config) longestRest() time.Duration { return 6 * c.LeaseTimeout }

// Bounds limit a worker's memory.
type Bounds struct {
	// Inbox is the bytes of messages that are read and not yet handled, and Held of those
	// that wait behind gaps.
	Inbox, Held int64
	// Open is the number of unfinished partitions beyond which some are staged and closed.
	Open int
	// Runners is how many partitions are at work at once. Most of them wait for storage or
	// the broker, and the more that wait, the more share each sync.
	Runners int
}

// DefaultBounds returns those that docs/architecture.md gives. Tests reach smaller ones sooner.
func DefaultBounds(runners int) Bounds {
	return Bounds{Inbox: 16 << 20, Held: 16 << 20, Open: 24 << 10, Runners: runners}
}

// Parts are what a worker is built on.
type Parts struct {
	Broker      Broker
	DeadLetters assembler.DeadLetters
	Plans       assembler.Plans
	Sink        *sink.Site
	// StoreID is what the sink's Prepare returned.
	StoreID   string
	Scheduler sched.Scheduler
	// Chores are run by one worker for all, beside its own trimming and sweeping. Each goes on until
	// its context ends, and must be harmless if a worker that was frozen is still at it too.
	Chores []func(context.Context)

	Log    *slog.Logger
	Traces trace.TracerProvider
	Meters metric.MeterProvider
}

// Broker is a worker's use of JetStream. broker.Broker documents each method.
type Broker interface {
	assembler.Broker
	lease.Bucket

	IsConnected() bool
	Ensure(ctx context.Context, assets broker.Assets) (broker.Raw, error)
	Raw(ctx context.Context) (broker.Raw, error)
	OpenFeed(ctx context.Context, shards []int, after uint64) (Feed, error)
	Trim(ctx context.Context, last uint64) error

	State(ctx context.Context) (lease.Listing, error)
	KeysWrittenAfter(ctx context.Context, revision uint64) (int, error)
	PutWorker(ctx context.Context, state lease.Worker) (uint64, error)
	ForgetWorker(ctx context.Context, state lease.Worker) error
}

// Feed reads the stream. broker.Feed documents each method.
type Feed interface {
	Read(ctx context.Context, batch []events.Message) ([]events.Message, error)
	Position() uint64
	Exists(ctx context.Context) error
	Close()
}

// NATS returns a real broker as a Broker.
func NATS(b *broker.Broker) Broker { return natsBroker{b} }

type natsBroker struct{ *broker.Broker }

func (b natsBroker) IsConnected() bool { return b.Conn().IsConnected() }

func (b natsBroker) OpenFeed(ctx context.Context, shards []int, after uint64) (Feed, error) {
	feed, err := b.Broker.OpenFeed(ctx, shards, after)
	if err != nil {
		return nil, err
	}
	return feed, nil
}
