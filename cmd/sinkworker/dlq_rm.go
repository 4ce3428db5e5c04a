package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"
)

type dlqRmOptions struct {
	letterChoice
	asJSON bool
}

func (a *app) dlqRmCommand() *cobra.Command {
	var opts dlqRmOptions
	cmd := &cobra.Command{
		Use:   "rm [SEQUENCE...]",
		Short: "Drop dead letters",
		Long: `Drop dead letters for good, from RAW_DLQ and from the store, and print each. A letter
is the only copy of its message, so look first with dlq ls and the same flags.`,
		Example: "  sinkworker dlq rm --reason already_finalized\n  sinkworker dlq rm --all",
		RunE:    a.job(func(ctx context.Context, args []string) error { return a.removeLetters(ctx, opts, args) }),
	}
	opts.addTo(cmd, "drop")
	addJSONFlag(cmd, &opts.asJSON)
	return cmd
}

func (a *app) removeLetters(ctx context.Context, opts dlqRmOptions, args []string) error {
	named, err := opts.namedSequences(args, "drop")
	if err != nil {
		return err
	}
	letters, err := a.selectLetters(ctx, &opts.filter)
	if err != nil {
		return err
	}
	seen := a.out.countItems("listing", unknownTotal)
	picked, err := letters.Pick(ctx, named, opts.filter, seen.advance)
	seen.stop()
	if err != nil {
		return err
	}

	dropped := a.out.countItems("dropping", int64(len(picked)))
	defer dropped.stop()
	for i, letter := range picked {
		if err := letters.Remove(ctx, letter.Sequence); err != nil {
			return fmt.Errorf("stopped after %d of %s: %w", i, plural(len(picked), "letter"), err)
		}
		dropped.advance()
		if err := a.out.result(opts.asJSON, letter, fmt.Sprintf("%d  dropped  %s", letter.Sequence, letter.Subject)); err != nil {
			return err
		}
	}
	dropped.stop()
	a.out.note("Dropped %s.", plural(len(picked), "letter"))
	return nil
}
