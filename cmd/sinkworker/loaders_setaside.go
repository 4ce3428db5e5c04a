package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/claim"
	"github.com/sinkworker/sinkworker/internal/loaders"
	"github.com/sinkworker/sinkworker/internal/ops"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/query"
)

func nameAndPrefix(cmd *cobra.Command, args []string) error {
	if len(args) < 1 || len(args) > 2 {
		return fmt.Errorf("loaders %s takes a loader's NAME, and may take a PREFIX", cmd.Name())
	}
	return nil
}

// addForceFlag accepts a flag that has no effect, since nothing is refused for want of it.
func addForceFlag(cmd *cobra.Command) {
	cmd.Flags().Bool("force", false, "")
	cmd.Flags().Lookup("force").Hidden = true
}

func (a *app) recipient(name string) loaders.Recipient {
	return loaders.Recipient{Name: name, Note: func(text string) { a.out.note("%s", text) }}
}

// openForLatest is resolveLatest for a command that needs the store for nothing else.
func (a *app) openForLatest(ctx context.Context, sel partition.Selection) (partition.Selection, error) {
	if !sel.WantsLatest() {
		return sel, nil
	}
	system, err := a.openAnySystem(ctx)
	if err == nil {
		err = claim.Check(ctx, system.Broker, system.Sink)
	}
	if err != nil {
		return sel, err
	}
	return a.resolveLatestBy(ctx, query.System.LatestOnRecord, system.Sink, sel)
}

func (a *app) loadersShowCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "show NAME [PREFIX]",
		Short:   "List all that a loader has set aside",
		Example: "  sinkworker loaders show warehouse --json",
		Args:    nameAndPrefix,
	}
	return runner[*broker.Broker]{
		open: func(context.Context) (*broker.Broker, error) { return a.connectAsWorker() },
		work: func(ctx context.Context, b *broker.Broker, sel partition.Selection) error {
			sel, err := a.openForLatest(ctx, sel)
			if err != nil {
				return err
			}
			_, err = printRows(a, table{activity: "listing"}, loaders.ListSetAside(ctx, b, cmd.Flags().Arg(0), sel), func(entry loaders.SetAside) row {
				return rowOf(entry, "%s", describeSetAside(entry))
			})
			return err
		},
	}.command(a, cmd)
}

func (a *app) loadersRetryCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "retry NAME [PREFIX]",
		Short: "Give a loader the events that it has set aside again",
		Long: `Send a loader each event that it has set aside, made anew from the store and with a
fresh count of deliveries. For a partition that has been deleted that is its deletion,
if the loader takes those. An entry stays until the loader has settled its event.
One for which no event can be made makes the exit status 1.`,
		Example: "  sinkworker loaders retry warehouse\n  sinkworker loaders retry warehouse --customer-id 1234567890",
		Args:    nameAndPrefix,
	}
	addForceFlag(cmd)
	return runner[ops.System]{
		job:  true,
		open: a.openSystem,
		work: func(ctx context.Context, system ops.System, sel partition.Selection) error {
			return a.retryLoader(ctx, system, sel, a.recipient(cmd.Flags().Arg(0)))
		},
	}.command(a, cmd)
}

func (a *app) retryLoader(ctx context.Context, system ops.System, sel partition.Selection, to loaders.Recipient) error {
	sel, err := a.resolveLatestBy(ctx, query.System.LatestOnRecord, system.Sink, sel)
	if err != nil {
		return err
	}
	tally := map[loaders.RetryAction]int{}
	_, err = printRows(a, table{activity: "retrying"}, loaders.Retry(ctx, system.Broker, system.Sink, to, sel), func(r loaders.Retried) row {
		tally[r.Action]++
		line := fmt.Sprintf("%-11s  %s", r.Action, r.Name())
		if r.Problem != "" {
			line += "  " + r.Problem
		}
		return rowOf(r, "%s", line)
	})
	if err != nil {
		return err
	}
	if n := tally[loaders.NotResent]; n > 0 {
		return fmt.Errorf("retried %s, and kept %d that cannot be; `sinkworker loaders rm %s --set-aside` drops those", plural(tally[loaders.Resent], "event"), n, to.Name)
	}
	a.out.note("Retried %s.", plural(tally[loaders.Resent], "event"))
	return nil
}

type loadersRmOptions struct {
	selection selection
	setAside  bool
}

func (a *app) loadersRmCommand() *cobra.Command {
	var opts loadersRmOptions
	cmd := &cobra.Command{
		Use:   "rm NAME [PREFIX]",
		Short: "Forget a loader, or only what it has set aside",
		Long: `Make the broker forget a loader: its place, and what it has set aside. Stop it first,
or it subscribes anew, and is owed all that a new loader is.

With --set-aside the loader stays, and only the selected entries are dropped.`,
		Example: "  sinkworker loaders rm old-warehouse\n  sinkworker loaders rm warehouse --set-aside --to-date 2024-05-31",
		Args:    nameAndPrefix,
		RunE:    a.job(func(ctx context.Context, args []string) error { return a.removeLoader(ctx, opts, args) }),
	}
	opts.selection.addTo(cmd)
	cmd.Flags().BoolVar(&opts.setAside, "set-aside", false, "keep the loader, and drop what it has set aside")
	return cmd
}

func (a *app) removeLoader(ctx context.Context, opts loadersRmOptions, args []string) error {
	name := args[0]
	sel, err := a.selected(opts.selection, args[1:])
	if err != nil {
		return err
	}
	if !opts.setAside && sel != (partition.Selection{}) {
		return misuse("a loader is removed whole; name one only, or add --set-aside to drop the selected entries")
	}
	b, err := a.connectAsWorker()
	if err != nil {
		return err
	}
	if opts.setAside {
		if sel, err = a.openForLatest(ctx, sel); err != nil {
			return err
		}
		dropped, err := loaders.DropSetAside(ctx, b, name, sel)
		if err == nil {
			a.out.note("Dropped %s that %s had set aside.", plural(dropped, "event"), name)
		}
		return err
	}
	if err := loaders.Remove(ctx, b, name); err != nil {
		return err
	}
	a.out.note("Removed the loader %s.", name)
	return nil
}
