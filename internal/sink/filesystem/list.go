package filesystem

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path"
	"slices"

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
	names, err := s.readNames(dir)
	if err != nil {
		return err
	}
	for _, base := range names {
		name := path.Join(dir, base)
		if name == "lost+found" {
			continue // The root of a volume has it, and only the superuser may look inside.
		}
		if name == reserveFile {
			continue // It is room, and no file of the store.
		}
		info, err := os.Stat(s.path(name))
		switch {
		case errors.Is(err, fs.ErrNotExist):
			err = s.checkGone(name)
		case err != nil:
		case info.IsDir():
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

// readNames returns the sorted names in dir, and none if it is missing.
func (s *Store) readNames(dir string) ([]string, error) {
	f, err := s.open(dir)
	if errors.Is(err, store.ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer f.Close()
	names, err := f.Readdirnames(-1)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil // The open folder was removed, so it was empty.
	}
	slices.Sort(names)
	return names, err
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
