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
	// surveyWanted asks for a survey.
	surveyWanted sched.Signal

	// handingOver is set once the shard is being given up.
	handingOver atomic.Bool
	// lapsedSinceSurvey has watched for a lapse since the latest survey began. It is nil until one
	// that began after the acquisition has succeeded.
	lapsedSinceSurvey atomic.Pointer[func() bool]
}

func (f *fence) Secure(ctx context.Context, sequence uint64) error {
	return f.evidence.secure(ctx, sequence)
}

// WatchForLapse counts a handover as a lapse. The worker may have said that it is leaving, and
// sinkworker delete does not wait for such a one.
func (f *fence) WatchForLapse() func() bool {
	lapsed := f.Lease.WatchForLapse()
	return func() bool { return f.handingOver.Load() || lapsed() }
}

func (f *fence) Surveyed() bool {
	holds := f.surveyHolds()
	if !holds {
		f.surveyWanted.Send()
	}
	return holds
}

// surveyHolds reports whether the sink knows which of the shard's partitions have staging.
//
// Earlier owners staged all that matters while they still had the shard. That leaves sinkworker
// delete, which tells the owner by an abort, and waits for it unless it seems dead. So a survey
// holds until the lease lapses.
func (f *fence) surveyHolds() bool {
	lapsed := f.lapsedSinceSurvey.Load()
	return lapsed != nil && !(*lapsed)()
}
