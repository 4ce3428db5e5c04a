package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/loaders"
	"github.com/sinkworker/sinkworker/internal/partition"
)

// shownSetAside is how many entries `loaders` gives for each loader.
const shownSetAside = 10

func (a *app) loadersCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "loaders",
		Short: "Show how far behind each loader is, and what it has set aside",
		Long: `List each durable subscription to events, in whatever language: how many events it
has yet to acknowledge, the oldest of them, how many of them have been delivered
more than once, and the first of those that it has set aside.

It has missed the events that it is owed and that RAW_EVENTS no longer has. Workers send
those again once it is asking. Only a worker can count them; a ? means that none has.`,
		Example: "  sinkworker loaders\n  sinkworker loaders --json",
		Args:    cobra.NoArgs,
		RunE:    a.action(func(ctx context.Context, _ []string) error { return a.listLoaders(ctx, asJSON) }),
	}
	addJSONFlag(cmd, &asJSON)
	cmd.AddCommand(a.loadersShowCommand(), a.loadersRetryCommand(), a.loadersRmCommand())
	return cmd
}

func (a *app) listLoaders(ctx context.Context, asJSON bool) error {
	b, err := a.connectToAsk()
	if err != nil {
		return err
	}
	all, err := loaders.List(ctx, b)
	if err != nil {
		return err
	}
	if len(all) == 0 {
		a.out.note("No loader has subscribed.")
		return nil
	}
	const format = "%-24s  %8v  %8v  %8v  %9v  %10s  %s"
	if !asJSON {
		if err := a.out.heading(fmt.Sprintf(format, "NAME", "PENDING", "MISSED", "FAILING", "SET ASIDE", "OLDEST", "PARTITION")); err != nil {
			return err
		}
	}
	for _, l := range all {
		first, err := firstSetAside(ctx, b, l)
		if err != nil {
			return err
		}
		row := fmt.Sprintf(format, l.Name, l.Pending, missed(l), l.Failing, l.SetAside, age(l.OldestAge.Duration()), cmp.Or(l.OldestPartition, "-"))
		if err := a.out.result(asJSON, struct {
			loaders.Loader
			First []loaders.SetAside `json:"first_set_aside"`
		}{l, first}, row); err != nil {
			return err
		}
		if !asJSON {
			a.noteSetAside(l, first)
		}
	}
	return nil
}

func missed(l loaders.Loader) string {
	switch {
	case !l.Unchecked:
		return fmt.Sprint(l.Missed)
	case l.Missed > 0:
		return fmt.Sprint(l.Missed, "+?")
	default:
		return "?"
	}
}

func firstSetAside(ctx context.Context, b *broker.Broker, l loaders.Loader) ([]loaders.SetAside, error) {
	first := []loaders.SetAside{}
	if l.SetAside == 0 || !b.Private() { // A reason may quote rows.
		return first, nil
	}
	for entry, err := range loaders.ListSetAside(ctx, b, l.Name, partition.Selection{}) {
		if err != nil {
			return nil, err
		}
		if first = append(first, entry); len(first) == shownSetAside {
			break
		}
	}
	return first, nil
}

func (a *app) noteSetAside(l loaders.Loader, first []loaders.SetAside) {
	for _, entry := range first {
		a.out.note("  set aside %s", describeSetAside(entry))
	}
	if l.SetAside > shownSetAside {
		a.out.note("  and more; see `sinkworker loaders show %s`", l.Name)
	}
}

func describeSetAside(entry loaders.SetAside) string {
	return fmt.Sprintf("%s  %s  at delivery %d: %s", timestamp(entry.Time), entry.Name(), entry.Deliveries, entry.Reason)
}

// describeLoaders is the line of status.
func describeLoaders(s loaders.Summary) string {
	switch {
	case s.Error != "":
		return "unknown: " + printable(s.Error)
	case s.Count == 0:
		return "none"
	case s.Pending == 0 && s.SetAside == 0 && s.Missed == 0 && s.Unchecked == 0:
		return fmt.Sprintf("%d, with nothing pending", s.Count)
	}
	var troubles []string
	if s.Pending > 0 {
		troubles = append(troubles, fmt.Sprintf("%s pending, the oldest %s old", plural(s.Pending, "event"), age(s.OldestAge.Duration())))
	}
	if s.Missed > 0 {
		troubles = append(troubles, plural(s.Missed, "event")+" missed")
	}
	if s.Unchecked > 0 {
		troubles = append(troubles, fmt.Sprintf("%d that no worker has checked", s.Unchecked))
	}
	if s.Failing > 0 {
		troubles = append(troubles, fmt.Sprintf("%d failing", s.Failing))
	}
	if s.SetAside > 0 {
		troubles = append(troubles, fmt.Sprintf("%d set aside", s.SetAside))
	}
	return fmt.Sprintf("%d, with %s; see `sinkworker loaders`", s.Count, strings.Join(troubles, ", "))
}
