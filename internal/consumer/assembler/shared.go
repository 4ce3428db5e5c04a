package assembler

import (
	"context"
	"log/slog"
	"time"

	"github.com/sinkworker/sinkworker/internal/consumer/dependency"
	"github.com/sinkworker/sinkworker/internal/consumer/instruments"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sched"
	"github.com/sinkworker/sinkworker/internal/sink"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// Broker is what assemblers need of the broker.
type Broker interface {
	// Message returns a message of the stream. Its error is final if there is none.
	Message(ctx context.Context, sequence uint64) (events.Message, error)
	Publish(ctx context.Context, event events.Event) error
}

// DeadLetters keeps rejected messages.
type DeadLetters interface {
	PutDeadLetter(ctx context.Context, letter events.DeadLetter) error
}

// Fence tells an assembler whether it may act on what it has read. A worker that has lost
// its shard can read across trimmed messages, and cleared staging, without seeing a gap.
type Fence interface {
	// Ticket stands for all that has been read so far, from the stream and the store.
	Ticket() uint64
	// Confirm returns nil once it is certain that the shard was still this worker's after
	// the ticket was taken. What was read is then what any owner would have read, so acting
	// on it is harmless however late the action lands.
	Confirm(ctx context.Context, ticket uint64) error
	// WatchForLapse returns a function that reports whether the worker may have been taken for
	// dead since this call.
	WatchForLapse() (lapsed func() bool)
	// Survey returns one since which no one else can have added to the shard's staging or endings
	// without a message that says so, or nil. The ticket stands for its listing of the staging.
	// Endings need none, since none is ever removed.
	Survey() (survey *sink.Survey, ticket uint64)
	// Secure returns nil once a sequence can be relied on to name one message for good, even if
	// the stream is restored from a backup.
	Secure(ctx context.Context, sequence uint64) error
}

// Plans gives plans up.
type Plans interface {
	// Withdraw returns the run's durable outcome, or why it cannot be withdrawn. It comes to the
	// same whenever it is called again.
	Withdraw(ctx context.Context, run partition.RunID, w events.Withdrawal) (events.Run, *events.Rejection, error)
}

// Config is what a worker's assemblers work with.
type Config struct {
	Sink *sink.RawSink
	// Store is the sink's, where messages are parked.
	Store       store.Store
	Broker      Broker
	DeadLetters DeadLetters
	Plans       Plans
	// StorageCalls and BrokerCalls try calls again, and know whether they are failing.
	StorageCalls, BrokerCalls *dependency.Dependency
	Scheduler                 sched.Scheduler
	Log                       *slog.Logger
	Instruments               *instruments.Instruments

	// Origin names the stream.
	Origin     uint64
	GapTimeout time.Duration
	// Concurrency is how many partitions may use storage at once.
	Concurrency int
	// HeldBudget is the memory for messages that wait behind gaps.
	HeldBudget int64
	// LongestPause is the most time between two tries of a parked partition, if they are quick.
	LongestPause time.Duration
}

// Shared is a Config with the budgets that a worker's assemblers draw on.
type Shared struct {
	config  Config
	storage *storage
	broker  dependency.Limited
	decoder *decoder
	held    heldBudget
	// bulky admits the few assemblers that may hold large metadata while they wait.
	bulky sched.Limiter
}

// NewShared returns budgets of which nothing is used.
func NewShared(config Config) *Shared {
	// Enough to fill a batch of events, and few enough that a broker that syncs them one by
	// one answers each in time.
	const brokerCalls = 256
	s := config.Scheduler
	return &Shared{
		config: config, broker: config.BrokerCalls.Limit(brokerCalls), decoder: newDecoder(s),
		held: heldBudget{limit: config.HeldBudget}, bulky: sched.NewLimiter(s, 16),
		storage: &storage{
			calls: config.StorageCalls.Limit(config.Concurrency), store: config.Store, scheduler: s,
			probing: sched.NewLimiter(s, 1),
		},
	}
}

// message reads a message of the stream again.
func (s *Shared) message(ctx context.Context, sequence uint64) (msg events.Message, err error) {
	err = s.broker.Retry(ctx, func() (err error) {
		msg, err = s.config.Broker.Message(ctx, sequence)
		return err
	})
	return msg, err
}
