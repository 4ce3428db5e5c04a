package admin

import (
	"context"
	"fmt"
	"iter"
	"slices"

	"github.com/sinkworker/sinkworker/internal/broker"
)

// ReplayPlan is the dead letters to send again. It is settled before any is sent, so a
// mistyped sequence sends nothing, and a letter that is rejected again is not sent twice.
type ReplayPlan struct{ sequences []uint64 }

// newReplayPlan puts letters in the order in which RAW first had them. That differs
// from the order of rejection if some waited behind a gap.
func newReplayPlan(sequences []uint64) ReplayPlan {
	return ReplayPlan{slices.Compact(slices.Sorted(slices.Values(sequences)))}
}

// Len returns the number of letters.
func (p ReplayPlan) Len() int { return len(p.sequences) }

// PlanNamed plans to replay letters by their sequences, all of which must exist.
func PlanNamed(ctx context.Context, b *broker.Broker, sequences []uint64) (ReplayPlan, error) {
	for _, sequence := range sequences {
		if _, err := Letter(ctx, b, sequence); err != nil {
			return ReplayPlan{}, err
		}
	}
	return newReplayPlan(sequences), nil
}

// PlanFiltered plans to replay the letters that Letters yields.
func PlanFiltered(ctx context.Context, b *broker.Broker, filter LetterFilter, examined func()) (ReplayPlan, error) {
	var sequences []uint64
	for summary, err := range Letters(ctx, b, filter, examined) {
		if err != nil {
			return ReplayPlan{}, err
		}
		sequences = append(sequences, summary.Sequence)
	}
	return newReplayPlan(sequences), nil
}

// Replayed is a letter that is back in RAW.
type Replayed struct {
	Sequence    uint64 `json:"sequence"`
	NewSequence uint64 `json:"new_sequence"`
	Subject     string `json:"subject"`
}

// Replay sends each letter to RAW, and then removes it. Whatever fails, a message is
// left in RAW, in RAW_DLQ or in both. If ctx ends, it stops between two letters.
func Replay(ctx context.Context, b *broker.Broker, plan ReplayPlan) iter.Seq2[Replayed, error] {
	return func(yield func(Replayed, error) bool) {
		for _, sequence := range plan.sequences {
			if err := ctx.Err(); err != nil {
				yield(Replayed{}, err)
				return
			}
			replayed, err := replayOne(context.WithoutCancel(ctx), b, sequence)
			if !yield(replayed, err) || err != nil {
				return
			}
		}
	}
}

func replayOne(ctx context.Context, b *broker.Broker, sequence uint64) (Replayed, error) {
	letter, err := Letter(ctx, b, sequence)
	if err != nil {
		return Replayed{}, err
	}
	stored, err := b.Replay(ctx, letter)
	if err != nil {
		return Replayed{}, fmt.Errorf("%s did not acknowledge letter %d, which is kept: %w", broker.RawStream, sequence, err)
	}
	if err := b.DeleteDeadLetter(ctx, sequence); err != nil {
		return Replayed{}, fmt.Errorf("letter %d was sent, but not removed: %w", sequence, err)
	}
	return Replayed{sequence, stored, letter.Subject}, nil
}
