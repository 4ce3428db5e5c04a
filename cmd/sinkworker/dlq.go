package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/sinkworker/sinkworker/internal/deadletter"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/ops"
	"github.com/sinkworker/sinkworker/internal/partition"
)

func (a *app) dlqCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "dlq",
		Short: "List, show, replay and drop rejected messages",
		Long: `Every rejected message is kept whole, as a dead letter: in RAW_DLQ or, if that cannot
keep it, in the store. It is named by the sequence that it had in RAW, which its
rejected event also gives. It stays until its partition has been finalized or
discarded for 14 days, or is deleted, or until dlq rm drops it.`,
		Example: "  sinkworker dlq ls\n  sinkworker dlq replay --reason missing_rows",
		Args:    cobra.NoArgs,
		RunE:    func(*cobra.Command, []string) error { return errors.New("dlq needs a command: ls, show, replay or rm") },
	}
	cmd.AddCommand(a.dlqLsCommand(), a.dlqShowCommand(), a.dlqReplayCommand(), a.dlqRmCommand())
	return cmd
}

// addLetterFlags adds the flags that pick dead letters, beside those of a selection.
func addLetterFlags(cmd *cobra.Command, filter *ops.LetterFilter) {
	cmd.Flags().Func("reason", "only letters rejected for this `REASON`, such as missing_rows", func(reason string) error {
		filter.Reason = events.Reason(reason)
		if known := append(slices.Clip(events.Reasons), deadletter.Damaged, deadletter.Unreadable); !slices.Contains(known, filter.Reason) {
			return fmt.Errorf("give one of %s", known)
		}
		return nil
	})
	cmd.Flags().Func("older-than", "only letters received longer ago than this `DURATION`, such as 720h", func(text string) error {
		var age durationFlag
		err := age.Set(text)
		filter.Before = time.Now().Add(-time.Duration(age))
		return err
	})
}

// letterChoice is how a command that changes letters is told which.
type letterChoice struct {
	filter ops.LetterFilter
	all    bool
	named  []uint64
}

// changeLetters completes a command that does work with the chosen letters.
func (a *app) changeLetters(cmd *cobra.Command, verb string, work func(context.Context, ops.DeadLetters, letterChoice) error) *cobra.Command {
	var choice letterChoice
	addLetterFlags(cmd, &choice.filter)
	cmd.Flags().BoolVar(&choice.all, "all", false, verb+" every letter")
	cmd.Args = cobra.ArbitraryArgs
	return runner[ops.DeadLetters]{
		job: true,
		check: func(sel partition.Selection) (err error) {
			choice.filter.Selection = sel
			choice.named, err = choice.namedSequences(cmd.Flags().Args(), verb)
			return err
		},
		open:   a.openLetters,
		latest: a.latestOfLetters,
		work: func(ctx context.Context, letters ops.DeadLetters, sel partition.Selection) error {
			choice.filter.Selection = sel
			return work(ctx, letters, choice)
		},
	}.command(a, cmd)
}

// namedSequences checks that letters are picked in exactly one way.
func (c letterChoice) namedSequences(args []string, verb string) ([]uint64, error) {
	switch named, filtered := len(args) > 0, c.filter != (ops.LetterFilter{}); {
	case !named && !filtered && !c.all:
		return nil, misuse("say which letters to %s: sequences, flags such as --reason, or --all", verb)
	case named && (filtered || c.all), filtered && c.all:
		return nil, misuse("pick the letters in one way only: sequences, flags such as --reason, or --all")
	}
	var sequences []uint64
	for _, arg := range args {
		sequence, err := parseSequence(arg)
		if err != nil {
			return nil, err
		}
		sequences = append(sequences, sequence)
	}
	return sequences, nil
}

func (a *app) latestOfLetters(ctx context.Context, letters ops.DeadLetters, asked partition.Selection) (partition.Selection, error) {
	letters.PassedOver = nil
	sel, err := letters.ResolveLatest(ctx, asked)
	a.noteLatest(asked, sel)
	return sel, err
}

func parseSequence(text string) (uint64, error) {
	sequence, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		return 0, misuse("%s is not a sequence; give a number that `sinkworker dlq ls` prints", partition.Quote(text))
	}
	return sequence, nil
}

// openLetters goes on without the store, since most letters are in the broker.
func (a *app) openLetters(ctx context.Context) (ops.DeadLetters, error) {
	system, err := a.openSystem(ctx)
	if err != nil {
		return ops.DeadLetters{}, err
	}
	letters := system.DeadLetters(ctx)
	if letters.NoStore != nil {
		a.log.Warn("leaving out any dead letters that are in the store; give this command the workers' RAW_SINK variables", "cause", letters.NoStore)
	}
	letters.PassedOver = func(letter events.LetterSummary) {
		a.log.Warn("passing over a dead letter", "sequence", letter.Sequence, "cause", letter.Detail)
	}
	return letters, nil
}
