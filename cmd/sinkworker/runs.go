package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/sinkworker/sinkworker/internal/admin"
	"github.com/sinkworker/sinkworker/internal/partition"
)

type runsOptions struct {
	question
	limit int
}

func (a *app) runsCommand() *cobra.Command {
	var opts runsOptions
	cmd := &cobra.Command{
		Use:   "runs [PREFIX]",
		Short: "Count the partitions of the latest runs",
		Long: `Print the latest runs, newest first, with their partitions counted by state.
A selection narrows what is counted. sinkworker where names a run's partitions, and
sinkworker wait those that it lacks.`,
		Example: "  sinkworker runs\n  sinkworker runs --customer-id 1234567890 --limit 3 --json",
		Args:    cobra.MaximumNArgs(1),
		PreRunE: func(*cobra.Command, []string) error {
			if opts.limit < 1 {
				return misuse("--limit must be 1 or more")
			}
			return nil
		},
		RunE: a.asking(&opts.question, func(ctx context.Context, system admin.System, sel partition.Selection) error {
			return a.runs(ctx, system, sel, opts)
		}),
	}
	opts.addTo(cmd)
	cmd.Flags().IntVar(&opts.limit, "limit", 20, "print at most `N` runs")
	return cmd
}

const runsFormat = "%-24v  %9v  %10v  %8v  %7v  %6v  %7v  %12v  %9v  %v"

func (a *app) runs(ctx context.Context, system admin.System, sel partition.Selection, opts runsOptions) error {
	runs, unchecked, err := system.Runs(ctx, sel, opts.limit)
	if err != nil {
		return err
	}
	if len(runs) == 0 {
		a.out.note("There is no such run in %s", system.Sink.URI())
	} else if !opts.asJSON {
		err = a.out.heading(fmt.Sprintf(runsFormat, "RUN", "FINALIZED", "UNFINISHED", "REJECTED", "ABORTED", "PARKED", "DELETED", "ROWS", "SIZE", "LAST FINALIZED"))
	}
	for _, r := range runs {
		if err == nil {
			err = a.out.result(opts.asJSON, r, runLine(r))
		}
	}
	if err != nil {
		return err
	}
	return a.noteUnchecked(unchecked)
}

func runLine(r admin.Run) string {
	last := "-"
	if !r.Last.IsZero() {
		last = timestamp(r.Last)
	}
	return fmt.Sprintf(runsFormat, r.Run, r.Finalized, r.Unfinished, r.Rejected, r.Aborted, r.Parked, r.Deleted, r.Rows, compactSize(r.Bytes), last)
}
