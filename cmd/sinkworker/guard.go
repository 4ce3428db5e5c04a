package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sinkworker/sinkworker/internal/intake"
	"github.com/sinkworker/sinkworker/internal/partition"
)

// guard has every command refuse what a script's slip leaves on a command line: an empty
// argument or value, a flag in a value's place, or two values where one counts.
func guard(root *cobra.Command) {
	root.PersistentPreRunE = checkArguments
	guardFlags(root)
}

func guardFlags(cmd *cobra.Command) {
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		_, isList := flag.Value.(pflag.SliceValue)
		if isList && flag.DefValue == "[]" {
			flag.DefValue = "" // Help would show it, once it cannot tell that the flag is a list.
		}
		flag.Value = &guardedValue{Value: flag.Value, flags: cmd.Flags(), isList: isList}
	})
	for _, below := range cmd.Commands() {
		guardFlags(below)
	}
}

func checkArguments(cmd *cobra.Command, args []string) error {
	if cmd.Name() == cobra.ShellCompRequestCmd {
		return nil // The word to complete may be empty.
	}
	if i := slices.IndexFunc(args, isBlank); i >= 0 {
		return fmt.Errorf("argument %d %w", i+1, intake.ErrEmpty)
	}
	if slices.Contains(destructiveCommands, cmd.Name()) {
		return refuseDoubt(cmd, args)
	}
	return nil
}

// destructiveCommands drop what they select, for good.
var destructiveCommands = []string{"delete", "discard", "prune", "rm"}

// refuseDoubt refuses a selection that may pick more than was meant, which is harmless only
// in a command that destroys nothing.
func refuseDoubt(cmd *cobra.Command, args []string) error {
	prefix := cmp.Or(prefixArgs(cmd, args)...)
	if folder, err := partition.ParsePrefix(prefix); err == nil && folder[partition.Run] == "" && strings.HasSuffix(prefix, "/") {
		return fmt.Errorf("the prefix ends with /, as an unset variable after it leaves it; if you mean all of %s, leave the / out", folder.Dir())
	}
	customer := cmd.Flag("customer-id").Value.String()
	if strings.Contains(customer, "-") && prefix == "" && !cmd.Flag("source").Changed {
		return errWhoseHyphens(customer)
	}
	return nil
}

func isBlank(text string) bool { return strings.TrimSpace(text) == "" }

// guardedValue is a flag's value that is set only from what was surely meant for it.
type guardedValue struct {
	pflag.Value
	// flags are all those of the command.
	flags  *pflag.FlagSet
	isList bool
	given  string
}

func (v *guardedValue) Set(text string) error {
	switch {
	case isBlank(text):
		return fmt.Errorf("it %w", intake.ErrEmpty)
	case v.isFlag(text):
		return errors.New("that is the next flag, so the value is missing, as an unset variable leaves it; give one")
	case v.given != "" && v.given != text && !v.isList:
		return fmt.Errorf("it was given already, as %q; give one value, or run the command once for each", v.given)
	}
	v.given = text
	return v.Value.Set(text)
}

func (v *guardedValue) isFlag(text string) bool {
	flag, _, _ := strings.Cut(text, "=")
	name, ok := strings.CutPrefix(flag, "--")
	return ok && v.flags.Lookup(name) != nil
}
