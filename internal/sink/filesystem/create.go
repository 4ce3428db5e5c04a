package filesystem

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"syscall"
	"time"

	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// Create implements store.Store. It syncs the file, its folder and every parent
// that is not known to be durable.
func (s *Store) Create(ctx context.Context, name string, body store.Body) error {
	if err := cmp.Or(ctx.Err(), s.knownLoss(), s.checkPrepared(), s.checkOwner()); err != nil {
		return err
	}
	err := s.placeEvenIfFull(name, body)
	if errors.Is(err, store.ErrExists) {
		return cmp.Or(s.Sync(ctx, path.Dir(name)), err)
	} else if err != nil {
		return err
	}
	return s.checkPrepared() // The volume may have gone meanwhile.
}

// place durably gives name the content of body, synced before anyone can see it.
func (s *Store) place(name string, body store.Body) error {
	s.shared.creating.Add(1)
	defer s.shared.creating.Add(-1)
	if body.Path != "" && !s.cannotLink.Load() {
		switch err := s.placeByLinking(name, body); {
		case errors.Is(err, syscall.EXDEV):
			s.cannotLink.Store(true)
		case !errors.Is(err, errUnlike):
			return err
		}
	}
	if s.unnamed.Load() {
		return s.placeUnnamed(name, body)
	}
	return s.placeFromTemp(name, body)
}

var errUnlike = errors.New("the file differs from one created in its place")

// looksWritten reports whether spooled has the attributes that a new file would get on its
// way to name. A link keeps those of the folder that the file was created in, so a loader
// that may read the small payloads could be kept from the large ones.
func (s *Store) looksWritten(name string, spooled *os.File) bool {
	dir, temp := path.Dir(name), s.path(tempName())
	create := func() (*os.File, error) { return openUnnamed(s.path(dir)) }
	if !s.unnamed.Load() {
		dir = store.TempDir
		create = func() (*os.File, error) { return createTemp(temp) }
		defer os.Remove(temp)
	}
	written, err := s.write(dir, store.Bytes(nil), create)
	if err != nil {
		return false
	}
	defer written.Close()
	want, wantErr := attributes(written)
	got, gotErr := attributes(spooled)
	return wantErr == nil && gotErr == nil && got == want
}

// placeByLinking removes the file if it cannot be synced. The kernel reports lost
// pages only once, so a second try would succeed with holes in the data.
func (s *Store) placeByLinking(name string, body store.Body) error {
	file := body.Path
	f, err := os.OpenFile(file, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	if !s.looksWritten(name, f) {
		return errUnlike
	}
	// Its last row may have come long ago, and loaders look for new files by their time.
	if err := os.Chtimes(file, time.Now(), time.Now()); err != nil {
		return err
	}
	if err := s.syncContent(f); err != nil {
		return errors.Join(err, os.Remove(file))
	}
	if err := body.CopyTo(io.Discard); err != nil {
		return err
	}
	if err := s.link(name, func(target string) error { return os.Link(file, target) }); err != nil {
		return err
	}
	return s.syncName(f, path.Dir(name))
}

// placeUnnamed leaves nothing behind in a crash, and spares concurrent writers a
// folder of temporary names to queue for.
func (s *Store) placeUnnamed(name string, body store.Body) error {
	dir := path.Dir(name)
	f, err := s.write(dir, body, func() (*os.File, error) { return openUnnamed(s.path(dir)) })
	if err != nil {
		return err
	}
	defer f.Close()
	if err := s.syncContent(f); err != nil {
		return err
	}
	if err := s.link(name, func(target string) error { return linkUnnamed(f, target) }); err != nil {
		return err
	}
	return s.syncName(f, dir)
}

func (s *Store) placeFromTemp(name string, body store.Body) error {
	temp := s.path(tempName())
	defer os.Remove(temp)
	f, err := s.write(store.TempDir, body, func() (*os.File, error) { return createTemp(temp) })
	if err != nil {
		return err
	}
	defer f.Close()
	if err := s.syncContent(f); err != nil {
		return err
	}
	if err := s.link(name, func(target string) error { return os.Link(temp, target) }); err != nil {
		return err
	}
	return s.syncName(f, path.Dir(name))
}

// write returns a file that open has created in dir, with body in it.
func (s *Store) write(dir string, body store.Body, open func() (*os.File, error)) (f *os.File, err error) {
	err = s.inFolder(dir, func() (err error) {
		f, err = open()
		return err
	})
	if err != nil {
		return nil, err
	}
	if err := body.CopyTo(f); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

func (s *Store) link(name string, link func(target string) error) error {
	err := s.inFolder(path.Dir(name), func() error { return link(s.path(name)) })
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
		if err := s.CheckRoot(); err != nil || dir == "." {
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

func createTemp(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
}

func tempName() string { return store.TempDir + "/" + rand.Text() }
