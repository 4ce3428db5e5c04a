package main

import (
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sinkworker/sinkworker/internal/testing/testbed/stores"
	"github.com/sinkworker/sinkworker/loadtest/bench"
)

func benchCommand() *cobra.Command {
	var opts bench.Options
	var backends []string
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Time real workers, and check what they wrote",
		Long: `Time real workers against a broker that syncs every write, and check what they
wrote. Times are medians, with the fastest and slowest run in brackets. Data goes
to the system's temporary folder, so set TMPDIR to measure another disk.

Scenarios:
  drain      One worker empties a full broker. The limit is the slower of (a) reading
             the stream and discarding it and (b) writing the same files from memory,
             with one sync at the end.
  publish    The command, with a file of 450 MB, until the verdict.
  import     The command, with 10,000 small partitions, until the last verdict.
  announce   The command, in a store of 10,000 partitions.
  memory     Time and peak memory under 256 file descriptors, as loads grow tenfold.
  delay      Small partitions a second, with S3 storage delayed 50 ms a request.
  scale-out  Four workers against one, with that delay and capped concurrency.
  latency    From end message to event, on an idle and a busy worker.
  client     From the Go client to the event, with and without wire compression.
  fill       A new loader gets 1,000,000 recorded partitions through a RAW_EVENTS of 64 MiB, beside another.
  history    runs, where and wait for the last of 365 runs, with 1,000,000 partitions recorded.
  plans      Storing a plan of 1,000,000 keys and naming its unmet ones; draining with a plan and without.
  prune      A prune of 100,000 superseded partitions, against rm -r and a sync.
  year       Nights that fetch 30 days again, with a weekly prune: week 6 against week 52.
  isolation  Good partitions a second, with 10,000 parked and a flood of bad messages.
  idle       What 4 and 16 workers cost while nothing is sent.
  console    Its pages of a run of 100,000 partitions and of 365 plans, and what open tabs cost a bucket.`,
		Example: `  go run ./loadtest bench
  go run ./loadtest bench --workload batched --backend disk,minio --no-baseline --cpu-profile profiles
  go run ./loadtest bench --against HEAD~1 --runs 9 --no-baseline
  go run ./loadtest bench --scenario all --backend disk,minio --scale 0.05 --runs 1`,
		Args: cobra.NoArgs,
	}
	flags := cmd.Flags()
	flags.StringSliceVar(&opts.Scenarios, "scenario", []string{"drain"}, "all, or any of "+strings.Join(bench.Scenarios(), ", "))
	flags.StringSliceVar(&opts.Workloads, "workload", bench.Workloads(), "which loads to drain")
	flags.StringSliceVar(&backends, "backend", []string{"disk"}, "any of disk, minio, seaweedfs, fake")
	flags.IntVar(&opts.Runs, "runs", 3, "runs behind each median")
	flags.Float64Var(&opts.Scale, "scale", 1, "multiplies the size of every load")
	noBaseline := flags.Bool("no-baseline", false, "skip the row-by-row consumer")
	flags.StringVar(&opts.Against, "against", "", "a `commit`, or a program's path: another release that takes turns at drain, publish, import and announce")
	flags.StringVar(&opts.ProfileDir, "cpu-profile", "", "`folder` for a CPU profile of each worker")
	flags.StringArrayVar(&opts.Env, "env", nil, "`NAME=value` for the workers; may be repeated")
	flags.DurationVar(&opts.Timeout, "timeout", 30*time.Minute, "time after which a scenario has failed")

	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if opts.Backends, err = stores.ParseBackends(backends); err != nil {
			return err
		}
		if slices.Contains(opts.Scenarios, "all") {
			opts.Scenarios = bench.Scenarios()
		}
		opts.Baseline = !*noBaseline
		return bench.Run(cmd.Context(), opts, cmd.OutOrStdout())
	}
	return cmd
}
