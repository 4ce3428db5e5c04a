package query

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"path"
	"slices"
	"strings"

	"github.com/sinkworker/sinkworker/internal/iterate"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink"
)

// ErrMisnamed means that a folder holds a payload or metadata, and that its path is no partition's.
var ErrMisnamed = errors.New("has a partition's files under a path that cannot be parsed")

// Sighting is a folder that a walk has come upon.
type Sighting struct {
	sink.Folder
	// Problem is a sink.ErrUnreadable, an ErrMisnamed or nil.
	Problem error
}

// Sightings yields the folders of the partitions that sel picks, finalized or not, and those with
// a Problem that may be or hold one. It enters only folders that can. A key's runs come together
// and in ascending order. If sel is a prefix, it also yields the other folders below that.
func Sightings(ctx context.Context, s *sink.Site, sel partition.Selection) iter.Seq2[Sighting, error] {
	return sight(ctx, descent{sink: s, sel: sel})
}

// Search is Sightings for a caller that vouches for all of a selection. It also looks beside the
// folders that sel names, for ones that spell them differently.
func Search(ctx context.Context, s *sink.Site, sel partition.Selection) iter.Seq2[Sighting, error] {
	return sight(ctx, descent{sink: s, sel: sel, wary: true})
}

func sight(ctx context.Context, d descent) iter.Seq2[Sighting, error] {
	return func(yield func(Sighting, error) bool) {
		sel, err := System{Sink: d.sink}.Latest(ctx, d.sel)
		if err != nil {
			yield(Sighting{}, err)
		} else if !sel.WantsLatest() {
			descent{d.sink, sel, d.wary}.sightings(ctx)(yield)
		}
	}
}

// Walk is Sightings for a caller that has no place for a Problem. It may go on past
// sink.ErrUnreadable, which comes with the folder's path. After all else, one ErrMisnamed
// names the misnamed folders.
func Walk(ctx context.Context, s *sink.Site, sel partition.Selection) iter.Seq2[sink.Folder, error] {
	return func(yield func(sink.Folder, error) bool) {
		var misnamed []error
		for seen, err := range Sightings(ctx, s, sel) {
			switch {
			case err != nil:
				yield(sink.Folder{}, err)
				return
			case errors.Is(seen.Problem, ErrMisnamed):
				misnamed = append(misnamed, seen.Problem)
			case !yield(seen.Folder, seen.Problem):
				return
			}
		}
		const mostNamed = 20
		if more := len(misnamed) - mostNamed; more > 0 {
			misnamed = append(misnamed[:mostNamed], fmt.Errorf("so have %d more, which `sinkworker verify` names", more))
		}
		if misnamed != nil {
			yield(sink.Folder{}, errors.Join(misnamed...))
		}
	}
}

// Finalized yields the folders of the finalized partitions that sel picks or, with
// latest, only that of each key's last run.
func Finalized(ctx context.Context, s *sink.Site, sel partition.Selection, latest bool) iter.Seq2[sink.Folder, error] {
	return finalizedAmong(Walk(ctx, s, sel), latest)
}

func finalizedAmong(walk iter.Seq2[sink.Folder, error], latest bool) iter.Seq2[sink.Folder, error] {
	all := iterate.Only(walk, sink.Folder.Finalized)
	if !latest {
		return all
	}
	// A key's runs come together and in order, so a folder is the last once the key changes.
	return func(yield func(sink.Folder, error) bool) {
		var previous *sink.Folder
		for folder, err := range all {
			keyIsOver := err == nil || errors.Is(err, ErrMisnamed)
			if keyIsOver && previous != nil && previous.ID.Key != folder.ID.Key && !yield(*previous, nil) {
				return
			}
			if err != nil {
				yield(sink.Folder{}, err)
				return
			}
			previous = &folder
		}
		if previous != nil {
			yield(*previous, nil)
		}
	}
}

// hasBothFiles reports whether a folder is finalized, and has not lost its payload since.
func hasBothFiles(folder sink.Folder) bool {
	return folder.Finalized() && slices.ContainsFunc(folder.Files, isPayload)
}

// InStore returns those of ids that have both of their files, by a request for each.
func InStore(ctx context.Context, s *sink.Site, ids []partition.ID) ([]partition.ID, error) {
	valid := slices.DeleteFunc(slices.Clone(ids), func(id partition.ID) bool { return id.Validate() != nil })
	return iterate.Collect(iterate.Flatten(iterate.Overlap(ctx, iterate.Each(valid), func(ctx context.Context, id partition.ID) ([]partition.ID, error) {
		for _, err := range iterate.Only(s.Walk(ctx, Exactly(id).Selector), hasBothFiles) {
			return []partition.ID{id}, err
		}
		return nil, nil
	})))
}

// Exactly picks one partition.
func Exactly(id partition.ID) partition.Selection {
	return partition.Selection{Selector: partition.Selector(id.Parts())}
}

// IsPartitionFile reports whether a file is named as a payload, compressed or not, or as metadata.
func IsPartitionFile(file sink.File) bool {
	return path.Base(file.Name) == partition.MetadataFile || isPayload(file)
}

func isPayload(file sink.File) bool {
	return strings.HasPrefix(path.Base(file.Name), partition.PayloadFile)
}

// misnamed returns the sighting of a folder that has a partition's files, and no partition's path.
func misnamed(folder sink.Folder) Sighting {
	_, why := partition.ParsePath(folder.Path)
	return Sighting{folder, fmt.Errorf("%q %w: %w; rename it, or move it out of the store", folder.Path, ErrMisnamed, why)}
}

// mayPick reports whether no part of a path that can be parsed is one that sel rules out.
func mayPick(sel partition.Selection, dir string) bool {
	segments := strings.Split(dir, "/")
	for i, segment := range segments[:min(len(segments), len(sel.Selector))] {
		d := partition.Dimension(i)
		value, labelled := strings.CutPrefix(segment, d.String()+"=")
		if !labelled && d != partition.Source || d.Validate(value) != nil {
			continue
		}
		if sel.Selector[d] != "" && sel.Selector[d] != value || d == partition.LogicalDate && !sel.InRange(value) {
			return false
		}
	}
	return true
}
