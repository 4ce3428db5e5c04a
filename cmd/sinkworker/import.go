package main

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sinkworker/sinkworker/internal/claim"
	"github.com/sinkworker/sinkworker/internal/intake"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/query"
)

func (a *app) importCommand() *cobra.Command {
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:   "import DIR",
		Short: "Send the partitions that another tool wrote to a folder",
		Long: `Send each finalized partition under DIR, which is laid out as a store is, with its run
ID and metadata. A worker stores it with a digest, and announces it.

Those that the store has are left out, so a second run sends only what is missing.
One that is damaged, unfinished or refused is named, and makes the exit status 1.`,
		Example: "  sinkworker import old/raw\n  sinkworker import old/raw --from-date 2024-01-01 --json",
		Args:    exactlyOne("DIR"),
	}
	addDurationFlag(cmd, &timeout, "timeout", 5*time.Minute, "longest wait for the broker or a verdict; 0 for no limit")
	return runner[query.System]{
		job:   true,
		check: func(partition.Selection) error { return checkFolder(cmd.Flags().Arg(0)) },
		open:  a.openToAsk,
		work: func(ctx context.Context, system query.System, sel partition.Selection) error {
			return a.importFolder(ctx, system, sel, cmd.Flags().Arg(0), timeout)
		},
	}.command(a, cmd)
}

func checkFolder(dir string) error {
	if strings.Contains(dir, "://") {
		return misuse("import reads only a local folder; copy %s to one first", dir)
	}
	info, err := os.Stat(dir)
	if err == nil && !info.IsDir() {
		return misuse("%s is a file; name a folder, or send a file with `sinkworker publish`", dir)
	}
	return err
}

func (a *app) importFolder(ctx context.Context, system query.System, sel partition.Selection, dir string, timeout time.Duration) error {
	b, c, err := a.connectAsExtractor()
	if err != nil {
		return err
	}
	if running, err := anyWorkerLive(ctx, b); err == nil && !running {
		a.out.note("No worker is running, so this will wait; start one with `sinkworker run`.")
	}

	tally := map[intake.ImportStatus]int{}
	var problems int
	unconfirmed := system.Broker == nil || claim.Confirm(ctx, system.Broker, system.Sink) != nil
	if unconfirmed {
		a.out.note("%s is not known to be the workers' store, so all is sent, and what they have already counts as imported.", system.Sink.URI())
	}
	results := intake.Import(callersTrace(ctx), system.Sink, intake.ImportRequest{Dir: dir, Selection: sel, Unconfirmed: unconfirmed, Client: c, Timeout: timeout})
	seen, err := printRows(a, table{activity: "importing"}, results, func(result intake.Imported) row {
		tally[result.Status]++
		if result.Problem == "" {
			return rowOf(result, "%-10s  %s", result.Status, result.Path)
		}
		problems++
		return rowOf(result, "%-10s  %s: %s", result.Status, result.Path, result.Problem)
	})
	if err != nil {
		return err
	}

	summary := fmt.Sprintf("%d imported, %d present, %d deleted", tally[intake.ImportSent], tally[intake.ImportPresent], tally[intake.ImportDeleted])
	switch {
	case len(tally) == 0 && sel != partition.Selection{}:
		return fmt.Errorf("%s has no partition that matches the selection", dir)
	case len(tally) == 0:
		return fmt.Errorf("%s has no partition to import; it should hold SOURCE/customer_id=ID/query_name=NAME/logical_date=DATE/run_id=INSTANT/", dir)
	case problems > 0:
		return fmt.Errorf("%s, and %d damaged, %d unfinished, %d refused", summary, tally[intake.ImportDamaged], tally[intake.ImportUnfinished], tally[intake.ImportRefused])
	}
	a.out.note("%s: %s.", plural(seen, "partition"), summary)
	return nil
}
