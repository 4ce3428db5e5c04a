package filesystem

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path"

	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// errStopped ends a walk whose caller has seen enough.
var errStopped = errors.New("stopped")

// List implements store.Store. It holds the names of one folder at each level.
func (s *Store) List(ctx context.Context, dir string) iter.Seq2[store.File, error] {
	return func(yield func(store.File, error) bool) {
		if err := s.walk(ctx, dir, yield); err != nil && !errors.Is(err, errStopped) {
			yield(store.File{}, err)
		}
	}
}

func (s *Store) walk(ctx context.Context, dir string, yield func(store.File, error) bool) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	entries, err := s.readDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		name := path.Join(dir, entry.Name())
		if name == "lost+found" {
			continue // The root of a volume has it, and only the superuser may look inside.
		}
		if name == reserveFile {
			continue // It is room, and no file of the store.
		}
		info, isDir, err := s.examine(name, entry)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			err = s.checkGone(name)
		case err != nil:
		case isDir:
			err = s.walk(ctx, name, yield)
		case !yield(store.File{Name: name, Size: info.Size(), Modified: info.ModTime()}, nil):
			err = errStopped
		}
		if err == nil {
			continue
		}
		// Trouble with one entry is its own, as long as the store is there.
		if errors.Is(err, errStopped) || ctx.Err() != nil || s.CheckRoot() != nil {
			return err
		}
		if !yield(store.File{Name: name}, fmt.Errorf("%s %w: %w", name, store.ErrUnreadable, err)) {
			return errStopped
		}
	}
	return nil
}

// examine follows a link. It does not look at what the listing shows to be a folder.
func (s *Store) examine(name string, entry fs.DirEntry) (info fs.FileInfo, isDir bool, err error) {
	if entry.IsDir() {
		return nil, true, nil
	}
	info, err = os.Stat(s.path(name))
	return info, err == nil && info.IsDir(), err
}

// readDir returns the sorted entries of dir, and none if it is missing from a store that is there.
func (s *Store) readDir(dir string) ([]fs.DirEntry, error) {
	entries, err := os.ReadDir(s.path(dir))
	if errors.Is(err, fs.ErrNotExist) {
		if err := s.CheckRoot(); err != nil {
			return nil, err
		}
		entries, err = os.ReadDir(s.path(dir)) // The root may have been away a moment ago.
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return entries, cmp.Or(err, s.checkPrepared())
}

// checkGone returns nil if a name that was just listed has since been deleted,
// as opposed to hidden with the whole store.
func (s *Store) checkGone(name string) error {
	f, err := s.open(name)
	if errors.Is(err, store.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	return errors.Join(errors.New(name+" came and went while its folder was listed"), f.Close())
}
