package broker

import (
	"context"
	"time"

	"github.com/sinkworker/sinkworker/internal/sched"
)

// allowance hands out room in a stream that many workers write to, without asking the
// broker for each message. Each time it measures the room it claims a small part, so
// that workers who measure at the same moment do not together take much more than all.
type allowance struct {
	measure func(context.Context) (room int64, err error)
	// turn admits one caller at a time, and guards the rest.
	turn     sched.Limiter
	measured time.Time
	// room is what was measured and claim this worker's part, both less what was taken since.
	room, claim int64
}

const (
	allowanceParts = 16
	// allowanceLife is how long a measurement counts, and so how seldom a full stream is asked.
	allowanceLife = time.Second
)

func newAllowance(measure func(context.Context) (int64, error)) allowance {
	return allowance{measure: measure, turn: sched.NewLimiter(sched.System{}, 1)}
}

// take reports whether there is room for so many bytes, and counts them as used if so.
func (a *allowance) take(ctx context.Context, bytes int64) (bool, error) {
	if err := a.turn.Acquire(ctx); err != nil {
		return false, err
	}
	defer a.turn.Release()
	if time.Since(a.measured) > allowanceLife || a.claim < bytes && bytes <= a.room {
		room, err := a.measure(ctx)
		if err != nil {
			return false, err
		}
		a.measured, a.room, a.claim = time.Now(), room, room/allowanceParts
	}
	if bytes > a.room {
		return false, nil
	}
	a.room -= bytes
	a.claim -= bytes
	return true, nil
}

// exhaust takes the news that the broker has refused a message for lack of room.
func (a *allowance) exhaust(ctx context.Context) {
	if a.turn.Acquire(ctx) == nil {
		a.measured, a.room = time.Now(), 0
		a.turn.Release()
	}
}
