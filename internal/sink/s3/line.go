package s3

import (
	"context"
	"log/slog"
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
	log    *slog.Logger
	// unserved counts those let go since the store last served any request.
	unserved atomic.Int64
}

func newLine(pauses retry.Policy, log *slog.Logger) *line {
	return &line{pauses: pauses, front: sched.NewLimiter(sched.System{}, 1), log: log}
}

// wait returns when it is the caller's turn. It says why, once, if the store serves no one.
func (l *line) wait(ctx context.Context, refusal error) error {
	if err := l.front.Acquire(ctx); err != nil {
		return err
	}
	defer l.front.Release()
	unserved := int(l.unserved.Add(1))
	if unserved == maxTries {
		l.log.WarnContext(ctx, "the store takes no requests; waiting for it", "error", refusal)
	}
	return sched.Sleep(ctx, sched.System{}, l.pauses.Pause(unserved))
}

func (l *line) noteServed() { l.unserved.Store(0) }
