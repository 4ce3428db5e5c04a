package main

import (
	"cmp"
	"context"
	"fmt"
	"iter"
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

// finalized yields the folders of the finalized partitions that sel picks or, with
// latest, only of each key's last.
func finalized(ctx context.Context, s *sink.RawSink, sel partition.Selector, latest bool) iter.Seq2[sink.Folder, error] {
	return func(yield func(sink.Folder, error) bool) {
		var held sink.Folder
		for folder, err := range s.Walk(ctx, sel) {
			switch {
			case err != nil:
				yield(sink.Folder{}, err)
				return
			case !folder.Finalized():
			case !latest:
				if !yield(folder, nil) {
					return
				}
			case held.Finalized() && held.ID.Key != folder.ID.Key && !yield(held, nil):
				return
			default:
				held = folder
			}
		}
		if held.Finalized() {
			yield(held, nil)
		}
	}
}

// selectedFolders yields the folders of the partitions that sel picks. If sel is
// only a prefix, it also yields the folders below it that are no partition's.
func selectedFolders(ctx context.Context, s *sink.RawSink, sel partition.Selector) iter.Seq2[sink.Folder, error] {
	prefix, _ := partition.ParsePrefix(sel.Dir()) // Walk reports an invalid selector.
	return func(yield func(sink.Folder, error) bool) {
		for folder, err := range s.Walk(ctx, sel) {
			selected := err != nil || folder.ID != partition.ID{} || prefix == sel
			if selected && !yield(folder, err) {
				return
			}
		}
	}
}
