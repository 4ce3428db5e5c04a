package main

import (
	"context"
	"fmt"
	"iter"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/query"
	"github.com/sinkworker/sinkworker/internal/sink"
)

type lsOptions struct {
	latest, incomplete, long bool
}

func (a *app) lsCommand() *cobra.Command {
	var opts lsOptions
	cmd := runner[*sink.Site]{
		check: func(partition.Selection) error {
			if opts.latest && opts.incomplete {
				return misuse("--latest picks among finalized partitions; leave it out with --incomplete")
			}
			return nil
		},
		open:   a.openToRead,
		latest: a.resolveLatest,
		work: func(ctx context.Context, s *sink.Site, sel partition.Selection) error {
			return a.ls(ctx, s, sel, opts)
		},
	}.command(a, &cobra.Command{
		Use:   "ls [PREFIX]",
		Short: "List finalized partitions",
		Long: `Print the path of each finalized partition, a key's runs in ascending order.

--incomplete lists unfinished ones instead: those that are parked, with the reason,
those with staged rows, and folders that have a payload but no metadata. Rows are
first staged after SINK_CHECKPOINT_INTERVAL.`,
		Example: `  sinkworker ls google_ads/customer_id=1234567890
  sinkworker ls --logical-date 2024-06-01 --latest --long
  sinkworker ls --incomplete --json`,
	})
	cmd.Flags().BoolVar(&opts.latest, "latest", false, "only the last run of each source, customer, query and date")
	cmd.Flags().BoolVar(&opts.incomplete, "incomplete", false, "list unfinished partitions instead")
	cmd.Flags().BoolVarP(&opts.long, "long", "l", false, "add the number of rows, the size and the time")
	return cmd
}

func (a *app) ls(ctx context.Context, s *sink.Site, sel partition.Selection, opts lsOptions) (err error) {
	var listed int
	switch {
	case opts.incomplete:
		listed, err = a.listIncomplete(query.ListIncomplete(ctx, s, sel), opts.long)
	case opts.long:
		listed, err = a.listDetails(query.ListDetails(ctx, s, sel, opts.latest))
	default:
		listed, err = printRows(a, table{activity: "listing"}, query.Finalized(ctx, s, sel, opts.latest), func(folder sink.Folder) row {
			return rowOf(partition.Locate(folder.ID), "%s", folder.Path)
		})
	}
	if err == nil && listed == 0 && a.out.terminal {
		a.out.note("Nothing to list in %s", s.URI())
	}
	return err
}

const (
	detailsFormat    = "%10s  %9s  %-20s  %s"
	incompleteFormat = "%-11s  " + detailsFormat
)

func (a *app) listDetails(details iter.Seq2[query.Details, error]) (int, error) {
	var unreadable int
	shown := table{activity: "listing", heading: fmt.Sprintf(detailsFormat, "ROWS", "SIZE", "FINALIZED", "PATH")}
	listed, err := printRows(a, shown, details, func(d query.Details) row {
		r := rowOf(d, detailsFormat, rowCount(d.RecordCount), compactSize(d.StoredBytes), timestamp(d.Finalized), d.Path)
		if d.Problem != "" {
			unreadable++
			r.note = d.Path + ": " + d.Problem
		}
		return r
	})
	if err == nil && unreadable > 0 {
		err = fmt.Errorf("could not read the metadata of %s", plural(unreadable, "partition"))
	}
	return listed, err
}

func (a *app) listIncomplete(incomplete iter.Seq2[query.Incomplete, error], long bool) (int, error) {
	shown := table{activity: "listing"}
	if long {
		shown.heading = fmt.Sprintf(incompleteFormat, "STATE", "ROWS", "SIZE", "WRITTEN", "PATH")
	}
	return printRows(a, shown, incomplete, func(p query.Incomplete) row {
		r := rowOf(p, "%s", p.Path)
		if long {
			r = rowOf(p, incompleteFormat, p.State, rowCount(p.Rows), compactSize(p.Bytes), timestamp(p.Written), p.Path)
		}
		if p.Reason != "" && !a.asJSON {
			r.note = "  parked: " + p.Reason // As a note, it leaves scripts one path a line.
		}
		return r
	})
}

func rowCount(n *int64) string {
	if n == nil {
		return "?"
	}
	return strconv.FormatInt(*n, 10)
}
