package main

import (
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"github.com/sinkworker/sinkworker/internal/partition"
)

// completionScripts has the writer of each shell's script.
var completionScripts = map[string]func(root *cobra.Command, w io.Writer) error{
	"bash":       func(root *cobra.Command, w io.Writer) error { return root.GenBashCompletionV2(w, true) },
	"fish":       func(root *cobra.Command, w io.Writer) error { return root.GenFishCompletion(w, true) },
	"powershell": (*cobra.Command).GenPowerShellCompletionWithDesc,
	"zsh":        (*cobra.Command).GenZshCompletion,
}

// completionCommand replaces cobra's, which takes an unknown shell for a success.
func (a *app) completionCommand() *cobra.Command {
	const shells = "bash, fish, powershell or zsh"
	return &cobra.Command{
		Use:       "completion SHELL",
		Short:     "Print a shell's completion script",
		Long:      "Print the script that completes commands and flags in " + shells + ".",
		Example:   "  source <(sinkworker completion bash)\n  sinkworker completion fish > sinkworker.fish",
		Args:      exactlyOne("SHELL: " + shells),
		ValidArgs: slices.Sorted(maps.Keys(completionScripts)),
		RunE: func(cmd *cobra.Command, args []string) error {
			write, known := completionScripts[args[0]]
			if !known {
				return fmt.Errorf("unknown shell %s; give %s", partition.Quote(args[0]), shells)
			}
			a.started = true
			return write(cmd.Root(), a.out)
		},
	}
}
