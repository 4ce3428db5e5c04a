package filesystem

import (
	"context"
	"os"
	"path"
	"slices"
)

// Subfolders implements store.Store. It keeps an entry that it cannot examine, so that
// listing that one reports the trouble.
func (s *Store) Subfolders(ctx context.Context, dir string) ([]string, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	names, err := s.readNames(dir)
	return slices.DeleteFunc(names, func(name string) bool {
		info, err := os.Stat(s.path(path.Join(dir, name)))
		return err == nil && !info.IsDir()
	}), err
}
