package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/describe"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink"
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
	s, err := a.openSink(ctx)
	if err != nil {
		return err
	}
	b, err := a.connect(broker.PrivateInbox)
	if err != nil {
		return err
	}
	announced := a.out.countItems("announcing", unknownTotal)
	defer announced.stop()

	var passedOver int
	for next, err := range overlap(ctx, finalized(ctx, s, sel, opts.latest), func(ctx context.Context, folder sink.Folder) (announcement, error) {
		return prepareAnnouncement(ctx, s, folder.ID)
	}) {
		if err != nil {
			return err
		}
		if next.damage != nil {
			passedOver++
			a.out.note("%s: %v", next.id, next.damage)
			continue
		}
		if err := b.Republish(ctx, events.NewFinalized(next.data, time.Now())); err != nil {
			return fmt.Errorf("announcing %s: %w", next.id, err)
		}
		announced.done.Add(1)
		if err := a.out.result(opts.asJSON, next.data, next.data.Path); err != nil {
			return err
		}
	}
	announced.stop()

	switch n := announced.done.Load(); {
	case passedOver > 0:
		return fmt.Errorf("announced %s, and passed over %d with damage", plural(n, "partition"), passedOver)
	case n == 0 && sel != partition.Selector{}:
		return errNoMatch(s)
	default:
		a.out.note("Announced %s.", plural(n, "partition"))
		return nil
	}
}

// announcement is the data of a partition's event, or the damage that hides it.
type announcement struct {
	id     partition.ID
	data   events.Finalized
	damage error
}

func prepareAnnouncement(ctx context.Context, s *sink.RawSink, id partition.ID) (announcement, error) {
	next := announcement{id: id}
	reader, err := s.OpenPartition(ctx, id)
	if err == nil {
		next.data, err = describe.Finalized(ctx, reader)
	}
	if errors.Is(err, sink.ErrDamaged) {
		next.damage, err = err, nil
	}
	return next, err
}
