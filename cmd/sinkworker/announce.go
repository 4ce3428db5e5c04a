package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/sinkworker/sinkworker/internal/partition"
)

type announceOptions struct {
	selection      selection
	latest, asJSON bool
}

func (a *app) announceCommand() *cobra.Command {
	var opts announceOptions
	cmd := &cobra.Command{
		Use:   "announce [PREFIX]",
		Short: "Publish the finalized events of stored partitions again",
		Long: `Publish a partition.finalized event for each stored partition, whichever tool wrote
it, and print its path. Every loader gets the event, with the ID that it had before.

Use it to fill a new loader once the events have expired. A partition whose
metadata is damaged is passed over, and makes the exit status 1.`,
		Example: "  sinkworker announce google_ads/customer_id=1234567890\n  sinkworker announce --logical-date 2024-06-01 --latest",
		Args:    cobra.MaximumNArgs(1),
		RunE:    a.job(func(ctx context.Context, args []string) error { return a.announce(ctx, opts, args) }),
	}
	opts.selection.addTo(cmd)
	cmd.Flags().BoolVar(&opts.latest, "latest", false, "only the last run of each source, customer, query and date")
	addJSONFlag(cmd, &opts.asJSON)
	return cmd
}

func (a *app) announce(ctx context.Context, opts announceOptions, args []string) error {
	sel, err := opts.selection.within(args)
	if err != nil {
		return err
	}
	system, err := a.openSystem(ctx)
	if err != nil {
		return err
	}
	sel, err = a.resolveLatest(ctx, system.Sink, sel)
	if err != nil {
		return err
	}
	announced := a.out.countItems("announcing", unknownTotal)
	defer announced.stop()

	var passedOver int
	for next, err := range system.Announce(ctx, sel, opts.latest) {
		if err != nil {
			return err
		}
		if next.Damage != nil {
			passedOver++
			a.out.note("%s: %v", next.ID, next.Damage)
			continue
		}
		announced.advance()
		if err := a.out.result(opts.asJSON, next.Data, next.Data.Path); err != nil {
			return err
		}
	}
	announced.stop()

	switch n := announced.done.Load(); {
	case passedOver > 0:
		return fmt.Errorf("announced %s, and passed over %d with damage", plural(n, "partition"), passedOver)
	case n == 0 && sel != partition.Selection{}:
		return errNoMatch(system.Sink)
	default:
		a.out.note("Announced %s.", plural(n, "partition"))
		return nil
	}
}
