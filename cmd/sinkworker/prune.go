package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"runtime/debug"
	"slices"

	"github.com/spf13/cobra"

	"github.com/sinkworker/sinkworker/internal/ops"
	"github.com/sinkworker/sinkworker/internal/partition"
)

func (a *app) pruneCommand() *cobra.Command {
	var opts deleteOptions
	var policy ops.Policy
	cmd := &cobra.Command{
		Use:   "prune [PREFIX] --keep N",
		Short: "Delete superseded runs, on the record",
		Long: `List each run of the selected keys, with why it stays or that it would go. A key keeps
its N latest runs, and also its latest run that has rows. With --yes, delete the others
as sinkworker delete does, with the run that superseded them in the ledger and the event.
It then only counts the runs that stay as they should; --json lists all.

It first reads the runs that stay. If one is damaged, it leaves that key alone and exits
with 1. If it is stopped or fails, run it again. See docs/7-audit-and-delete.md.`,
		Example: "  sinkworker prune --keep 2 --older-than 7d\n  sinkworker prune --keep 2 --older-than 7d --yes",
	}
	cmd.Flags().IntVar(&policy.Keep, "keep", 0, "keep each key's `N` latest runs")
	addDurationFlag(cmd, &policy.OlderThan, "older-than", 0, "prune only runs that were finalized longer ago")
	opts.addTo(cmd)
	return runner[ops.System]{
		job: true,
		check: func(sel partition.Selection) error {
			opts.By, opts.Reason = cmp.Or(opts.By, login()), cmp.Or(opts.Reason, fmt.Sprint("superseded; prune --keep ", policy.Keep))
			switch {
			case policy.Validate() != nil:
				return misuse("%w; give --keep 1 or more", policy.Validate())
			case sel.WantsLatest():
				return misuse("a prune never takes a latest run; give another run's ID, or no --run-id")
			case opts.Validate() != nil:
				return usageError{opts.Validate()}
			}
			return nil
		},
		open: a.openSystem,
		work: func(ctx context.Context, system ops.System, sel partition.Selection) error {
			opts.Selection = sel
			return a.prune(ctx, system, opts, policy)
		},
	}.command(a, cmd)
}

// pruneMemory is above what a prune holds, whatever the store's size. Without a limit the
// collector would let the heap grow to twice its peak.
const pruneMemory = 80 << 20

func (a *app) prune(ctx context.Context, system ops.System, opts deleteOptions, policy ops.Policy) error {
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(pruneMemory)
	}
	opts.Note = func(text string) { a.out.note("%s", text) }
	activity := "listing"
	if opts.yes {
		activity = "pruning"
	}
	count, bytes := map[ops.PruneAction]int{}, map[ops.PruneAction]int64{}
	keptFor := map[ops.Why]int{}
	results := system.Prune(ctx, ops.PruneRequest{DeleteRequest: opts.DeleteRequest, Policy: policy, Act: opts.yes})
	listed, err := printRows(a, table{activity: activity}, results, func(p ops.Pruned) row {
		count[p.Action]++
		bytes[p.Action] += p.Bytes
		if p.Action == ops.Stays && slices.Contains(ordinaryReasons, p.Why) {
			if keptFor[p.Why]++; opts.yes {
				return row{object: p}
			}
		}
		return rowOf(p, "%-11s  %9s  %s  %s", p.Action, compactSize(p.Bytes), p.Path, explainPruned(p))
	})
	if err != nil {
		opts.noteUnfinished(a, err, "Pruned "+plural(count[ops.WasPruned], "partition"))
		return err
	}
	for _, why := range ordinaryReasons {
		if keptFor[why] > 0 {
			a.out.note("Kept %s: %s.", plural(keptFor[why], "partition"), pruneReasons[why])
		}
	}
	switch kept := fmt.Sprintf("%s, of %s", plural(count[ops.Stays], "partition"), byteSize(bytes[ops.Stays])); {
	case listed == 0:
		return errNoMatch(system.Sink)
	case count[ops.WasPruned] > 0:
		a.out.note("Pruned %s, of %s. Kept %s.", plural(count[ops.WasPruned], "partition"), byteSize(bytes[ops.WasPruned]), kept)
	case count[ops.WouldPrune] > 0:
		a.out.note("Nothing was changed. Add --yes to prune %s for good and free %s. That keeps %s.",
			plural(count[ops.WouldPrune], "partition"), byteSize(bytes[ops.WouldPrune]), kept)
	default:
		a.out.note("There is nothing to prune. Kept %s.", kept)
	}
	if err := opts.seeToVersions(ctx, a, system); err != nil {
		return err
	}
	if failed := count[ops.Failed]; failed > 0 {
		return fmt.Errorf("%s failed; cure what each says, and run this again", plural(failed, "item"))
	}
	return nil
}

func explainPruned(p ops.Pruned) string {
	switch {
	case p.Problem != "":
		return p.Problem
	case p.PrunedFor != "":
		return "superseded by " + string(p.PrunedFor)
	}
	return pruneReasons[p.Why]
}

// ordinaryReasons are those for which most of a store stays, and that ask nothing of anyone.
var ordinaryReasons = []ops.Why{ops.Latest, ops.AmongLatest, ops.LatestWithRows, ops.TooYoung, ops.NotSelected}

var pruneReasons = map[ops.Why]string{
	ops.Latest:         "the latest run",
	ops.AmongLatest:    "among the latest runs",
	ops.LatestWithRows: "the latest run that has rows",
	ops.LatestByTime:   "fetched after a run whose ID lay in the future; delete that one",
	ops.TooYoung:       "finalized too recently",
	ops.Superseded:     "deleted meanwhile",
	ops.NotSelected:    "not the selected run",
	ops.NotFinalized:   "not finalized",
	ops.BeingDeleted:   "its deletion is unfinished; run sinkworker delete on it again",
	ops.KeyInDoubt:     "another run of its key has failed",
	ops.KeyChanged:     "a run that was to stay has just been deleted",
}
