package main

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// pickingFlags say what a command works on. Someone who repeats one means both values, and
// would get only the last.
var pickingFlags = []string{"source", "customer-id", "query-name", "logical-date", "run-id", "from-date", "to-date", "reason", "expect", "like", "to"}

// firstCommands are those of the first release, where scripts may rely on the last value.
var firstCommands = []string{
	"sinkworker publish", "sinkworker ls", "sinkworker watch", "sinkworker verify", "sinkworker announce",
	"sinkworker discard", "sinkworker dlq ls", "sinkworker dlq replay",
}

// guardRepeats has cmd and those below it refuse a second value of a picking flag, or warn of it.
func (a *app) guardRepeats(cmd *cobra.Command) {
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if !slices.Contains(pickingFlags, flag.Name) {
			return
		}
		flag.Value = &singleValue{Value: flag.Value, onRepeat: func(earlier string) error {
			if !slices.Contains(firstCommands, cmd.CommandPath()) {
				return fmt.Errorf("it was given already, as %q; it takes one value, so run the command once for each", earlier)
			}
			a.out.note("Only the last --%s counts, and %q is ignored.", flag.Name, earlier)
			return nil
		}}
	})
	for _, below := range cmd.Commands() {
		a.guardRepeats(below)
	}
}

// singleValue is a flag's value that notices when it is given another.
type singleValue struct {
	pflag.Value
	given    *string
	onRepeat func(earlier string) error
}

func (v *singleValue) Set(text string) error {
	if v.given != nil && *v.given != text {
		if err := v.onRepeat(*v.given); err != nil {
			return err
		}
	}
	v.given = &text
	return v.Value.Set(text)
}
