package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/sinkworker/sinkworker/internal/deadletter"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/ops"
	"github.com/sinkworker/sinkworker/internal/partition"
)

type dlqLsOptions struct {
	filter ops.LetterFilter
	long   bool
}

func (a *app) dlqLsCommand() *cobra.Command {
	var opts dlqLsOptions
	cmd := &cobra.Command{
		Use:     "ls",
		Short:   "List dead letters",
		Long:    "List dead letters, first those in RAW_DLQ: sequence, time, reason, size and subject.",
		Example: "  sinkworker dlq ls --long\n  sinkworker dlq ls --customer-id 1234567890 --reason missing_rows --json",
		Args:    cobra.NoArgs,
	}
	addLetterFlags(cmd, &opts.filter)
	cmd.Flags().BoolVarP(&opts.long, "long", "l", false, "add the cause and the remedy")
	return runner[ops.DeadLetters]{
		open:   a.openLetters,
		latest: a.latestOfLetters,
		work: func(ctx context.Context, letters ops.DeadLetters, sel partition.Selection) error {
			return a.listLetters(ctx, letters, sel, opts)
		},
	}.command(a, cmd)
}

func (a *app) listLetters(ctx context.Context, letters ops.DeadLetters, sel partition.Selection, opts dlqLsOptions) error {
	opts.filter.Selection = sel
	const format = "%-16v  %-20s  %-17s  %9s  %s"
	heading := fmt.Sprintf(format, "SEQUENCE", "RECEIVED", "REASON", "SIZE", "SUBJECT")
	listed, err := printRows(a, table{activity: "listing", heading: heading}, letters.List(ctx, opts.filter), func(summary events.LetterSummary) row {
		line := fmt.Sprintf(format, summary.Sequence, timestamp(summary.Received), summary.Reason, compactSize(int64(summary.Size)), summary.Subject)
		if opts.long || deadletter.IsBroken(summary) {
			line += "  " + summary.Detail
		}
		return rowOf(summary, "%s", line)
	})
	if err == nil && listed == 0 && a.out.terminal {
		a.out.note("No dead letters to list.")
	}
	return err
}
