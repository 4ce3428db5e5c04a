package loaders

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/ledger"
	"github.com/sinkworker/sinkworker/internal/sched"
	"github.com/sinkworker/sinkworker/internal/sink"
)

// Broker is what a Keeper needs of NATS. Its calls try once.
type Broker interface {
	Stream
	// LastEvent returns the sequence of the last event on a subject, or 0.
	LastEvent(ctx context.Context, subject string) (uint64, error)
	// Resend publishes events to the loader that is named, or to all if that is "".
	Resend(ctx context.Context, loader string, all []events.Event) error
	// Consumers may leave out a loader that it cannot reach. Only Consumer says ErrNoLoader.
	Consumers(ctx context.Context) ([]Consumer, error)
	Consumer(ctx context.Context, name string) (Consumer, error)
	CreateConsumer(ctx context.Context, cfg jetstream.ConsumerConfig) error
	UpdateConsumer(ctx context.Context, cfg jetstream.ConsumerConfig) error
	// Tidy does for loaders what their programs may not know to do, and then describes RAW_SET_ASIDE.
	Tidy(ctx context.Context, loaders []Consumer) (SetAsideStream, error)
	DropSetAside(ctx context.Context, entries []events.Mark) error
}

// Standing is how a loader compares with the ledger.
type Standing struct {
	// Checked is false while the ledger or the comparison is not complete. Missed may then be too low.
	Checked bool   `json:"checked"`
	Missed  uint64 `json:"missed"`
	// Idle means that it is checked, and that nothing is pending or owed.
	Idle bool `json:"idle"`
}

// Keeper is the chore of seeing that every loader hears of all that the ledger has for it. A consumer
// passes over what its stream has dropped without a word, so the keeper keeps accounts in the store,
// and sends again whatever it has no proof of. Several at once only cause repeats.
type Keeper struct {
	broker    Broker
	sink      *sink.Site
	recorder  *ledger.Recorder
	scheduler sched.Scheduler
	interval  time.Duration
	log       *slog.Logger

	mu        sync.Mutex
	questions []question
	asked     sched.Signal
	// deleted means that RAW_EVENTS has been since the last round.
	deleted atomic.Bool

	// The rest belongs to Run. accounts is nil until it is loaded.
	file     accountsFile
	accounts *accounts
	habits   map[string]*habits
	// files has the ledger's files that were read last, which cost cached.
	files  map[uint64]ledgerFile
	cached int
}

// habits is what a keeper remembers of a loader from one round to the next.
type habits struct {
	previous Consumer
	// working is when it last got any further, or asked for events and had none pending.
	working time.Time
	// deletions is how those stood when its deferred ones were last looked at, and nextLook when to do so anyway.
	deletions deletionsState
	nextLook  time.Time
}

// asks reports whether a program is taking the loader's events.
func (h *habits) asks(l Consumer) bool {
	return l.NumWaiting > 0 || l.PushBound || l.Delivered.Consumer != h.previous.Delivered.Consumer
}

// NewKeeper returns a keeper that looks at the loaders at least once in interval.
func NewKeeper(b Broker, s *sink.Site, recorder *ledger.Recorder, scheduler sched.Scheduler, interval time.Duration, log *slog.Logger) *Keeper {
	return &Keeper{
		broker: b, sink: s, recorder: recorder, scheduler: scheduler, interval: interval, log: log,
		asked: sched.NewSignal(), file: accountsFile{store: s.Store}, files: map[uint64]ledgerFile{},
	}
}

type question struct {
	loader string
	answer func(map[string]Standing)
}

// Ask has answer called after a round that begins later, with nil if that fails. If a loader asks, it
// gives its name and is sent what it is owed, for it may never be seen waiting for an event.
func (k *Keeper) Ask(loader string, answer func(map[string]Standing)) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.questions = append(k.questions, question{loader, answer})
	k.asked.Send()
}

// Doubt says that RAW_EVENTS has been deleted. A backup that takes its place may look just like it.
func (k *Keeper) Doubt() { k.deleted.Store(true) }

func (k *Keeper) takeQuestions() (questions []question) {
	k.mu.Lock()
	defer k.mu.Unlock()
	questions, k.questions = k.questions, nil
	return questions
}

// Run keeps the accounts until ctx ends, and outlasts any failure. It may then be called again.
func (k *Keeper) Run(ctx context.Context) {
	const shortestPause = 50 * time.Millisecond
	k.accounts, k.habits = nil, map[string]*habits{}
	var logged time.Time
	for pause := shortestPause; ; pause = min(2*pause, k.interval) {
		questions := k.takeQuestions()
		r := &round{Keeper: k, sequences: map[string]uint64{}}
		for _, q := range questions {
			r.askers = append(r.askers, q.loader)
		}
		standings, err := r.reckon(ctx)
		for _, q := range questions {
			q.answer(standings)
		}
		if err != nil {
			k.accounts = nil // They may have taken in something that was never confirmed.
		} else {
			err = r.serve(ctx)
		}
		if err := errors.Join(err, r.trouble); err != nil && ctx.Err() == nil && k.scheduler.Now().Sub(logged) >= time.Minute {
			logged = k.scheduler.Now()
			k.log.WarnContext(ctx, "could not tend the loaders; trying again", "error", err)
		}
		if r.busy && err == nil {
			pause = shortestPause / 2
			continue
		}
		k.files, k.cached = map[uint64]ledgerFile{}, 0
		if k.rest(ctx, pause, r.absentDebtors()); ctx.Err() != nil {
			return
		}
	}
}

// rest returns after a pause, or once someone asks the keeper or one of the debtors asks for events.
// A batch job may wait for those only briefly, so it looks each second.
func (k *Keeper) rest(ctx context.Context, pause time.Duration, debtors []string) {
	for ; pause > 0; pause -= time.Second {
		waiting, cancel := sched.WithTimeout(ctx, k.scheduler, min(pause, time.Second))
		err := k.scheduler.Wait(waiting, k.asked)
		cancel()
		if err == nil || ctx.Err() != nil {
			return
		}
		if len(debtors) == 0 {
			continue
		}
		loaders, _ := k.broker.Consumers(ctx) // The next round reports a failure.
		if slices.ContainsFunc(loaders, func(l Consumer) bool { return slices.Contains(debtors, l.Name) && k.habits[l.Name].asks(l) }) {
			return
		}
	}
}

// inParallel calls work for each number below n, enough at a time to hide the latency of a request.
func inParallel(ctx context.Context, scheduler sched.Scheduler, n int, work func(ctx context.Context, i int) error) error {
	const width = 16
	group, ctx := sched.NewGroup(ctx, scheduler)
	for first := range min(width, n) {
		group.Go(func() error {
			for i := first; i < n; i += width {
				if err := work(ctx, i); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}
