package s3

import (
	"context"
	"sync/atomic"

	"github.com/sinkworker/sinkworker/internal/retry"
	"github.com/sinkworker/sinkworker/internal/sched"
)

// line is where requests wait that the store was too busy for. It lets them go one at a time,
// so the refusals in a second do not grow with the number of callers. Nor does it need to know
// the store's limit: a caller who waits here sends nothing else, and the others go on.
type line struct {
	pauses retry.Policy
	front  sched.Limiter
	// unserved counts those let go since the store last served any request.
	unserved atomic.Int64
}

func newLine(pauses retry.Policy) *line {
	return &line{pauses: pauses, front: sched.NewLimiter(sched.System{}, 1)}
}

// wait returns when it is the caller's turn.
func (l *line) wait(ctx context.Context) error {
	if err := l.front.Acquire(ctx); err != nil {
		return err
	}
	defer l.front.Release()
	return sched.Sleep(ctx, sched.System{}, l.pauses.Pause(int(l.unserved.Add(1))))
}

func (l *line) noteServed() { l.unserved.Store(0) }
