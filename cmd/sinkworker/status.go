package main

import (
	"context"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/sinkworker/sinkworker/internal/query"
	"github.com/sinkworker/sinkworker/internal/status"
)

type statusOptions struct {
	watch, asJSON bool
	interval      time.Duration
}

func (a *app) statusCommand() *cobra.Command {
	var opts statusOptions
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show workers, shards, backlog, unfinished partitions, dead letters and pipelines",
		Long: `Show the workers, who has the shards, the backlog and its age, what each stream
holds and what keeps RAW from being trimmed, the unfinished and parked partitions in
the store, the number of dead letters, and each pipeline's verdict. It needs no worker
to be running, and fails only if the broker cannot tell.`,
		Example: "  sinkworker status\n  sinkworker status --json\n  sinkworker status --watch",
		Args:    cobra.NoArgs,
		RunE:    a.action(func(ctx context.Context, _ []string) error { return a.status(ctx, opts) }),
	}
	cmd.Flags().BoolVar(&opts.watch, "watch", false, "repeat until Ctrl-C")
	addDurationFlag(cmd, &opts.interval, "interval", 2*time.Second, "pause between reports, with --watch")
	addJSONFlag(cmd, &opts.asJSON)
	return cmd
}

func (a *app) status(ctx context.Context, opts statusOptions) error {
	if opts.interval == 0 {
		return misuse("--interval is 0; give a pause such as 2s")
	}
	system, err := a.openSystem(ctx)
	if err != nil {
		return err
	}
	asked := query.System{Broker: system.Broker, Sink: system.Sink}.Remembering()
	for {
		r, err := status.Read(ctx, asked)
		switch {
		case err == nil:
			r.AddPipelines(ctx, asked)
			if err := a.printStatus(r, opts); err != nil || !opts.watch {
				return err
			}
		case !opts.watch:
			return err
		case ctx.Err() == nil:
			a.out.note("%s  %s", timestamp(time.Now()), a.explain(ctx, err))
		}
		if !pause(ctx, opts.interval) {
			return nil
		}
	}
}

func (a *app) printStatus(r status.Report, opts statusOptions) error {
	switch {
	case opts.asJSON:
		return a.out.json(r)
	case !opts.watch:
		return a.out.text(describeStatus(r))
	case a.out.terminal:
		const clearScreen = "\x1b[H\x1b[2J"
		if _, err := io.WriteString(a.out, clearScreen); err != nil {
			return err
		}
	}
	return a.out.text(fmt.Sprintf("%s\n%s\n", timestamp(r.Time), describeStatus(r)))
}

func describeStatus(r status.Report) string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "Workers\t%s\n", describeWorkers(r.LiveWorkers))
	fmt.Fprintf(table, "Shards\t%d of %d have a live owner\n", r.Shards.Owned, r.Shards.Total)
	fmt.Fprintf(table, "Backlog\t%s\n", describeBacklog(r.Backlog))
	writeStreams(table, r)
	fmt.Fprintf(table, "Unfinished\t%s\n", describeUnfinished(r.Unfinished))
	if p := r.Parked; p.Oldest != nil {
		fmt.Fprintf(table, "Parked\t%s, the oldest for %s: %s\n", plural(*p.Partitions, "partition"), age(p.Age.Duration()), p.Oldest.Path)
		fmt.Fprintf(table, "\t%s\n", printable(p.Reason))
	} else if p.Error != "" && r.Unfinished.Error == "" {
		fmt.Fprintf(table, "Parked\tunknown: %s\n", printable(p.Error))
	}
	fmt.Fprintf(table, "Dead letters\t%s\n", describeDeadLetters(r))
	fmt.Fprintf(table, "Loaders\t%s\n", describeLoaders(r.Loaders))
	for _, p := range r.Pipelines {
		fmt.Fprintf(table, "Pipeline\t%s is %s: %s\n", p.Name, p.Verdict, strings.Join(p.Details(r.Time), ";\n\t"))
	}
	if r.Unfinished.Error != "" {
		fmt.Fprintln(table, "Pipelines\tunknown without the store")
	} else if r.PlansError != "" {
		fmt.Fprintf(table, "Pipelines\tnot all known: %s\n", printable(r.PlansError))
	}
	if len(r.Workers) > 0 {
		fmt.Fprintln(table, "\nWORKER\tHOST\tSTATE\tSEEN\tSHARDS\tOPEN\tBACKLOG\tSTORE")
	}
	for _, w := range r.Workers {
		fmt.Fprintf(table, "%s\t%s\t%s\t%s ago\t%d\t%d\t%d\t%s\n",
			printable(w.ID), printable(w.Host), w.State, age(r.Time.Sub(w.Seen)), w.Shards, w.Open, w.Backlog, printable(w.Store))
	}
	_ = table.Flush() // A Builder cannot fail.
	return text.String()
}

func describeWorkers(live int) string {
	if live == 0 {
		return "none is running; start one with `sinkworker run`"
	}
	return fmt.Sprintf("%d live", live)
}

func describeBacklog(b status.Backlog) string {
	if b.Messages == 0 {
		return "none"
	}
	return fmt.Sprintf("%s, the oldest %s old", plural(b.Messages, "message"), age(b.Age.Duration()))
}

func describeUnfinished(u status.Unfinished) string {
	switch {
	case u.Partitions == nil:
		return "unknown: " + printable(u.Error)
	case *u.Partitions == 0:
		return "none in " + printable(u.Store)
	default:
		return fmt.Sprintf("%s in %s, the oldest %s old; see `sinkworker ls --incomplete`", plural(*u.Partitions, "partition"), printable(u.Store), age(u.Age.Duration()))
	}
}
