package consumer

import (
	"context"
	"errors"
	"time"
)

// handoverTimeout is how long a shard that is being given up may take to stage.
// What is left then is read again by its next owner.
const handoverTimeout = time.Second

// shard is a shard that this worker owns. Each acquisition makes a new one, with
// empty memory.
type shard struct {
	lease *lease
	// ctx ends when the shard's assemblers must stop.
	ctx  context.Context
	stop context.CancelCauseFunc
	// leave asks for the shard to be handed over, and quiet tells that none of its
	// partitions is queued or running.
	leave, quiet signal

	// The table's mutex guards the rest.
	partitions map[string]*entry
	busy       int
	// Every message of the shard up to read has been given to its partition. While
	// following, that is also true up to the table's position.
	read      uint64
	following bool
	leaving   bool
	stageUpTo uint64
	// history is where the shard stood at past ticks, for one checkpoint interval.
	history []mark
}

// mark ties a sequence to a time.
type mark struct {
	at       time.Time
	position uint64
}

// own works a shard until it is lost, or given up because it was asked to leave,
// an assembler needs it read again, or ctx ended. It fails only if the broker is
// unusable.
func (s *session) own(ctx context.Context, sh *shard) error {
	log := s.log.With("shard", sh.lease.shard)
	log.Debug("acquired a shard", "checkpoint", sh.lease.checkpoint())

	kept := make(chan error, 1)
	go func() {
		err := sh.lease.keep(sh.ctx, s.brokerCalls, s.LeaseTimeout/4, func() uint64 { return s.table.checkpoint(sh) })
		sh.stop(err)
		kept <- err
	}()

	select {
	case <-sh.ctx.Done():
	case <-sh.leave:
		s.handOver(sh)
	case <-ctx.Done():
		s.handOver(sh)
	}
	sh.stop(nil)
	checkpoint := s.table.remove(sh)

	switch cause := <-kept; {
	case errors.Is(cause, errLeaseLost):
		log.Warn("lost a shard to another worker")
		return nil
	case isFatal(cause):
		return cause
	case !errors.Is(cause, context.Canceled):
		log.Warn("reading a shard again from its checkpoint", "error", cause)
	}

	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), handoverTimeout)
	defer cancel()
	for {
		err := sh.lease.release(ctx, checkpoint)
		if err == nil || errors.Is(err, errLeaseLost) {
			log.Debug("released a shard", "checkpoint", checkpoint)
			return nil
		}
		if sleep(ctx, 20*time.Millisecond) != nil {
			log.Warn("could not release a shard; it is free once its lease times out", "error", err)
			return nil
		}
	}
}

// handOver stops reading the shard and stages what it has read, so that its next
// owner has little to read again.
func (s *session) handOver(sh *shard) {
	deadline := time.NewTimer(handoverTimeout)
	defer deadline.Stop()
	for s.table.drain(sh) {
		select {
		case <-sh.quiet:
		case <-deadline.C:
			return
		case <-sh.ctx.Done():
			return
		}
	}
}
