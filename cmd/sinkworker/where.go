package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/plan"
	"github.com/sinkworker/sinkworker/internal/query"
)

func (a *app) whereCommand() *cobra.Command {
	return runner[query.System]{open: a.openToAsk, work: a.where}.command(a, &cobra.Command{
		Use:   "where [PREFIX]",
		Short: "Tell each partition's state, and why",
		Long: `Print each selected partition of which anything is known: first the finalized ones,
and then those that are deleted, parked, rejected, aborted or unfinished.
A planned key that was never sent is not among them; sinkworker wait names those.

It asks the store and the broker, and says so if it had to do without one.`,
		Example: "  sinkworker where --run-id latest\n  sinkworker where google_ads/customer_id=1234567890 --logical-date 2024-06-01 --json",
	})
}

func (a *app) where(ctx context.Context, system query.System, sel partition.Selection) error {
	q, err := system.Open(ctx, sel)
	if err != nil {
		return err
	}
	a.noteLatest(sel, q.Selection)
	shown := table{activity: "looking", heading: fmt.Sprintf(whereFormat, "STATE", "PATH")}
	found, err := printRows(a, shown, q.Partitions(ctx), func(r query.Row) row { return rowOfWhereabouts(r.Whereabouts) })
	if err == nil && found == 0 && !a.notePlanned(ctx, system, q.Selection) {
		a.out.note("Nothing is known of such a partition in %s", system.Sink.URI())
	}
	return cmp.Or(err, a.noteUnchecked(q.Unchecked))
}

// notePlanned says so if the run that sel names lacks planned keys that sel picks, and reports whether it does.
func (a *app) notePlanned(ctx context.Context, system query.System, sel partition.Selection) bool {
	run := partition.RunID(sel.Selector[partition.Run])
	if run == "" || sel.WantsLatest() {
		return false
	}
	progress, _, err := system.Plan(ctx, run)
	if err != nil {
		if !errors.Is(err, plan.ErrNoPlan) {
			a.out.note("Could not check the plan: %s.", err)
		}
		return false
	}
	missing := 0
	for key := range progress.Unmet() {
		if sel.Matches(partition.ID{Key: key, RunID: run}) {
			missing++
		}
	}
	switch summary := progress.Summary(); {
	case missing == 0 || summary.Complete():
		return false
	case summary.Withdrawn != nil:
		a.out.note("Run %s lacks %s of this selection, and was withdrawn.", run, plural(missing, "planned key"))
	default:
		a.out.note("Run %s lacks %s of this selection. To list all that it lacks: sinkworker wait --run-id %[1]s --timeout 1s", run, plural(missing, "planned key"))
	}
	return true
}
