package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/sinkworker/sinkworker/internal/admin"
	"github.com/sinkworker/sinkworker/internal/partition"
)

func (a *app) whereCommand() *cobra.Command {
	var opts question
	cmd := &cobra.Command{
		Use:   "where [PREFIX]",
		Short: "Tell each partition's state, and why",
		Long: `Print each selected partition of which anything is known: first the finalized ones,
and then those that are deleted, parked, rejected, aborted or unfinished.

It asks the store and the broker, and says so if it had to do without one.`,
		Example: "  sinkworker where --run-id latest\n  sinkworker where google_ads/customer_id=1234567890 --logical-date 2024-06-01 --json",
		Args:    cobra.MaximumNArgs(1),
		RunE: a.asking(&opts, func(ctx context.Context, system admin.System, sel partition.Selection) error {
			return a.where(ctx, system, sel, opts.asJSON)
		}),
	}
	opts.addTo(cmd)
	return cmd
}

func (a *app) where(ctx context.Context, system admin.System, sel partition.Selection, asJSON bool) error {
	found := a.out.countItems("looking", unlessPiped(unknownTotal))
	defer found.stop()
	survey, err := system.Where(ctx, sel)
	if err != nil {
		return err
	}
	a.noteLatest(sel, survey.Selection)
	for w, err := range survey.Partitions {
		if err == nil && found.done.Load() == 0 && !asJSON {
			err = a.out.heading(fmt.Sprintf(whereFormat, "STATE", "PATH"))
		}
		if err != nil {
			return err
		}
		found.advance()
		if err := a.printWhereabouts(w, asJSON); err != nil {
			return err
		}
	}
	if found.done.Load() == 0 {
		a.out.note("Nothing is known of such a partition in %s", system.Sink.URI())
	}
	return a.noteUnchecked(survey.Unchecked)
}
