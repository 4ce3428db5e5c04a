package consumer

import (
	"context"
	"errors"
	"time"

	"github.com/sinkworker/sinkworker/internal/consumer/assembly"
	"github.com/sinkworker/sinkworker/internal/consumer/lease"
	"github.com/sinkworker/sinkworker/internal/retry"
	"github.com/sinkworker/sinkworker/internal/sched"
)

// handoverTimeout is how long a shard that is being given up may take to stage, and then
// to be released. What is not staged by then is read again by its next owner.
const handoverTimeout = time.Second

// owner sees one shard through, from its acquisition to its release.
type owner struct {
	env    *environment
	engine *engine
	shard  *ownedShard
}

// run keeps the shard until it is lost, or given up because it was asked to leave, it must
// be read again, or ctx ended. It fails only for what needs an operator.
func (o owner) run(ctx context.Context) error {
	sh, log := o.shard, o.env.log.With("shard", o.shard.number)
	log.Debug("acquired a shard", "checkpoint", sh.lease.Checkpoint())

	stayCtx, stopStaying := context.WithCancel(ctx)
	defer stopStaying()
	renewer, _ := sched.NewGroup(ctx, o.env.scheduler)
	renewer.Go(func() error {
		sh.stop(o.renew())
		stopStaying()
		return nil
	})
	_ = o.env.scheduler.Wait(stayCtx, sh.leave) // Whatever ends the wait, the shard goes.
	o.handOver()
	sh.stop(nil)
	_ = renewer.Wait() // It reports through the shard's context.

	checkpoint, failedAssertion := o.engine.remove(sh)
	cause := context.Cause(sh.ctx)
	switch {
	case errors.Is(cause, assembly.ErrAssertion) || failedAssertion != nil:
		o.env.instruments.CountFailedAssertion(ctx)
		log.Error("reading a shard again from its checkpoint, because of a bug in sinkworker", "error", errors.Join(cause, failedAssertion))
		checkpoint = sh.lease.Checkpoint()
	case errors.Is(cause, lease.ErrLost):
		log.Warn("lost a shard to another worker")
		return nil
	case isFatal(cause):
		return cause
	case !errors.Is(cause, context.Canceled):
		log.Warn("reading a shard again from its checkpoint", "error", cause)
	}

	if err := o.release(ctx, checkpoint); err != nil && !errors.Is(err, lease.ErrLost) {
		log.Warn("could not release a shard; it is free once its lease times out", "error", err)
	} else {
		log.Debug("released a shard", "checkpoint", checkpoint)
	}
	return nil
}

// renew commits the shard's checkpoint, at intervals and whenever an assembler needs a
// confirmation, until the shard is stopped or lost.
func (o owner) renew() error {
	sh := o.shard
	for {
		if err := sh.lease.AwaitRenewal(sh.ctx, o.env.config.LeaseTimeout/4); err != nil {
			return err
		}
		err := o.env.brokerCalls.Retry(sh.ctx, func() error {
			checkpoint, err := o.engine.checkpoint(sh)
			if err != nil {
				return retry.Final(err)
			}
			return sh.lease.Renew(sh.ctx, checkpoint)
		})
		if err != nil {
			return err
		}
		o.engine.committed(sh, sh.lease.Checkpoint())
	}
}

// handOver stops reading the shard and stages what it has read, so that its next owner has
// little to read again.
func (o owner) handOver() {
	ctx, cancel := sched.WithTimeout(o.shard.ctx, o.env.scheduler, handoverTimeout)
	defer cancel()
	for ctx.Err() == nil && o.engine.drain(o.shard) {
		_ = o.env.scheduler.Wait(ctx, o.shard.idle) // The loop looks at ctx.
	}
}

func (o owner) release(ctx context.Context, checkpoint uint64) error {
	ctx, cancel := sched.WithTimeout(context.WithoutCancel(ctx), o.env.scheduler, handoverTimeout)
	defer cancel()
	policy := retry.Policy{Longest: 100 * time.Millisecond, Scheduler: o.env.scheduler}
	return policy.Do(ctx, func() error { return o.shard.lease.Release(ctx, checkpoint) })
}
