package consumer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/retry"
	"github.com/sinkworker/sinkworker/internal/sched"
)

// errStreamReplaced ends a session: its positions belong to a stream that is gone.
var errStreamReplaced = retry.Final(errors.New("the stream was deleted and created again"))

// stream is the one incarnation of RAW that a session reads.
type stream struct {
	env    *environment
	origin uint64
	shards int
}

// inspect returns the state of RAW, which must be this stream and must have reached position.
func (s stream) inspect(ctx context.Context, position uint64) (broker.Raw, error) {
	const doubts = 5
	for doubt := 0; ; doubt++ {
		raw, err := s.env.broker.Raw(ctx)
		switch {
		case err != nil:
			return raw, err
		case raw.Origin != s.origin:
			return raw, errStreamReplaced
		case position <= raw.Last:
			return raw, nil
		case !raw.Replicated || doubt == doubts:
			return raw, fmt.Errorf("%w: workers have read stream %s up to sequence %d, but it ends at %d, so new messages would be skipped. "+
				"It was restored from a backup, recreated from a saved configuration, or lost writes that it had not synced. "+
				"Save what it holds, delete it, run sinkworker init, and have extractors resend their unfinalized partitions",
				broker.ErrUnusable, broker.RawStream, position, raw.Last)
		}
		// A server that has not yet learnt that it was deposed may have answered.
		if err := sched.Sleep(ctx, s.env.scheduler, 2*time.Second); err != nil {
			return raw, err
		}
	}
}
