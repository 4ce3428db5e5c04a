package filesystem

import (
	"context"
	"path"
)

// Subfolders implements store.Store. It keeps an entry that it cannot examine, so that
// listing that one reports the trouble.
func (s *Store) Subfolders(ctx context.Context, dir string) ([]string, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	entries, err := s.readDir(dir)
	if err != nil {
		return nil, err
	}
	var names []string
	for _, entry := range entries {
		if _, isDir, err := s.examine(path.Join(dir, entry.Name()), entry); isDir || err != nil {
			names = append(names, entry.Name())
		}
	}
	return names, nil
}
