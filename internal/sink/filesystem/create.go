package filesystem

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"syscall"

	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// Create implements store.Store. It syncs the file, its folder and every parent
// that is not known to be durable.
func (s *Store) Create(ctx context.Context, name string, body store.Body) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	err := s.place(name, body)
	if err != nil && !errors.Is(err, store.ErrExists) {
		return err
	}
	if err := s.syncFolder(path.Dir(name)); err != nil {
		return err
	}
	return err
}

// place gives name the content of body, synced before anyone can see it.
func (s *Store) place(name string, body store.Body) error {
	if body.Path != "" {
		if err := syncBeforeLinking(body.Path); err != nil {
			return err
		}
		if err := s.link(body.Path, name); !errors.Is(err, syscall.EXDEV) {
			return err
		}
	}
	temp := tempName()
	defer os.Remove(s.path(temp))
	if err := s.write(temp, body); err != nil {
		return err
	}
	return s.link(s.path(temp), name)
}

// syncBeforeLinking removes the file if it cannot be synced. The kernel reports
// lost pages only once, so a second try would succeed with holes in the data.
func syncBeforeLinking(file string) error {
	f, err := os.OpenFile(file, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	if err := errors.Join(syncFile(f), f.Close()); err != nil {
		return errors.Join(err, os.Remove(file))
	}
	return nil
}

func (s *Store) write(name string, body store.Body) error {
	var f *os.File
	err := s.inFolder(path.Dir(name), func() (err error) {
		f, err = os.OpenFile(s.path(name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
		return err
	})
	if err != nil {
		return err
	}
	// Hiding the file's ReadFrom keeps the buffer as small as the body.
	n, err := io.CopyBuffer(struct{ io.Writer }{f}, body.Reader(), make([]byte, min(body.Size+1, 128<<10)))
	if err == nil && n != body.Size {
		err = io.ErrUnexpectedEOF
	}
	if err == nil {
		err = syncFile(f)
	}
	return errors.Join(err, f.Close())
}

func (s *Store) link(file, name string) error {
	err := s.inFolder(path.Dir(name), func() error { return os.Link(file, s.path(name)) })
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s: %w", name, store.ErrExists)
	}
	return err
}

// inFolder runs create, and again after making dir if it failed for lack of it.
func (s *Store) inFolder(dir string, create func() error) error {
	err := create()
	if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := s.makeFolder(dir); err != nil {
		return err
	}
	return create()
}

// makeFolder makes dir and its parents, but never the root.
func (s *Store) makeFolder(dir string) error {
	parent := path.Dir(dir)
	if parent == "." {
		if err := s.checkRoot(); err != nil || dir == "." {
			return err
		}
	}
	err := s.inFolder(parent, func() error { return os.Mkdir(s.path(dir), 0o777) })
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	s.durable.remove(dir)
	return err
}

func tempName() string { return store.TempDir + "/" + rand.Text() }
