package main

import (
	"runtime/debug"

	"github.com/spf13/cobra"
)

func (a *app) rootCommand() *cobra.Command {
	run := a.runCommand()
	root := &cobra.Command{
		Use:   "sinkworker",
		Short: "Store rows from NATS JetStream as immutable raw partitions",
		Long: `sinkworker stores the rows that extractors publish to NATS JetStream as immutable
partitions, on disk or S3, and announces each one to loaders.

Without a command it runs the worker. The environment configures it; see
docs/configuration.md.`,
		Example:       "  sinkworker demo",
		Version:       version(),
		RunE:          run.RunE,
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.AddCommand(run, a.initCommand(), a.demoCommand(), a.publishCommand())
	return root
}

// version is the module's, as the Go toolchain recorded it.
func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
