package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"
)

type whereOptions struct {
	selection selection
	asJSON    bool
}

func (a *app) whereCommand() *cobra.Command {
	var opts whereOptions
	cmd := &cobra.Command{
		Use:   "where [PREFIX]",
		Short: "Tell each partition's state, and why",
		Long: `Print each selected partition of which anything is known: first the finalized ones,
and then those that are deleted, parked, rejected, aborted or unfinished.

It asks the store and the broker, and says so if it had to do without one.`,
		Example: "  sinkworker where --run-id latest\n  sinkworker where google_ads/customer_id=1234567890 --logical-date 2024-06-01 --json",
		Args:    cobra.MaximumNArgs(1),
		RunE:    a.action(func(ctx context.Context, args []string) error { return a.where(ctx, opts, args) }),
	}
	opts.selection.addTo(cmd)
	addJSONFlag(cmd, &opts.asJSON)
	return cmd
}

func (a *app) where(ctx context.Context, opts whereOptions, args []string) error {
	sel, err := a.selected(opts.selection, args)
	if err != nil {
		return err
	}
	system, err := a.openToAsk(ctx)
	if err != nil {
		return err
	}
	found := a.out.countItems("looking", unlessPiped(unknownTotal))
	defer found.stop()
	survey, err := system.Where(ctx, sel)
	if err != nil {
		return err
	}
	a.noteLatest(sel, survey.Selection)
	for w, err := range survey.Partitions {
		if err == nil && found.done.Load() == 0 && !opts.asJSON {
			err = a.out.heading(fmt.Sprintf(whereFormat, "STATE", "PATH"))
		}
		if err != nil {
			return err
		}
		found.advance()
		if err := a.printWhereabouts(w, opts.asJSON); err != nil {
			return err
		}
	}
	if found.done.Load() == 0 {
		a.out.note("Nothing is known of such a partition in %s", system.Sink.URI())
	}
	return a.noteUnchecked(survey.Unchecked)
}
