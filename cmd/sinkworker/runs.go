package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/sinkworker/sinkworker/internal/iterate"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/query"
)

func (a *app) runsCommand() *cobra.Command {
	var limit int
	var pipeline string
	cmd := runner[query.System]{
		pipeline: &pipeline,
		check: func(partition.Selection) error {
			if limit < 1 {
				return misuse("--limit must be 1 or more")
			}
			return nil
		},
		open: a.openToAsk,
		work: func(ctx context.Context, system query.System, sel partition.Selection) error {
			return a.runs(ctx, system, pipeline, sel, limit)
		},
	}.command(a, &cobra.Command{
		Use:   "runs [PREFIX]",
		Short: "Count the partitions of the latest runs",
		Long: `Print the latest runs, newest first, with their partitions counted by state.
A selection narrows what is counted, but a plan is always judged whole. sinkworker where
names a run's partitions, and sinkworker wait those that it lacks.`,
		Example: "  sinkworker runs\n  sinkworker runs --pipeline nightly\n  sinkworker runs --customer-id 1234567890 --limit 3 --json",
	})
	cmd.Flags().IntVar(&limit, "limit", 20, "print at most `N` runs")
	return cmd
}

const runsFormat = "%-24v  %9v  %10v  %8v  %7v  %6v  %7v  %12v  %9v  %-20v  %v"

func (a *app) runs(ctx context.Context, system query.System, pipeline string, sel partition.Selection, limit int) (err error) {
	var runs []query.Run
	var unchecked []query.Unchecked
	if pipeline == "" {
		runs, unchecked, err = system.Runs(ctx, sel, limit)
	} else {
		runs, unchecked, err = system.RunsOf(ctx, pipeline, sel, limit)
	}
	if err != nil {
		return err
	}
	if len(runs) == 0 {
		a.out.note("There is no such run in %s", system.Sink.URI())
	}
	heading := fmt.Sprintf(runsFormat, "RUN", "FINALIZED", "UNFINISHED", "REJECTED", "ABORTED", "PARKED", "DELETED", "ROWS", "SIZE", "LAST FINALIZED", "PLAN")
	if _, err := printRows(a, table{activity: "counting", heading: heading}, iterate.Each(runs), rowOfRun); err != nil {
		return err
	}
	for _, r := range runs {
		if r.Lost > 0 {
			a.out.note("Run %s has lost the files of %s; see sinkworker verify.", r.Run, plural(int(r.Lost), "partition"))
		}
	}
	return a.noteUnchecked(unchecked)
}

func rowOfRun(r query.Run) row {
	last := "-"
	if !r.Last.IsZero() {
		last = timestamp(r.Last)
	}
	return rowOf(r, runsFormat, r.Run, r.Finalized, r.Unfinished, r.Rejected, r.Aborted, r.Parked, r.Deleted, r.Rows, compactSize(r.Bytes), last, describePlan(r.PlanCounts))
}

func describePlan(p *query.PlanCounts) string {
	switch {
	case p == nil:
		return "-"
	case p.Complete && p.Repaired > 0:
		return fmt.Sprintf("%s: complete, %d repaired", p.Pipeline, p.Repaired)
	case p.Complete:
		return p.Pipeline + ": complete"
	case p.Withdrawn != nil:
		return p.Pipeline + ": withdrawn"
	default:
		return fmt.Sprintf("%s: lacks %d of %d", p.Pipeline, p.Missing, p.Planned)
	}
}
