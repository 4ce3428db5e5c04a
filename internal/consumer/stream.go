package consumer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/retry"
	"github.com/sinkworker/sinkworker/internal/sched"
)

// errStartOver ends a session: what it has in memory belongs to a stream that is gone.
var errStartOver = retry.Final(errors.New("the stream is not the one that was being read"))

// stream is the one incarnation of RAW that a session reads.
type stream struct {
	env    *environment
	origin uint64
	shards int
	// observed is told each state of the stream that is seen, before anything is done on it.
	observed func(broker.Raw)
}

// inspect returns the state of RAW, which must be this stream.
func (s stream) inspect(ctx context.Context) (broker.Raw, error) {
	raw, err := s.env.broker.Raw(ctx)
	if err != nil {
		return raw, err
	}
	if raw.Origin != s.origin {
		return raw, fmt.Errorf("%w: it was deleted and created again", errStartOver)
	}
	s.observed(raw)
	return raw, nil
}

// inspectAt is inspect for a stream that should have reached a sequence. On a cluster it asks
// a few times until it has, because a server that has not yet learnt that it was deposed may
// answer.
func (s stream) inspectAt(ctx context.Context, sequence uint64) (broker.Raw, error) {
	const doubts = 15 // Such a server goes on answering for up to 20 seconds.
	for doubt := 0; ; doubt++ {
		raw, err := s.inspect(ctx)
		if err != nil || sequence <= raw.Last || !raw.Replicated || doubt == doubts {
			return raw, err
		}
		if err := sched.Sleep(ctx, s.env.scheduler, 2*time.Second); err != nil {
			return raw, err
		}
	}
}

// contradiction says how the stream disagrees with a mark that it once had, or returns "" if
// it does not. A mark that has been trimmed cannot: no one trims without asking this first.
func (s stream) contradiction(ctx context.Context, mark events.Mark) (string, error) {
	if mark.Sequence == 0 {
		return "", nil
	}
	raw, err := s.inspectAt(ctx, mark.Sequence)
	stored := raw.LastTime
	switch {
	case err != nil || mark.Sequence < raw.First:
		return "", err
	case mark.Sequence > raw.Last:
		return fmt.Sprintf("it was read up to sequence %d, but it ends at %d", mark.Sequence, raw.Last), nil
	case mark.Sequence < raw.Last || !stored.Equal(mark.Time):
		msg, err := s.env.broker.Message(ctx, mark.Sequence)
		if errors.Is(err, broker.ErrNoMessage) {
			return "", nil // It has been trimmed just now.
		} else if err != nil {
			return "", err
		}
		stored = msg.Time
	}
	if stored.Equal(mark.Time) {
		return "", nil
	}
	return fmt.Sprintf("its message %d is from %s, and not the one that was read", mark.Sequence, stored.UTC().Format(time.RFC3339Nano)), nil
}
