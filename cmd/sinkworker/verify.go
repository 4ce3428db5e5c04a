package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/sinkworker/sinkworker/internal/admin"
	"github.com/sinkworker/sinkworker/internal/partition"
)

type verifyOptions struct {
	selection selection
	asJSON    bool
}

func (a *app) verifyCommand() *cobra.Command {
	var opts verifyOptions
	cmd := &cobra.Command{
		Use:   "verify [PREFIX]",
		Short: "Check stored partitions for damage",
		Long: `Read each partition whole, and check its layout, metadata, rows, count and digest.
Print each problem, and exit with 1 if there is any or if a selection matches
nothing. A payload without metadata is unfinished, and no damage.`,
		Example: "  sinkworker verify\n  sinkworker verify --logical-date 2024-06-01 --json",
		Args:    cobra.MaximumNArgs(1),
		RunE:    a.job(func(ctx context.Context, args []string) error { return a.verify(ctx, opts, args) }),
	}
	opts.selection.addTo(cmd)
	addJSONFlag(cmd, &opts.asJSON)
	return cmd
}

func (a *app) verify(ctx context.Context, opts verifyOptions, args []string) error {
	sel, err := opts.selection.within(args)
	if err != nil {
		return err
	}
	s, err := a.openSink(ctx)
	if err != nil {
		return err
	}
	sel, err = a.resolveLatest(ctx, s, sel)
	if err != nil {
		return err
	}
	verified := a.out.countItems("verifying", unknownTotal)
	defer verified.stop()

	tally := map[admin.Soundness]int{}
	for f, err := range admin.Verify(ctx, s, sel) {
		if err != nil {
			return err
		}
		verified.advance()
		tally[f.Status]++
		if err := a.printFinding(f, opts.asJSON); err != nil {
			return err
		}
	}
	verified.stop()

	summary := fmt.Sprintf("%d ok, %d damaged, %d unfinished", tally[admin.Sound], tally[admin.Damaged], tally[admin.Unfinished])
	switch {
	case tally[admin.Damaged] > 0:
		return fmt.Errorf("found damage: %s", summary)
	case len(tally) == 0 && sel != partition.Selection{}:
		return errNoMatch(s)
	}
	a.out.note("Verified %s: %s, in %s", plural(verified.done.Load(), "partition"), summary, s.URI())
	return nil
}

func (a *app) printFinding(f admin.Finding, asJSON bool) error {
	if asJSON {
		return a.out.json(f)
	}
	for _, problem := range f.Problems {
		if err := a.out.line("%s: %s", f.Path, problem); err != nil {
			return err
		}
	}
	return nil
}
