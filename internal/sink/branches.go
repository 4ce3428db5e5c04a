package sink

import (
	"context"
	"path"

	"github.com/sinkworker/sinkworker/internal/partition"
)

// Branches returns the prefixes one level below a prefix, in ascending order, without
// listing what is in them. Some may hold nothing.
func (s *RawSink) Branches(ctx context.Context, prefix partition.Selector) ([]partition.Selector, error) {
	dir := prefix.Dir()
	names, err := s.store.Subfolders(ctx, dir)
	if err != nil {
		return nil, err
	}
	var branches []partition.Selector
	for _, name := range names {
		if branch, err := partition.ParsePrefix(path.Join(dir, name)); err == nil && branch != prefix {
			branches = append(branches, branch)
		}
	}
	return branches, nil
}
