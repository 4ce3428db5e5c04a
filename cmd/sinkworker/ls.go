package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink"
)

type lsOptions struct {
	selection                        selection
	latest, incomplete, long, asJSON bool
}

func (a *app) lsCommand() *cobra.Command {
	var opts lsOptions
	cmd := &cobra.Command{
		Use:   "ls [PREFIX]",
		Short: "List finalized partitions",
		Long: `Print the path of each finalized partition, a key's runs in ascending order.

--incomplete lists unfinished ones instead: those with staged rows, and folders
that have a payload but no metadata. Rows are first staged after
SINK_CHECKPOINT_INTERVAL.`,
		Example: `  sinkworker ls google_ads/customer_id=1234567890
  sinkworker ls --logical-date 2024-06-01 --latest --long
  sinkworker ls --incomplete --json`,
		Args: cobra.MaximumNArgs(1),
		RunE: a.action(func(ctx context.Context, args []string) error { return a.ls(ctx, opts, args) }),
	}
	opts.selection.addTo(cmd)
	cmd.Flags().BoolVar(&opts.latest, "latest", false, "only the last run of each source, customer, query and date")
	cmd.Flags().BoolVar(&opts.incomplete, "incomplete", false, "list unfinished partitions instead")
	cmd.Flags().BoolVarP(&opts.long, "long", "l", false, "add the number of rows, the size and the time")
	addJSONFlag(cmd, &opts.asJSON)
	return cmd
}

// located is how JSON output names a partition.
type located struct {
	partition.ID
	Path string `json:"path"`
}

func locate(id partition.ID) located { return located{id, id.Path()} }

func (a *app) ls(ctx context.Context, opts lsOptions, args []string) error {
	if opts.latest && opts.incomplete {
		return misuse("--latest picks among finalized partitions; leave it out with --incomplete")
	}
	sel, err := opts.selection.within(args)
	if err != nil {
		return err
	}
	s, err := a.openSink(ctx)
	if err != nil {
		return err
	}
	listed := a.out.countItems("listing", unlessPiped(unknownTotal))
	defer listed.stop()
	l := lister{lsOptions: opts, out: a.out, sink: s, listed: listed}
	switch {
	case opts.incomplete:
		err = l.listIncomplete(ctx, sel)
	case opts.long:
		err = l.listDetails(ctx, sel)
	default:
		err = l.listPaths(ctx, sel)
	}
	if err == nil && listed.done.Load() == 0 && a.out.terminal {
		a.out.note("Nothing to list in %s", s.URI())
	}
	return err
}

type lister struct {
	lsOptions
	out    *console
	sink   *sink.RawSink
	listed *progress
}

func (l lister) listPaths(ctx context.Context, sel partition.Selector) error {
	for folder, err := range finalized(ctx, l.sink, sel, l.latest) {
		if err != nil {
			return err
		}
		l.listed.done.Add(1)
		if err := l.out.result(l.asJSON, locate(folder.ID), folder.Path); err != nil {
			return err
		}
	}
	return nil
}

// details is a finalized partition as its listing and its metadata describe it.
type details struct {
	located
	// RecordCount and Metadata are absent if there is a Problem.
	RecordCount *int64 `json:"record_count,omitempty"`
	// StoredBytes is the size of the payload file, compressed if it is.
	StoredBytes int64           `json:"stored_bytes"`
	Finalized   time.Time       `json:"finalized_at"`
	Metadata    json.RawMessage `json:"metadata,omitempty"`
	Problem     string          `json:"problem,omitempty"`
}

const detailsFormat = "%10s  %9s  %-20s  %s"

func (d details) String() string {
	rows := "?"
	if d.RecordCount != nil {
		rows = strconv.FormatInt(*d.RecordCount, 10)
	}
	return fmt.Sprintf(detailsFormat, rows, compactSize(d.StoredBytes), timestamp(d.Finalized), d.Path)
}

func (l lister) listDetails(ctx context.Context, sel partition.Selector) error {
	var unreadable int
	for d, err := range overlap(ctx, finalized(ctx, l.sink, sel, l.latest), l.describe) {
		if err != nil {
			return err
		}
		if err := l.printRow(d, fmt.Sprintf(detailsFormat, "ROWS", "SIZE", "FINALIZED", "PATH")); err != nil {
			return err
		}
		if d.Problem != "" {
			unreadable++
			l.out.note("%s: %s", d.Path, d.Problem)
		}
	}
	if unreadable > 0 {
		return fmt.Errorf("could not read the metadata of %s", plural(unreadable, "partition"))
	}
	return nil
}

func (l lister) printRow(row fmt.Stringer, heading string) error {
	if l.listed.done.Add(1) == 1 && !l.asJSON {
		if err := l.out.heading(heading); err != nil {
			return err
		}
	}
	return l.out.result(l.asJSON, row, row.String())
}

func (l lister) describe(ctx context.Context, folder sink.Folder) (details, error) {
	payload, _ := folder.Payload()
	d := details{located: locate(folder.ID), StoredBytes: payload.Size}
	for _, file := range folder.Files {
		if file.Name == partition.MetadataFile {
			d.Finalized = file.Modified.UTC()
		}
	}
	reader, err := l.sink.OpenPartition(ctx, folder.ID)
	if errors.Is(err, sink.ErrDamaged) {
		d.Problem = err.Error()
		return d, nil
	} else if err != nil {
		return d, err
	}
	d.RecordCount, d.Metadata = new(reader.Metadata().RecordCount), reader.MetadataObject()
	return d, nil
}
