package ops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/deadletter"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/iterate"
	"github.com/sinkworker/sinkworker/internal/parking"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink"
)

// ErrAborted means that a letter's partition was aborted after the message was sent. To
// send it again would revive part of a fetch that was given up, and could finalize an
// empty partition or mix two fetches.
var ErrAborted = errors.New("its partition was aborted after it was sent; have the extractor send the partition again")

// ReplayPlan is the dead letters to send again. It is settled before any is sent, so a
// mistyped sequence sends nothing, and a letter that is rejected again is not sent twice.
type ReplayPlan struct {
	// Aborted counts the letters that were left out for ErrAborted.
	Aborted int
	letters []events.LetterSummary
}

// Len returns the number of letters.
func (p ReplayPlan) Len() int { return len(p.letters) }

// PlanNamed plans to replay letters by their sequences, all of which must exist and be
// fit to replay.
func (d DeadLetters) PlanNamed(ctx context.Context, sequences []uint64) (ReplayPlan, error) {
	var letters []events.LetterSummary
	for _, sequence := range sequences {
		letter, err := d.Get(ctx, sequence)
		if err != nil {
			return ReplayPlan{}, err
		}
		if _, err := d.checkNotAborted(ctx, letter.LetterSummary); err != nil {
			return ReplayPlan{}, err
		}
		letters = append(letters, letter.LetterSummary)
	}
	return ReplayPlan{letters: inSendingOrder(letters)}, nil
}

// PlanFiltered plans to replay the letters that List yields.
func (d DeadLetters) PlanFiltered(ctx context.Context, filter LetterFilter) (ReplayPlan, error) {
	var plan ReplayPlan
	for summary, err := range d.List(ctx, filter) {
		if err != nil {
			return ReplayPlan{}, err
		}
		if deadletter.IsBroken(summary) {
			d.passOver(summary)
			continue
		}
		switch _, err := d.checkNotAborted(ctx, summary); {
		case errors.Is(err, ErrAborted):
			plan.Aborted++
		case err != nil:
			return ReplayPlan{}, err
		default:
			plan.letters = append(plan.letters, summary)
		}
	}
	plan.letters = inSendingOrder(plan.letters)
	return plan, nil
}

// inSendingOrder puts letters in the order in which RAW first had them. That differs
// from the order of rejection if some waited behind a gap.
func inSendingOrder(letters []events.LetterSummary) []events.LetterSummary {
	slices.SortFunc(letters, func(a, b events.LetterSummary) int { return cmp.Compare(a.Sequence, b.Sequence) })
	return slices.CompactFunc(letters, func(a, b events.LetterSummary) bool { return a.Sequence == b.Sequence })
}

// checkNotAborted returns ErrAborted, or else the last abort of the letter's partition
// that RAW holds. It looks there first, since an abort leaves RAW only once it is staged
// or parked.
func (d DeadLetters) checkNotAborted(ctx context.Context, letter events.LetterSummary) (queued uint64, err error) {
	id, _, invalid := events.ParseSubject(letter.Subject)
	if invalid != nil {
		return 0, nil // It can only be rejected again.
	}
	var handled uint64
	if queued, err = d.system.Broker.LastAbort(ctx, id); err == nil {
		handled, err = d.lastAbortOutsideRaw(ctx, id, letter.Sequence)
	}
	if err == nil && max(queued, handled) > letter.Sequence {
		err = ErrAborted
	}
	if err != nil {
		return 0, fmt.Errorf("letter %d is kept: %w", letter.Sequence, err)
	}
	return queued, nil
}

// lastAbortOutsideRaw returns the sequence of an abort that is parked or handled. It is above
// after if any is.
func (d DeadLetters) lastAbortOutsideRaw(ctx context.Context, id partition.ID, after uint64) (uint64, error) {
	if d.NoStore != nil {
		return 0, d.NoStore
	}
	if parked, err := lastParkedAbort(ctx, d.system.Sink, id, after); err != nil || parked != 0 {
		return parked, err
	}
	ended, err := d.system.Sink.Endings().Of(ctx, id)
	return ended.UpTo, err
}

// Replayed is a letter that is back in RAW.
type Replayed struct {
	Sequence    uint64 `json:"sequence"`
	NewSequence uint64 `json:"new_sequence"`
	Subject     string `json:"subject"`
}

// Replay sends each letter to RAW, and then removes it. Whatever fails, a message is
// left in RAW, as a letter, or both. If ctx ends, it stops between two letters.
func (d DeadLetters) Replay(ctx context.Context, plan ReplayPlan) iter.Seq2[Replayed, error] {
	if err := d.system.Broker.CheckMayChange(ctx); err != nil {
		return iterate.Failure[Replayed](err)
	}
	return iterate.Flatten(iterate.OneByOne(iterate.Each(plan.letters), func(planned events.LetterSummary) ([]Replayed, error) {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		replayed, err := d.replayOne(context.WithoutCancel(ctx), planned)
		if errors.Is(err, deadletter.ErrBroken) {
			return nil, nil
		}
		return []Replayed{replayed}, err
	}))
}

func (d DeadLetters) replayOne(ctx context.Context, planned events.LetterSummary) (Replayed, error) {
	sequence := planned.Sequence
	letter, err := d.letters.Read(ctx, planned)
	if errors.Is(err, deadletter.ErrBroken) {
		d.passOver(letter.LetterSummary) // A listing does not read a file to its end.
	}
	if err != nil {
		return Replayed{}, explainLetter(sequence, err)
	}
	stored, err := d.send(ctx, letter)
	if err != nil {
		return Replayed{}, err
	}
	if err := d.letters.Delete(ctx, planned); err != nil {
		return Replayed{}, fmt.Errorf("letter %d was sent, but not removed: %w", sequence, err)
	}
	return Replayed{sequence, stored, letter.Subject}, nil
}

// send looks for an abort again, and once more if one comes or is trimmed meanwhile.
func (d DeadLetters) send(ctx context.Context, letter events.DeadLetter) (uint64, error) {
	const tries = 3
	for try := 1; ; try++ {
		lastAbort, err := d.checkNotAborted(ctx, letter.LetterSummary)
		if err != nil {
			return 0, err
		}
		stored, err := d.system.Broker.Replay(ctx, letter, lastAbort)
		if err == nil {
			return stored, nil
		}
		if !errors.Is(err, broker.ErrBusy) || try == tries {
			return 0, fmt.Errorf("%s did not acknowledge letter %d, which is kept: %w", broker.RawStream, letter.Sequence, err)
		}
	}
}

// lastParkedAbort returns the sequence of the partition's latest parked abort after a
// sequence, or 0.
func lastParkedAbort(ctx context.Context, s *sink.Site, id partition.ID, after uint64) (last uint64, err error) {
	log, err := parking.Open(ctx, s.Store, id)
	if err != nil {
		return 0, err
	}
	// A partition with a damaged file stays parked until a discard, which drops a replayed letter too.
	_, err = log.Sound(ctx, after, func(messages []events.Message) bool {
		for _, msg := range messages {
			if msg.Kind == events.Abort && msg.Defect == nil {
				last = msg.Sequence
			}
		}
		return true
	})
	return last, err
}
