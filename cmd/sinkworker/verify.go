package main

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sinkworker/sinkworker/internal/ledger/audit"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink"
)

func (a *app) verifyCommand() *cobra.Command {
	var head string
	cmd := &cobra.Command{
		Use:   "verify [PREFIX]",
		Short: "Check stored partitions for damage",
		Long: `Read each partition whole, and check its layout, metadata, rows, count and digest.
Check the ledger's chain, and that each partition it records is there unchanged.
Check that plans, and the files of parked messages, can be read.

Print each problem, and exit with 1 if there is any, if something could not be read, or
if a selection matches nothing. A payload without metadata is unfinished, and a
partition that the ledger lacks is unrecorded; neither is damage.`,
		Example: "  sinkworker verify\n  sinkworker verify --logical-date 2024-06-01 --json",
	}
	cmd.Flags().Func("head", "require this `HASH`, from an earlier sinkworker ledger head, to be in the chain", func(text string) error {
		head = strings.ToLower(strings.TrimSpace(text))
		if sum, err := hex.DecodeString(head); err != nil || len(sum) != sha256.Size {
			return errors.New("give the 64 hexadecimal digits that sinkworker ledger head printed")
		}
		return nil
	})
	return runner[*sink.Site]{
		job:    true,
		open:   a.openToRead,
		latest: a.resolveLatest,
		work: func(ctx context.Context, s *sink.Site, sel partition.Selection) error {
			return a.verify(ctx, s, sel, head)
		},
	}.command(a, cmd)
}

func (a *app) verify(ctx context.Context, s *sink.Site, sel partition.Selection, head string) error {
	tally := map[audit.Soundness]int{}
	unrecorded := 0
	verified, err := printRows(a, table{activity: "verifying"}, audit.Verify(ctx, s, audit.Request{Selection: sel, Head: head}), func(f audit.Finding) row {
		if f.Status == audit.Skipped {
			return row{note: fmt.Sprintf("Not checked: %s: %s.", f.Path, f.Problems[0])}
		}
		if f.Ledger == audit.Unrecorded {
			unrecorded++
		}
		tally[f.Status]++
		return findingRow(f)
	})
	if err != nil {
		return err
	}

	summary := fmt.Sprintf("%d ok, %d damaged, %d unfinished", tally[audit.Sound], tally[audit.Damaged], tally[audit.Unfinished])
	if unrecorded > 0 {
		a.out.note("The ledger could not vouch for %s. Workers record new ones shortly, and `sinkworker announce` the rest.", plural(unrecorded, "unrecorded partition"))
	}
	switch {
	case tally[audit.Damaged] > 0:
		return fmt.Errorf("found damage: %s", summary)
	case tally[audit.NotChecked] > 0:
		return fmt.Errorf("could not check %d; of the rest, %s", tally[audit.NotChecked], summary)
	case len(tally) == 0 && sel != partition.Selection{}:
		return errNoMatch(s)
	}
	a.out.note("Verified %s: %s, in %s", plural(verified, "partition"), summary, s.URI())
	return nil
}

func findingRow(f audit.Finding) row {
	r := row{object: f}
	for _, problem := range f.Problems {
		if f.Status == audit.NotChecked {
			problem = "not checked: " + problem
		}
		r.lines = append(r.lines, f.Path+": "+problem)
	}
	return r
}
