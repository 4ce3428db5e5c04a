package main

import (
	"errors"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/sinkworker/sinkworker/internal/testing/testbed/stores"
	"github.com/sinkworker/sinkworker/loadtest/chaos"
)

func chaosCommand() *cobra.Command {
	var series chaos.Series
	var backends []string
	cmd := &cobra.Command{
		Use:   "chaos",
		Short: "Publish partitions while things break, then check every file and event",
		Long: `Publish partitions while workers, brokers, connections and storage fail, then
compare every file and event with what was sent. Seeds are dealt out in turn to
each combination of --backend and --brokers. The exit status is 1 if any count is
above zero, a worker crashes or a run does not finish; its logs are then kept.`,
		Example: `  go run ./loadtest chaos
  go run ./loadtest chaos --seeds 20 --backend disk,minio,seaweedfs --brokers 1,3 --parallel 2`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if series.Backends, err = stores.ParseBackends(backends); err != nil {
				return err
			}
			if len(series.Brokers) == 0 || slices.ContainsFunc(series.Brokers, func(n int) bool { return n != 1 && n != 3 }) {
				return errors.New("--brokers takes 1, 3 or 1,3")
			}
			if series.Seeds < 1 || series.Parallel < 1 || series.First.Duration <= 0 {
				return errors.New("--seeds, --parallel and --duration must be above zero")
			}
			return series.Run(cmd.Context(), cmd.OutOrStdout())
		},
	}
	flags := cmd.Flags()
	flags.Uint64Var(&series.First.Seed, "seed", 1, "the first seed")
	flags.IntVar(&series.Seeds, "seeds", 1, "how many seeds to run")
	flags.StringSliceVar(&backends, "backend", []string{"disk"}, "any of disk, ext4, ext4-nojournal, minio, seaweedfs, fake")
	flags.IntSliceVar(&series.Brokers, "brokers", []int{1}, "nodes in the broker: 1, 3 or 1,3")
	flags.IntVar(&series.First.Faults, "faults", 26, "faults for each seed, besides one loss or restore of streams")
	flags.DurationVar(&series.First.Duration, "duration", 10*time.Second, "time over which a seed's traffic and faults are spread")
	flags.DurationVar(&series.First.Timeout, "timeout", 2*time.Minute, "time after which a seed has failed")
	flags.IntVar(&series.Parallel, "parallel", 1, "seeds to run at once")
	flags.StringVar(&series.First.Python, "python", "", "the `PATH` of a Python that has the client, for a loader beside the two in Go")
	flags.BoolVar(&series.Keep, "keep", false, "keep the logs and data of clean runs too")
	return cmd
}
