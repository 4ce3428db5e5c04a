package client

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/retry"
)

// send publishes a message that is safe to repeat until the stream acknowledges it.
func (c *Client) send(ctx context.Context, msg *nats.Msg) error {
	return c.retry(ctx, "publishing", func() error {
		_, err := c.sendOnce(ctx, msg)
		return err
	})
}

// sendOnce returns the sequence under which the stream stored msg.
func (c *Client) sendOnce(ctx context.Context, msg *nats.Msg) (uint64, error) {
	sequence, err := c.uplink.Publish(ctx, msg)
	return sequence, explainPublish(err)
}

func explainPublish(err error) error {
	const streamFull, messageTooLarge = 10077, 10054
	var api *jetstream.APIError
	switch {
	case errors.As(err, &api) && api.ErrorCode == streamFull:
		return fmt.Errorf("the stream RAW is full until workers make room (%s)", api.Description)
	case errors.As(err, &api) && api.ErrorCode == messageTooLarge, errors.Is(err, nats.ErrMaxPayload):
		return retry.Final(fmt.Errorf("a message is %w of the broker; use smaller batches: %w", ErrTooLarge, err))
	case errors.Is(err, jetstream.ErrNoStreamResponse):
		return errors.New("the stream RAW does not answer; if it does not exist, start a worker or run sinkworker init")
	default:
		return broker.Explain(err)
	}
}

// retry calls try until it succeeds, fails for good, or ctx ends. In the last case
// the error wraps the context's, and says what was being waited for.
func (c *Client) retry(ctx context.Context, activity string, try func() error) error {
	var waitingFor error
	began := time.Now()
	err := retry.Policy{}.Do(ctx, func() error {
		if err := ctx.Err(); err != nil {
			return err
		}
		err := try()
		switch {
		case err == nil, retry.IsFinal(err), ctx.Err() != nil:
			return err
		case errors.Is(err, nats.ErrConnectionClosed), errors.Is(err, nats.ErrConnectionDraining):
			return retry.Final(err)
		}
		waitingFor = err
		if time.Since(began) > 2*time.Second {
			c.warnings.Do(func() { c.log.WarnContext(ctx, activity+" is held up; retrying", "error", err) })
		}
		return err
	})
	switch {
	case err == nil, retry.IsFinal(err):
		return err
	case waitingFor == nil:
		return context.Cause(ctx)
	default:
		return fmt.Errorf("%w: %w", waitingFor, context.Cause(ctx))
	}
}
