package main

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/partition"
)

func (a *app) dlqCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "dlq",
		Short: "List, show and replay rejected messages",
		Long: `Every rejected message is kept whole in RAW_DLQ for 14 days, as a dead letter. It
is named by the sequence that it had in RAW, which its rejected event also gives.`,
		Example: "  sinkworker dlq ls\n  sinkworker dlq replay --reason missing_rows",
		Args:    cobra.NoArgs,
		RunE:    func(*cobra.Command, []string) error { return errors.New("dlq needs a command: ls, show or replay") },
	}
	cmd.AddCommand(a.dlqLsCommand(), a.dlqShowCommand(), a.dlqReplayCommand())
	return cmd
}

// letterFilter is the flags that pick dead letters. Its zero value picks all.
type letterFilter struct {
	selection selection
	reason    events.Reason
}

func (f *letterFilter) addTo(cmd *cobra.Command) {
	f.selection.addTo(cmd)
	cmd.Flags().Func("reason", "only letters rejected for this `REASON`, such as missing_rows", func(reason string) error {
		if f.reason = events.Reason(reason); !slices.Contains(events.Reasons, f.reason) {
			return fmt.Errorf("give one of %s", events.Reasons)
		}
		return nil
	})
}

func (f letterFilter) matches(summary events.LetterSummary) bool {
	id, _, _ := events.ParseSubject(summary.Subject) // It spells out even an invalid identity.
	id.CustomerID = bareCustomerID(id.CustomerID)
	return partition.Selector(f.selection).Matches(id) && (f.reason == "" || f.reason == summary.Reason)
}

// summaries yields the summaries of the letters that f picks, in the order of rejection,
// and counts every letter that it looks at.
func (f letterFilter) summaries(ctx context.Context, b *broker.Broker, seen *progress) iter.Seq2[events.LetterSummary, error] {
	return func(yield func(events.LetterSummary, error) bool) {
		for summary, err := range b.DeadLetters(ctx) {
			seen.done.Add(1)
			if (err != nil || f.matches(summary)) && !yield(summary, err) {
				return
			}
		}
	}
}

func parseSequence(text string) (uint64, error) {
	sequence, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		return 0, misuse("%s is not a sequence; give a number that `sinkworker dlq ls` prints", partition.Quote(text))
	}
	return sequence, nil
}

func fetchLetter(ctx context.Context, b *broker.Broker, sequence uint64) (events.DeadLetter, error) {
	letter, err := b.DeadLetter(ctx, sequence)
	if errors.Is(err, broker.ErrNoMessage) {
		return letter, fmt.Errorf("there is no dead letter %d; it may have been replayed or have expired, and `sinkworker dlq ls` lists the rest", sequence)
	} else if err != nil {
		return letter, fmt.Errorf("dead letter %d: %w", sequence, err)
	}
	return letter, nil
}
