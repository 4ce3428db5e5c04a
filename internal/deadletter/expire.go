package deadletter

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// Letters can stay for ever, so looking at all of them has no bound. A pass over them is
// therefore made in rounds. Each goes on where the last one stopped, whichever worker did that.
const (
	roundInterval = time.Hour
	// passInterval is the pause after the round that ends a pass.
	passInterval = 24 * time.Hour
	// keptPerRound bounds the letters that a round reads and keeps. One that it removes costs only once.
	keptPerRound = 2000
)

// expiryKey is the key of RAW_STATE that has an expiry.
const expiryKey = "expiry"

// expiry is how far the workers have come in their pass.
type expiry struct {
	// Due is when a worker may next go on.
	Due time.Time `json:"due"`
	// Stream is the last position in RAW_DLQ that the pass has looked at, and Store the last
	// sequence of a letter in the store.
	Stream uint64 `json:"stream"`
	Store  uint64 `json:"store"`
}

// expire does a round, if one is due. It returns when the next is due.
func (l *Letters) expire(ctx context.Context, s *sink.RawSink, now time.Time, budget int) (time.Time, error) {
	var state expiry
	_, err := broker.ReadKey(ctx, l.broker, expiryKey, &state)
	// A time that is further off than any pause is from a wrong clock.
	if wait := state.Due.Sub(now); err != nil || wait > 0 && wait < 2*passInterval {
		return state.Due, err
	}
	state.Due = now.Add(roundInterval).UTC()

	r := round{letters: l, state: &state, budget: budget, judge: judge{s, now.Add(-Retention), map[partition.ID]uint64{}}}
	// Trouble in one place must not keep the other's letters.
	err = errors.Join(r.overStream(ctx), r.overStore(ctx))
	if err == nil && r.budget > 0 {
		state.Due, state.Stream, state.Store = now.Add(passInterval).UTC(), 0, 0
	}
	_, writeErr := broker.WriteKey(ctx, l.broker, expiryKey, state)
	return state.Due, errors.Join(err, r.failure, writeErr)
}

type round struct {
	letters *Letters
	judge   judge
	state   *expiry
	// budget is how many more letters it may keep.
	budget int
	// failure is the first that concerned a single letter, which then stays until the next pass.
	failure error
}

func (r *round) overStream(ctx context.Context) error {
	for chunk, err := range r.letters.stream.scan(ctx, r.state.Stream, ">") {
		if err != nil || r.budget == 0 || !chunk.message.Time.Before(r.judge.cutoff) {
			return err
		}
		if chunk.index == 0 {
			letter, err := r.letters.stream.read(ctx, chunk)
			r.consider(ctx, letter.LetterSummary, err)
		}
		r.state.Stream = chunk.message.Sequence
	}
	return nil
}

func (r *round) overStore(ctx context.Context) error {
	for at, err := range r.letters.files.search(ctx, anyFiling) {
		switch {
		case r.budget == 0 || ctx.Err() != nil:
			return ctx.Err()
		case errors.Is(err, store.ErrUnreadable):
			r.consider(ctx, events.LetterSummary{}, err)
		case err != nil:
			return err
		case at.sequence > r.state.Store && at.stored.Before(r.judge.cutoff):
			summary, err := r.letters.files.summary(ctx, at)
			r.consider(ctx, summary, err)
		}
		r.state.Store = max(r.state.Store, at.sequence)
	}
	return nil
}

// consider removes an old letter if it was read and its partition is settled.
func (r *round) consider(ctx context.Context, letter events.LetterSummary, err error) {
	settled := false
	if err == nil {
		settled, err = r.judge.isSettled(ctx, letter)
	}
	if settled {
		err = r.letters.Delete(ctx, letter)
	}
	if !settled || err != nil {
		r.budget--
	}
	if !errors.Is(err, ErrNotFound) {
		r.failure = cmp.Or(r.failure, err)
	}
}
