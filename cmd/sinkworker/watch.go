package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/query"
)

type watchOptions struct {
	selection selection
	durable   string
	count     uint
	asJSON    bool
}

func (a *app) watchCommand() *cobra.Command {
	var opts watchOptions
	cmd := &cobra.Command{
		Use:   "watch [PREFIX]",
		Short: "Print events as they happen",
		Long: `Print finalized, rejected and deleted events from now on, until Ctrl-C.

With --durable the broker remembers what has been printed under that name: a new
name starts from the oldest event that is kept, and a known one resumes where it
stopped. A name keeps the selection that it was first used with.

--count counts events of any kind, and without --durable only new ones. To wait until
partitions are finalized, use sinkworker wait.`,
		Example: "  sinkworker watch --customer-id 1234567890\n  sinkworker watch --durable audit --json --count 1",
		Args:    cobra.MaximumNArgs(1),
		RunE:    a.action(func(ctx context.Context, args []string) error { return a.watch(ctx, opts, args) }),
	}
	opts.selection.addTo(cmd)
	cmd.Flags().Func("durable", "resume under this `NAME`", func(name string) error {
		opts.durable = name
		if name != printable(name) || strings.ContainsAny(name, ` .*>/\`) {
			return errors.New(`give a name without white space or any of . * > / \`)
		}
		return nil
	})
	cmd.Flags().UintVar(&opts.count, "count", 0, "exit after `N` events")
	addJSONFlag(cmd, &opts.asJSON)
	return cmd
}

// An eventSource waits for the next event's body. It counts the event as seen once
// done has been called.
type eventSource func(ctx context.Context) (body []byte, done func(), err error)

func (a *app) watch(ctx context.Context, opts watchOptions, args []string) error {
	sel, err := a.selected(opts.selection, args)
	if err != nil {
		return err
	}
	sel, err = a.resolveLatestToWatch(ctx, sel)
	if err != nil {
		return err
	}
	// The default inbox is the one that extractors' and loaders' credentials allow.
	b, err := a.connect(nats.PermissionErrOnSubscribe(true))
	if err != nil {
		return err
	}
	filter := events.AnyType.Filter(sel.Selector)
	var next eventSource
	if opts.durable == "" {
		next, err = a.liveEvents(b.Conn(), filter)
	} else {
		next, err = a.durableEvents(ctx, b.JetStream(), opts.durable, sel)
	}
	if err != nil {
		return err
	}
	a.out.note("Watching %s", filter)
	if opts.count > 0 && opts.durable == "" {
		a.out.note("--count misses what was finalized before, and counts a rejection too. To wait for partitions, use `sinkworker wait`.")
	}

	for printed := uint(0); opts.count == 0 || printed < opts.count; {
		body, done, err := next(ctx)
		if err != nil && ctx.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
		event, err := events.ParseEvent(body)
		if err != nil {
			a.out.note("Passing over a message: %v", err)
			done()
			continue
		}
		if !sel.InRange(event.Partition().LogicalDate) {
			done()
			continue
		}
		if err := a.printEvent(event, body, opts.asJSON); err != nil {
			return err
		}
		printed++
		done()
	}
	return nil
}

// resolveLatestToWatch opens the store only for --run-id latest.
func (a *app) resolveLatestToWatch(ctx context.Context, sel partition.Selection) (partition.Selection, error) {
	if !sel.WantsLatest() {
		return sel, nil
	}
	s, err := a.openToRead(ctx)
	if err != nil {
		return sel, err
	}
	sel, err = a.resolveLatestBy(ctx, query.System.LatestOnRecord, s, sel)
	if err == nil && sel.WantsLatest() {
		err = errNoMatch(s)
	}
	return sel, err
}

// liveEvents needs no JetStream permission, and misses what happens while the
// connection is down.
func (a *app) liveEvents(nc *nats.Conn, filter string) (eventSource, error) {
	sub, err := nc.SubscribeSync(filter)
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context) ([]byte, func(), error) {
		for {
			msg, err := sub.NextMsgWithContext(ctx)
			if err == nil {
				return msg.Data, func() {}, nil
			} else if !errors.Is(err, nats.ErrSlowConsumer) {
				return nil, nil, err
			}
			a.out.note("Events came faster than they were printed, and some were missed; --durable misses none.")
		}
	}, nc.FlushTimeout(5 * time.Second)
}

func (a *app) printEvent(event events.Event, body []byte, asJSON bool) error {
	var summary string
	if f := event.Finalized; f != nil {
		summary = fmt.Sprintf("finalized  %s  %s, %s", f.ID, plural(f.RecordCount, "row"), byteSize(f.PayloadBytes))
	} else if d := event.Deleted; d != nil {
		summary = fmt.Sprintf("deleted    %s  by %s: %s", d.ID, d.By, d.Reason)
	} else {
		summary = fmt.Sprintf("rejected   %s  %s", event.Rejected.ID, event.Rejected.Rejection)
	}
	return a.out.result(asJSON, json.RawMessage(body), timestamp(event.Time)+"  "+summary)
}
