package sink

import (
	"context"
	"errors"
	"iter"
	"math"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// Trace is what a partition has left outside its own folder. It may have been finalized since.
type Trace struct {
	ID      partition.ID
	Deleted bool
	// Aborted is the position of its latest abort, or 0.
	Aborted uint64
	// Staged is its rows since then, if it has any, and Position that of their checkpoint.
	Staged   *Unfinished
	Position uint64
}

// Traces returns the traces of the partitions that sel picks. It makes two listings, and no
// request for each partition.
func (s *RawSink) Traces(ctx context.Context, sel partition.Selector) ([]Trace, error) {
	traces, _, err := s.TracesUpTo(ctx, sel, math.MaxInt)
	return traces, err
}

// TracesUpTo is Traces, but stops listing remembered aborts after so many, of whichever
// partitions. It reports whether it may have left some out.
func (s *RawSink) TracesUpTo(ctx context.Context, sel partition.Selector, aborts int) (traces []Trace, cut bool, err error) {
	var order []partition.ID
	files := map[partition.ID][]store.File{}
	// An abort is remembered before it leaves the staging, so this order cannot miss it.
	for _, root := range []string{stagingRoot, abortsRoot} {
		for file, err := range s.listBelow(ctx, root, sel) {
			if errors.Is(err, ErrUnreadable) {
				s.passOver(file.Name, err)
				continue
			} else if err != nil {
				return nil, false, err
			}
			if root == abortsRoot {
				aborts--
			}
			if aborts < 0 {
				break
			}
			id, ours := parseStagingDir(stagingRoot + strings.TrimPrefix(path.Dir(file.Name), root))
			if !ours || !sel.Matches(id) {
				continue
			}
			if files[id] == nil {
				order = append(order, id)
			}
			files[id] = append(files[id], file)
		}
	}
	for _, id := range order {
		st, err := parseStaging(files[id])
		if err != nil {
			return nil, false, err
		}
		t := Trace{ID: id, Deleted: st.deleted(), Aborted: st.aborted}
		if len(st.segments) > 0 {
			t.Staged, t.Position = new(st.unfinished(id)), st.segments[len(st.segments)-1].position
		}
		if t.Staged != nil || t.Aborted != 0 {
			traces = append(traces, t)
		}
	}
	return traces, aborts < 0, nil
}

// listBelow lists as little of stagingRoot or abortsRoot as holds all that sel picks.
func (s *RawSink) listBelow(ctx context.Context, root string, sel partition.Selector) iter.Seq2[store.File, error] {
	name := folderName(partition.Parts(sel).ID())
	switch {
	case !slices.Contains(sel[:], ""):
		root += "/" + name
	case sel[partition.Source] != "" && sel[partition.CustomerID] != "":
		root += "/" + path.Dir(name)
	}
	return s.store.List(ctx, root)
}

// FinalizedAt returns when the folder's metadata was written, by the store's clock.
func (f Folder) FinalizedAt() time.Time {
	for _, file := range f.Files {
		if file.Name == partition.MetadataFile {
			return file.Modified.UTC()
		}
	}
	return time.Time{}
}
