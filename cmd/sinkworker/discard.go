package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/sink"
)

type discardOptions struct {
	selection   selection
	olderThan   time.Duration
	yes, asJSON bool
}

func (a *app) discardCommand() *cobra.Command {
	var opts discardOptions
	cmd := &cobra.Command{
		Use:   "discard [PREFIX]",
		Short: "Drop the rows of unfinished partitions that have been given up",
		Long: `List the unfinished partitions whose rows were last staged longer ago than
--older-than. With --yes, send each an abort for its staged attempt, on which a
worker drops those rows for good.

A partition that has messages waiting in RAW is kept, since they may complete it.
Finalized partitions are never touched.`,
		Example: "  sinkworker discard --older-than 48h\n  sinkworker discard --older-than 48h --yes",
		Args:    cobra.MaximumNArgs(1),
		RunE:    a.job(func(ctx context.Context, args []string) error { return a.discard(ctx, opts, args) }),
	}
	opts.selection.addTo(cmd)
	addDurationFlag(cmd, &opts.olderThan, "older-than", 24*time.Hour, "how long a partition must have been idle")
	cmd.Flags().BoolVar(&opts.yes, "yes", false, "send the aborts")
	addJSONFlag(cmd, &opts.asJSON)
	return cmd
}

// fate is what discard does with an idle partition.
type fate string

const (
	wouldAbort fate = "would_abort"
	aborted    fate = "aborted"
	kept       fate = "kept"
)

func (a *app) discard(ctx context.Context, opts discardOptions, args []string) error {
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
	raw, err := b.Raw(ctx)
	if err != nil {
		return err
	}
	seen := a.out.countItems("examining", unknownTotal)
	defer seen.stop()

	tally := map[fate]int{}
	for u, err := range s.ListUnfinished(ctx, sel) {
		if err != nil {
			return err
		}
		seen.done.Add(1)
		idle := raw.Now.Sub(u.LastStaged)
		if idle < opts.olderThan {
			continue
		}
		f, err := settle(ctx, b, s, u, opts.yes)
		if err != nil {
			return fmt.Errorf("%s: %w", u.ID, err)
		}
		tally[f]++
		err = a.out.result(opts.asJSON, struct {
			incomplete
			Action fate `json:"action"`
		}{staged(u), f}, fmt.Sprintf("%-11s  %s  attempt %d, %s, idle for %s", f, u.ID, u.Attempt, plural(u.Rows, "row"), age(idle)))
		if err != nil {
			return err
		}
	}
	seen.stop()
	a.summarizeDiscard(tally, opts)
	return nil
}

// settle aborts a listed partition only if nothing has reached it since. A message
// is either still past its shard's checkpoint, or staged before the second look at
// the store, or late enough for RAW to refuse the abort.
func settle(ctx context.Context, b *broker.Broker, s *sink.RawSink, listed sink.Unfinished, send bool) (fate, error) {
	// A trim of messages that are long handled also invalidates a quiet point, so it is sought again.
	const tries = 3
	for range tries {
		quiet, err := b.FindQuietPoint(ctx, listed.ID)
		if errors.Is(err, broker.ErrBusy) {
			break
		} else if err != nil {
			return "", err
		}
		switch current, found, err := s.FindUnfinished(ctx, listed.ID); {
		case err != nil:
			return "", err
		case !found || current.Attempt != listed.Attempt || current.Rows != listed.Rows || !current.LastStaged.Equal(listed.LastStaged):
			return kept, nil
		case !send:
			return wouldAbort, nil
		}
		if err := b.AbortIfQuiet(ctx, quiet, listed.Attempt); !errors.Is(err, broker.ErrBusy) {
			return aborted, err
		}
	}
	return kept, nil
}

func (a *app) summarizeDiscard(tally map[fate]int, opts discardOptions) {
	if len(tally) == 0 {
		a.out.note("No unfinished partition has been idle for %s.", opts.olderThan)
	}
	if n := tally[kept]; n > 0 {
		a.out.note("Kept %s with newer messages, which a worker has yet to finish with.", plural(n, "partition"))
	}
	if n := tally[wouldAbort]; n > 0 {
		a.out.note("Nothing was changed. Add --yes to drop the rows of %s.", plural(n, "partition"))
	}
	if n := tally[aborted]; n > 0 {
		a.out.note("Sent %s. A worker drops the rows.", plural(n, "abort"))
	}
}
