package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/sinkworker/sinkworker/internal/admin"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/partition"
)

func (a *app) dlqCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "dlq",
		Short: "List, show and replay rejected messages",
		Long: `Every rejected message is kept whole for 14 days, as a dead letter: in RAW_DLQ or,
while that is full, in the store. It is named by the sequence that it had in RAW,
which its rejected event also gives.`,
		Example: "  sinkworker dlq ls\n  sinkworker dlq replay --reason missing_rows",
		Args:    cobra.NoArgs,
		RunE:    func(*cobra.Command, []string) error { return errors.New("dlq needs a command: ls, show or replay") },
	}
	cmd.AddCommand(a.dlqLsCommand(), a.dlqShowCommand(), a.dlqReplayCommand())
	return cmd
}

// addLetterFlags adds the flags that pick dead letters.
func addLetterFlags(cmd *cobra.Command, filter *admin.LetterFilter) {
	(*selection)(&filter.Selector).addTo(cmd)
	cmd.Flags().Func("reason", "only letters rejected for this `REASON`, such as missing_rows", func(reason string) error {
		filter.Reason = events.Reason(reason)
		if !slices.Contains(events.Reasons, filter.Reason) {
			return fmt.Errorf("give one of %s", events.Reasons)
		}
		return nil
	})
}

func parseSequence(text string) (uint64, error) {
	sequence, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		return 0, misuse("%s is not a sequence; give a number that `sinkworker dlq ls` prints", partition.Quote(text))
	}
	return sequence, nil
}

// openLetters goes on without the store, since most letters are in the broker.
func (a *app) openLetters(ctx context.Context) (admin.DeadLetters, error) {
	system, err := a.openSystem(ctx)
	if err != nil {
		return admin.DeadLetters{}, err
	}
	letters := system.DeadLetters(ctx)
	if letters.NoStore != nil {
		a.log.Warn("leaving out any dead letters that are in the store; give this command the workers' RAW_SINK variables", "cause", letters.NoStore)
	}
	return letters, nil
}
