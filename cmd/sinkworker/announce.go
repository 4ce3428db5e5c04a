package main

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/spf13/cobra"

	"github.com/sinkworker/sinkworker/internal/intake"
	"github.com/sinkworker/sinkworker/internal/loaders"
	"github.com/sinkworker/sinkworker/internal/ops"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/query"
	"github.com/sinkworker/sinkworker/internal/sink"
)

type announceOptions struct {
	to             string
	since          time.Time
	latest, dryRun bool
}

func (a *app) announceCommand() *cobra.Command {
	var opts announceOptions
	cmd := &cobra.Command{
		Use:   "announce [PREFIX]",
		Short: "Publish the finalized events of stored partitions again",
		Long: `Publish a partition.finalized event for each stored partition, whichever tool wrote
it, and print its path. Every loader gets the event, with the ID that it had before.

With --to it is for that loader, if its own filter takes the partition. Use that to have
partitions loaded again; what a loader has missed, workers send it by themselves.

A partition whose metadata is damaged is passed over, and makes the exit status 1.`,
		Example: "  sinkworker announce --to warehouse\n  sinkworker announce google_ads/customer_id=1234567890 --since 48h --dry-run\n  sinkworker announce --logical-date 2024-06-01 --latest",
	}
	cmd.Flags().BoolVar(&opts.latest, "latest", false, "only the last run of each source, customer, query and date")
	cmd.Flags().StringVar(&opts.to, "to", "", "send only to the loader with this `NAME`")
	cmd.Flags().Func("since", "only partitions finalized at this `TIME` or later: an instant, a date in UTC, or an age such as 48h", func(text string) (err error) {
		opts.since, err = parseSince(text, time.Now())
		return err
	})
	cmd.Flags().BoolVar(&opts.dryRun, "dry-run", false, "print what would be announced, and publish nothing")
	addForceFlag(cmd)
	return runner[ops.System]{
		job:  true,
		open: a.openSystem,
		work: func(ctx context.Context, system ops.System, sel partition.Selection) error {
			return a.announce(ctx, system, sel, opts)
		},
	}.command(a, cmd)
}

// recording adds to the ledger what it lacks of a walk. Announcing needs no right to write to the store,
// and so goes on if this fails.
func (a *app) recording(ctx context.Context, s *sink.Site, walk iter.Seq2[sink.Folder, error]) iter.Seq2[sink.Folder, error] {
	return ops.Recording(ctx, s, walk, func(added int, err error) {
		if added > 0 {
			a.out.note("Added %s to the ledger.", plural(added, "partition"))
		}
		if err != nil && !errors.Is(err, context.Canceled) {
			a.out.note("Could not add to the ledger: %v", err)
		}
	})
}

func parseSince(text string, now time.Time) (time.Time, error) {
	if age := new(durationFlag); age.Set(text) == nil {
		return now.Add(-time.Duration(*age)), nil
	}
	if date, err := time.Parse(time.DateOnly, text); err == nil {
		return date, nil
	}
	t, err := intake.ParseInstant(text)
	switch {
	case errors.Is(err, intake.ErrNoInstant):
		return time.Time{}, errors.New("give an instant with its zone such as 2024-06-02T04:00:00Z, a date such as 2024-06-02, or an age such as 48h")
	case err != nil:
		return time.Time{}, fmt.Errorf("it %w", err)
	}
	return t.Time, nil
}

func (a *app) announce(ctx context.Context, system ops.System, sel partition.Selection, opts announceOptions) error {
	sel, err := a.resolveLatest(ctx, system.Sink, sel)
	if err != nil {
		return err
	}
	walk := query.Walk(ctx, system.Sink, sel)
	if !opts.dryRun {
		walk = a.recording(ctx, system.Sink, walk)
	}
	req := loaders.AnnounceRequest{Folders: query.StandingAmong(ctx, system.Sink, sel, walk, opts.latest, opts.since), DryRun: opts.dryRun}
	if opts.to != "" {
		req.To = new(a.recipient(opts.to))
	}
	var passedOver int
	n, err := printRows(a, table{activity: "announcing"}, loaders.Announce(ctx, system.Broker, system.Sink, req), func(next loaders.Announcement) row {
		if next.Damage != nil {
			passedOver++
			return row{note: fmt.Sprintf("%s: %v", next.ID, next.Damage)}
		}
		return rowOf(next.Data, "%s", next.Data.Path)
	})
	switch {
	case err != nil:
		return err
	case passedOver > 0 && opts.dryRun:
		return fmt.Errorf("would announce %s, and pass over %d with damage", plural(n, "partition"), passedOver)
	case passedOver > 0:
		return fmt.Errorf("announced %s, and passed over %d with damage", plural(n, "partition"), passedOver)
	case n == 0 && sel != partition.Selection{} && opts.to != "":
		return fmt.Errorf("no partition in %s matches both the selection and the filter of %s; see `sinkworker ls` and `sinkworker loaders`", system.Sink.URI(), opts.to)
	case n == 0 && sel != partition.Selection{}:
		return errNoMatch(system.Sink)
	case opts.dryRun:
		a.out.note("Nothing was published. Leave out --dry-run to announce %s.", plural(n, "partition"))
		return nil
	default:
		a.out.note("Announced %s.", plural(n, "partition"))
		return nil
	}
}
