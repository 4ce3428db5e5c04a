package main

import "github.com/spf13/cobra"

func (a *app) rootCommand() *cobra.Command {
	cobra.EnableCommandSorting = false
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
	addGroup(root, "Run:", run, a.initCommand(), a.demoCommand())
	addGroup(root, "Send and read:", a.publishCommand(), a.importCommand(), a.lsCommand(), a.catCommand(), a.watchCommand())
	addGroup(root, "Follow runs:", a.planCommand(), a.runsCommand(), a.whereCommand(), a.waitCommand(), a.uiCommand())
	addGroup(root, "Inspect and repair:", a.statusCommand(), a.loadersCommand(), a.announceCommand(), a.dlqCommand(), a.discardCommand(), a.recoverCommand())
	addGroup(root, "Audit:", a.verifyCommand(), a.ledgerCommand(), a.pruneCommand(), a.deleteCommand())
	root.AddCommand(a.versionCommand(), a.completionCommand())
	guard(root)
	return root
}

func addGroup(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title})
	for _, cmd := range commands {
		cmd.GroupID = title
	}
	root.AddCommand(commands...)
}
