package consumer

import (
	"context"
	"sync/atomic"

	"github.com/sinkworker/sinkworker/internal/consumer/lease"
	"github.com/sinkworker/sinkworker/internal/sched"
)

// fence is a shard's assembler.Fence.
type fence struct {
	*lease.Lease
	evidence *evidence
	survey   *survey
}

func (f fence) Secure(ctx context.Context, sequence uint64) error {
	return f.evidence.secure(ctx, sequence)
}

func (f fence) Surveyed() bool {
	holds := f.survey.holds()
	if !holds {
		f.survey.wanted.Send()
	}
	return holds
}

// survey says whether the sink knows which of a shard's partitions have staging.
//
// Earlier owners staged all that matters before they gave the shard up. That leaves sinkworker
// delete, which tells the owner by an abort, and waits for it unless it seems dead. So a listing
// that began after the acquisition holds until the lease lapses.
type survey struct {
	wanted sched.Signal
	// lapsed has watched the lease since that listing began, or is nil.
	lapsed atomic.Pointer[func() bool]
}

func (s *survey) holds() bool {
	lapsed := s.lapsed.Load()
	return lapsed != nil && !(*lapsed)()
}
