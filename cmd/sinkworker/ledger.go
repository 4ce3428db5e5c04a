package main

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/sinkworker/sinkworker/internal/ledger"
	"github.com/sinkworker/sinkworker/internal/ledger/audit"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink"
)

func (a *app) ledgerCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ledger",
		Short: "Show the record of finalized and deleted partitions",
		Long: `The ledger is an append-only record in the store. Each of its files names the SHA-256
of the one before, and sinkworker verify checks it. See docs/7-audit-and-delete.md.`,
		Example: "  sinkworker ledger head\n  sinkworker ledger ls --customer-id 1234567890",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(a.ledgerHeadCommand(), a.ledgerLsCommand(), a.ledgerReindexCommand())
	return cmd
}

func (a *app) ledgerReindexCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "reindex",
		Short: "Build the ledger's index anew",
		Long: `Delete the index, and build it again from the chain, which does not change. Use it when
sinkworker verify finds the index damaged. Workers may go on running.`,
		Example: "  sinkworker ledger reindex",
		Args:    cobra.NoArgs,
		RunE:    a.job(func(ctx context.Context, _ []string) error { return a.ledgerReindex(ctx) }),
	}
}

func (a *app) ledgerReindex(ctx context.Context) error {
	system, err := a.openSystem(ctx)
	if err != nil {
		return err
	}
	if err := ledger.Reindex(ctx, system.Sink.Store); err != nil {
		return err
	}
	a.out.note("Rebuilt the index in %s", system.Sink.URI())
	return nil
}

func (a *app) ledgerHeadCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "head",
		Short: "Print the hash to keep elsewhere",
		Long: `Print the SHA-256 of the ledger's last file. Kept where the store's users cannot
change it, it lets sinkworker verify --head show that nothing recorded so far has changed.`,
		Example: "  sinkworker ledger head >> heads.txt",
		Args:    cobra.NoArgs,
		RunE:    a.action(func(ctx context.Context, _ []string) error { return a.ledgerHead(ctx, asJSON) }),
	}
	addJSONFlag(cmd, &asJSON)
	return cmd
}

func (a *app) ledgerHead(ctx context.Context, asJSON bool) error {
	s, err := a.openToRead(ctx)
	if err != nil {
		return err
	}
	head, err := ledger.Head(ctx, s.Store)
	if err != nil {
		return err
	}
	if head.Damage != nil {
		return fmt.Errorf("%s: %w; see `sinkworker verify`", head.Name(), head.Damage)
	}
	return a.out.result(asJSON, struct {
		Head    string    `json:"head"`
		Number  uint64    `json:"number"`
		Path    string    `json:"path"`
		Written time.Time `json:"written_at"`
	}{head.SHA256, head.Number, head.Name(), head.Written()}, head.SHA256)
}

func (a *app) ledgerLsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "ls [PREFIX]",
		Short:   "List the ledger's entries",
		Long:    "Print the selected entries in the order in which they were recorded. It reads the\nwhole chain, and does not check it.",
		Example: "  sinkworker ledger ls --customer-id 1234567890 --json",
	}
	return runner[*sink.Site]{open: a.openToRead, latest: a.resolveLatest, work: a.ledgerLs}.command(a, cmd)
}

func (a *app) ledgerLs(ctx context.Context, s *sink.Site, sel partition.Selection) error {
	const format = "%-20s  %-9s  %10v  %9s  %s"
	heading := fmt.Sprintf(format, "TIME", "ACTION", "ROWS", "SIZE", "PATH")
	_, err := printRows(a, table{activity: "listing", heading: heading}, audit.Entries(ctx, s, sel), func(e ledger.Entry) row {
		line := fmt.Sprintf(format, timestamp(e.Time), e.Action, e.RecordCount, compactSize(e.PayloadBytes), e.Path())
		if e.Action == ledger.Deleted {
			line += fmt.Sprintf("  by %s: %s", e.By, e.Reason)
		}
		if e.PrunedFor != "" {
			line += fmt.Sprintf(" (pruned for %s)", e.PrunedFor)
		}
		return rowOf(struct {
			ledger.Entry
			Path string `json:"path"`
		}{e, e.Path()}, "%s", line)
	})
	return err
}
