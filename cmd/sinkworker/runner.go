package main

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sinkworker/sinkworker/internal/partition"
)

// runner is the course of a command that works on some partitions: it reads the selection,
// opens an S, and has the work print its rows with printRows.
type runner[S any] struct {
	// job means that the command does more than print; see app.job.
	job bool
	// pipeline, if set, gets a --pipeline that comes without --run-id. Otherwise that is refused.
	pipeline *string
	// check, if set, refuses a command line before anything is opened.
	check func(partition.Selection) error
	open  func(context.Context) (S, error)
	// latest, if set, finds the run that --run-id latest stands for, before the work begins.
	latest func(context.Context, S, partition.Selection) (partition.Selection, error)
	work   func(context.Context, S, partition.Selection) error
}

// command gives cmd the selecting flags, --json and its action. Unless cmd says otherwise, its
// only argument is a PREFIX.
func (r runner[S]) command(a *app, cmd *cobra.Command) *cobra.Command {
	var flags selection
	flags.addTo(cmd)
	var pipeline string
	usage := "the `NAME` of the pipeline that --run-id is of; latest is then its newest plan's run"
	if r.pipeline != nil {
		usage = "only runs that were planned under this `NAME`; with --run-id latest, its newest plan's"
	}
	addPipelineFlag(cmd, &pipeline, usage)
	addJSONFlag(cmd, &a.asJSON)
	if cmd.Args == nil {
		cmd.Args = cobra.MaximumNArgs(1)
	}
	cmd.RunE = a.action(func(ctx context.Context, args []string) error {
		a.mustFinish = r.job
		sel, err := a.selected(flags, prefixArgs(cmd, args))
		anyRun := sel.Selector[partition.Run] == ""
		if err == nil && anyRun && pipeline != "" && r.pipeline == nil {
			err = misuse("--pipeline needs --run-id, which may be latest")
		}
		if err == nil && r.check != nil {
			err = r.check(sel)
		}
		if r.pipeline != nil && anyRun {
			*r.pipeline = pipeline
		} else if err == nil && pipeline != "" {
			sel, err = a.inPipeline(ctx, pipeline, sel)
		}
		if err != nil {
			return err
		}
		opened, err := r.open(ctx)
		if err == nil && r.latest != nil {
			sel, err = r.latest(ctx, opened, sel)
		}
		if err != nil {
			return err
		}
		return r.work(ctx, opened, sel)
	})
	return cmd
}

// prefixArgs returns the argument that stands where cmd's usage has [PREFIX] or [PATH], if there is one.
func prefixArgs(cmd *cobra.Command, args []string) []string {
	selects := func(arg string) bool { return arg == "[PREFIX]" || arg == "[PATH]" }
	if at := slices.IndexFunc(strings.Fields(cmd.Use)[1:], selects); 0 <= at && at < len(args) {
		return args[at : at+1]
	}
	return nil
}

// table is how a command's rows are shown.
type table struct {
	// activity stands beside the count while the rows come, as "listing" does.
	activity string
	// total is the number of rows, if that is known.
	total int
	// heading, if set, goes before the first row for a person.
	heading string
}

// row is one result. The zero row is neither printed nor counted.
type row struct {
	// object is printed with --json, and otherwise the lines are.
	object any
	lines  []string
	// note, if set, follows on standard error.
	note string
}

// rowOf returns a row of one line.
func rowOf(object any, format string, args ...any) row {
	return row{object: object, lines: []string{fmt.Sprintf(format, args...)}}
}

// printRows prints results as they come, and returns how many it has printed.
func printRows[R any](a *app, t table, results iter.Seq2[R, error], show func(R) row) (printed int, err error) {
	total := int64(unknownTotal)
	if t.total > 0 {
		total = int64(t.total)
	}
	if !a.mustFinish {
		total = unlessPiped(total)
	}
	count := a.out.count(t.activity, total)
	defer count.stop()
	for result, err := range results {
		if err != nil {
			return printed, err
		}
		r := show(result)
		if r.object != nil {
			if err := a.printRow(r, t.heading); err != nil {
				return printed, err
			}
			t.heading = ""
			printed++
			count.advance()
		}
		if r.note != "" {
			a.out.note("%s", r.note)
		}
	}
	return printed, nil
}

func (a *app) printRow(r row, heading string) error {
	if a.asJSON {
		return a.out.json(r.object)
	}
	if heading != "" {
		if err := a.out.heading(heading); err != nil {
			return err
		}
	}
	for _, line := range r.lines {
		if err := a.out.line("%s", line); err != nil {
			return err
		}
	}
	return nil
}
