package main

import (
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/sinkworker/sinkworker/internal/intake"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/query"
)

type waitOptions struct {
	expect  string
	count   int
	like    partition.RunID
	orLater bool
	timeout time.Duration
	given   func(flag string) bool
}

func (a *app) waitCommand() *cobra.Command {
	var opts waitOptions
	var req query.WaitRequest
	cmd := runner[query.System]{
		job: true,
		check: func(sel partition.Selection) (err error) {
			req, err = a.waitRequest(opts, sel)
			return err
		},
		open: a.openToAsk,
		work: func(ctx context.Context, system query.System, sel partition.Selection) error {
			if req.Partitions == nil && req.Count == 0 && req.Like == "" {
				return a.waitPlan(ctx, system, sel, req.Timeout)
			}
			req.Selection = sel
			return a.wait(ctx, system, req)
		},
	}.command(a, &cobra.Command{
		Use:   "wait [PATH]",
		Short: "Wait until a run is complete, or partitions are finalized",
		Long: `Exit with 0 once all that is expected is finalized, at once if it is already. After
--timeout, print the state of each partition that is not, and exit with 1.

With --run-id alone, wait for that run's plan, and until each of its keys is met: by a
partition of that run or of a later one, or by its deletion. A withdrawn plan fails at once.

Without a plan, expected is one partition, by its PATH or by the five flags; or those in
the file of --expect; or, in the run of --run-id, either --count partitions, or as many
for each source, customer and query as the run of --like has, with none that is known of
the run left unfinalized.`,
		Example: `  sinkworker wait --run-id "$run"
  sinkworker wait --expect partitions.txt --timeout 2h
  sinkworker wait --run-id 2024-06-02T04:00:00.000Z --like 2024-06-01T04:00:00.000Z`,
	})
	opts.given = cmd.Flags().Changed
	cmd.Flags().StringVar(&opts.expect, "expect", "", "a `FILE` of paths, JSON, or CSV with a header; - is standard input")
	cmd.Flags().IntVar(&opts.count, "count", 0, "expect `N` partitions in the run")
	cmd.Flags().Func("like", "expect what the run `RUN_ID` has", func(text string) error {
		run, err := intake.AsRunID(text)
		opts.like = partition.RunID(run)
		return err
	})
	cmd.Flags().BoolVar(&opts.orLater, "or-later", false, "let a later run's partition of the same key do for --expect or --like")
	addDurationFlag(cmd, &opts.timeout, "timeout", time.Hour, "how long to wait; 0 is no limit")
	return cmd
}

// waitRequest returns what the command line expects.
func (a *app) waitRequest(opts waitOptions, sel partition.Selection) (req query.WaitRequest, err error) {
	req = query.WaitRequest{Selection: sel, Count: opts.count, Like: opts.like, OrLater: opts.orLater, Timeout: opts.timeout}
	ways := slices.DeleteFunc([]string{"expect", "count", "like"}, func(flag string) bool { return !opts.given(flag) })
	id := partition.Parts(sel.Selector).ID()
	switch {
	case len(ways) > 1:
		err = misuse("--%s and --%s each say what to expect; give one of them", ways[0], ways[1])
	case opts.orLater && opts.given("count"):
		err = misuse("--or-later needs keys to go by, and --count has none")
	case len(ways) == 0 && id.RunID != "" && sel.AnyRun() == partition.Selection{}: // Its plan.
	case len(ways) == 0 && id.Validate() != nil:
		err = misuse("say what to wait for: --run-id alone for its whole plan, a partition's whole PATH, --expect, or --run-id with --count or --like")
	case len(ways) == 0:
		req.Partitions = []partition.ID{id}
	case ways[0] == "expect" && sel.WantsLatest():
		err = misuse("--expect needs the run's own ID, since the latest may still be the one before")
	case ways[0] == "expect":
		req.Partitions, err = readList(opts.expect, func(file io.Reader) ([]partition.ID, error) { return intake.ReadKeys(file, sel) })
	case id.RunID == "":
		err = misuse("--%s needs --run-id", ways[0])
	case ways[0] == "count" && opts.count < 1:
		err = misuse("--count must be 1 or more")
	}
	return req, err
}

func (a *app) wait(ctx context.Context, system query.System, req query.WaitRequest) error {
	var finalized *progress
	noted := map[string]bool{}
	req.Progress = func(w query.Waited) {
		if finalized == nil {
			if req.Selection.WantsLatest() {
				a.noteLatest(req.Selection, req.Selection.InRun(w.Run))
			}
			finalized = a.out.count("finalized", int64(w.Expected))
		}
		finalized.done.Store(int64(w.Finalized))
		for _, u := range w.Unchecked {
			if !noted[u.What] {
				noted[u.What] = true
				_ = a.noteUnchecked([]query.Unchecked{u}) // Either source can end the wait.
			}
		}
	}
	waited, err := system.Wait(ctx, req)
	if finalized != nil {
		req.Progress(waited)
		finalized.stop()
	}
	if err != nil {
		return err
	}
	for _, w := range waited.Lacking {
		if err := a.printRow(rowOfWhereabouts(w), ""); err != nil {
			return err
		}
	}
	if !waited.Done() {
		verb := "are"
		if waited.Expected == 1 {
			verb = "is"
		}
		return fmt.Errorf("after %s, %d of %s %s not finalized", req.Timeout, waited.Expected-waited.Finalized, plural(waited.Expected, "expected partition"), verb)
	}
	a.out.note("Finalized: %s, as expected.", plural(waited.Expected, "partition"))
	return nil
}
