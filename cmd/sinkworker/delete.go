package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/user"

	"github.com/spf13/cobra"

	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/iterate"
	"github.com/sinkworker/sinkworker/internal/ops"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/query"
)

// deleteOptions are what delete and prune have in common.
type deleteOptions struct {
	ops.DeleteRequest
	yes, versions bool
}

func (o *deleteOptions) addTo(cmd *cobra.Command) {
	cmd.Flags().StringVar(&o.Reason, "reason", "", "why, as `TEXT` that the ledger keeps for ever")
	cmd.Flags().StringVar(&o.By, "by", "", "the `NAME` of who is responsible (default this login and host)")
	cmd.Flags().BoolVar(&o.versions, "versions", false, "in a versioned bucket, also remove the earlier versions of what is deleted")
	cmd.Flags().BoolVar(&o.yes, "yes", false, "delete them")
}

// noteUnfinished says how far a deletion got before an error.
func (o *deleteOptions) noteUnfinished(a *app, err error, done string) {
	if o.yes && !errors.Is(err, broker.ErrReadOnly) {
		a.out.note("%s. The same command finishes the rest, so run it again.", done)
	}
}

// seeToVersions removes a bucket's earlier versions, or says that they remain.
func (o *deleteOptions) seeToVersions(ctx context.Context, a *app, system ops.System) error {
	if o.versions && o.yes {
		removed, err := system.DeleteVersions(ctx, o.Selection)
		if err != nil {
			return fmt.Errorf("earlier versions remain; the same command removes the rest: %w", err)
		}
		a.out.note("Removed %s.", plural(removed, "earlier version"))
		return nil
	}
	switch keeps, err := system.KeepsVersions(ctx); {
	case o.versions:
	case err != nil:
		a.out.note("If the bucket is versioned, the rows remain in earlier versions. Could not check: %v.", err)
	case keeps:
		a.out.note("The bucket is versioned, so the rows remain in earlier versions. Add --versions to remove those too.")
	}
	return nil
}

func (a *app) deleteCommand() *cobra.Command {
	var opts deleteOptions
	cmd := &cobra.Command{
		Use:   "delete [PREFIX] --reason TEXT",
		Short: "Delete partitions for good, on the record",
		Long: `List the selected partitions, finalized or not. With --yes, record in the ledger who
deletes them, when and why; remove their files, staged rows, dead letters, messages and
earlier events; and publish partition.deleted. Nothing can bring them back under the
same run ID. To delete only superseded runs, see sinkworker prune.

If it is stopped or fails, run it again. See docs/7-audit-and-delete.md.`,
		Example: `  sinkworker delete --customer-id 1234567890 --reason "erasure request 81"
  sinkworker delete --customer-id 1234567890 --reason "erasure request 81" --yes`,
	}
	opts.addTo(cmd)
	return runner[ops.System]{
		job: true,
		check: func(sel partition.Selection) error {
			opts.Selection, opts.By = sel, cmp.Or(opts.By, login())
			return checkDeletion(opts.DeleteRequest, opts.yes)
		},
		open: a.openSystem,
		work: func(ctx context.Context, system ops.System, _ partition.Selection) error {
			return a.delete(ctx, system, opts)
		},
	}.command(a, cmd)
}

// login names whoever runs the command, as well as the system can.
func login() string {
	name := fmt.Sprint("uid ", os.Getuid())
	if current, err := user.Current(); err == nil {
		name = current.Username
	}
	host, _ := os.Hostname() // The name will do without.
	return name + "@" + host
}

func checkDeletion(req ops.DeleteRequest, yes bool) error {
	switch {
	case req.Selection == partition.Selection{}:
		return misuse("say what to delete, with a PREFIX or a selecting flag")
	case req.Selection.WantsLatest() && yes:
		return misuse("the latest run may be another by now, or when this is run again; give the run's ID, which it prints without --yes")
	case req.Validate() != nil:
		return misuse("%w; give --reason", req.Validate())
	}
	return nil
}

func (a *app) delete(ctx context.Context, system ops.System, opts deleteOptions) (err error) {
	if opts.Selection, err = a.resolveLatest(ctx, system.Sink, opts.Selection); err != nil {
		return err
	}
	var targets []query.Target
	if !opts.Selection.WantsLatest() {
		if targets, err = (query.System{Broker: system.Broker, Sink: system.Sink}).Targets(ctx, opts.Selection); err != nil {
			return err
		}
	}
	if len(targets) == 0 {
		return errNoMatch(system.Sink)
	}
	a.noteLatestTargets(targets)
	opts.Note = func(text string) { a.out.note("%s", text) }
	results, activity := iterate.Each(targets), "listing"
	if opts.yes {
		results, activity = system.Delete(ctx, opts.DeleteRequest, targets), "deleting"
	}
	report := deleteReport{yes: opts.yes}
	if _, err := printRows(a, table{activity: activity, total: len(targets)}, results, report.add); err != nil {
		opts.noteUnfinished(a, err, fmt.Sprintf("Deleted %d of %d", report.deleted+report.gone, len(targets)))
		return err
	}
	err = report.conclude(a)
	return errors.Join(err, opts.seeToVersions(ctx, a, system))
}

// noteLatestTargets says, before anything else, how much of a deletion is not superseded.
func (a *app) noteLatestTargets(targets []query.Target) {
	var latest, only int
	for _, t := range targets {
		if t.Latest {
			latest++
		}
		if t.Latest && t.Remaining == "" {
			only++
		}
	}
	if latest > 0 {
		a.out.note("This takes the latest run of %s, and leaves %s with no run at all.", plural(latest, "key"), plural(only, "key"))
	}
}

// deleteReport counts what becomes of a deletion's targets.
type deleteReport struct {
	yes                   bool
	deleted, gone, failed int
}

func (r *deleteReport) add(target query.Target) row {
	action, remark := "would_delete", ""
	if r.yes {
		action = "deleted"
	}
	switch {
	case target.Problem != "":
		action, remark = "failed", "  "+target.Problem
		r.failed++
	case target.Gone:
		action = "gone"
		r.gone++
	case !target.Finalized:
		remark = "  (no finalized files)"
		r.deleted++
	case target.Latest:
		remark = "  (latest)"
		r.deleted++
	default:
		r.deleted++
	}
	return rowOf(struct {
		query.Target
		Action string `json:"action"`
	}{target, action}, "%-12s  %s%s", action, target.Path, remark)
}

func (r *deleteReport) conclude(a *app) error {
	if r.gone > 0 {
		a.out.note("Nothing was left of %s that had been deleted before.", plural(r.gone, "partition"))
	}
	switch {
	case r.deleted > 0 && r.yes:
		a.out.note("Deleted %s.", plural(r.deleted, "partition"))
	case r.deleted > 0:
		a.out.note("Nothing was changed. Add --yes to delete %s for good.", plural(r.deleted, "partition"))
	}
	switch {
	case r.failed > 0 && r.yes:
		return fmt.Errorf("%s failed, and may still hold rows; cure what each says. The same command finishes the rest", plural(r.failed, "item"))
	case r.failed > 0:
		return fmt.Errorf("%s cannot be read, so there may be more", plural(r.failed, "item"))
	}
	return nil
}
