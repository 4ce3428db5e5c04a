package main

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink"
)

// selection is the flags that pick partitions.
type selection partition.Selector

func (s *selection) addTo(cmd *cobra.Command) {
	for i := range s {
		d := partition.Dimension(i)
		cmd.Flags().Var(dimensionFlag{d, &s[d]}, flagName(d.String()), "only partitions with this "+d.String())
	}
}

// within narrows the selection to the PREFIX in args, if there is one.
func (s selection) within(args []string) (partition.Selector, error) {
	if len(args) == 0 {
		return partition.Selector(s), nil
	}
	sel, err := partition.ParsePrefix(args[0])
	if err != nil {
		return sel, badPath(args[0], err)
	}
	for i, value := range s {
		if d := partition.Dimension(i); value != "" && sel[d] != "" && value != sel[d] {
			return sel, misuse("--%s is %s, but the prefix has %s; give one of them", flagName(d.String()), value, sel[d])
		}
		sel[i] = cmp.Or(sel[i], value)
	}
	return sel, nil
}

// badPath suggests the path that was meant, if the shell's completion added the
// store's root before it or a file's name after it.
func badPath(path string, cause error) error {
	if before, _, ok := strings.Cut(path, "/"+partition.CustomerID.String()+"="); ok {
		segments := strings.Split(path[strings.LastIndexByte(before, '/')+1:], "/")
		meant := strings.Join(segments[:min(len(segments), len(partition.Parts{}))], "/")
		if _, err := partition.ParsePrefix(meant); err == nil && meant != path {
			return misuse("a path names a folder, from the store's root; try %s", meant)
		}
	}
	return usageError{cause}
}

// errNoMatch is how a job says that it was given nothing to work on.
func errNoMatch(s *sink.RawSink) error {
	return fmt.Errorf("no partition in %s matches; `sinkworker ls` lists them", s.URI())
}
