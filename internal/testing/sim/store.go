package sim

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"iter"
	"path"
	"strings"
	"syscall"
	"time"

	"github.com/sinkworker/sinkworker/internal/sink/memory"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// remoteStore is a worker's store.Store. It shows the checker every change.
type remoteStore struct {
	*memory.Store
	link    *link
	checker *checker
	trouble *storeTrouble
}

// storeTrouble is what is wrong with the store for longer than a call.
type storeTrouble struct {
	// refusals last until the store is mended.
	refusals []refusal
	// fullUntil is when it takes new files again.
	fullUntil time.Time
	// onDisk means that a file can be seen before it is durable, as it cannot in a bucket.
	onDisk bool
	// One sync in syncOdds fails, and with 0 none.
	syncOdds int64
}

// refusal fails the calls whose names begin with prefix and contain part.
type refusal struct {
	prefix, part string
	writesOnly   bool
}

func (s remoteStore) refuse(name string, write bool) error {
	for _, r := range s.trouble.refusals {
		if strings.HasPrefix(name, r.prefix) && strings.Contains(name+"/", r.part) && (write || !r.writesOnly) {
			return fs.ErrPermission
		}
	}
	return nil
}

// Create takes two calls on a disk, between which others see the file and its writer may die.
func (s remoteStore) Create(ctx context.Context, name string, body store.Body) error {
	content, err := body.ReadAll()
	if err != nil {
		return err
	}
	err = s.link.call(ctx, "create "+name, func() error {
		err := s.writeAndLink(name, content)
		if s.trouble.onDisk {
			return err
		}
		return cmp.Or(s.sync(path.Dir(name)), err)
	})
	if s.trouble.onDisk && (err == nil || errors.Is(err, store.ErrExists)) {
		return cmp.Or(s.Sync(ctx, path.Dir(name)), err)
	}
	return err
}

func (s remoteStore) writeAndLink(name string, content []byte) error {
	if s.link.process.kernel.now.Before(s.trouble.fullUntil) {
		return syscall.ENOSPC
	}
	if err := cmp.Or(s.refuse(name, true), s.Sound()); err != nil {
		return err
	}
	if s.syncFails("a file's content") {
		return syscall.EIO // The draft is given up, which harms nothing else.
	}
	draft := memory.Write(content)
	draft.Sync()
	err := s.Link(name, draft)
	if err == nil {
		s.checker.created(name, content)
	}
	return err
}

func (s remoteStore) sync(dir string) error {
	if s.syncFails("a folder") {
		return s.FailSync(dir)
	}
	defer s.checker.synced()
	return s.Store.Sync(context.Background(), dir)
}

func (s remoteStore) syncFails(of string) bool {
	if s.trouble.syncOdds == 0 || s.link.process.Random(s.trouble.syncOdds) != 0 {
		return false
	}
	s.link.journal.inject(s.link.who, "the sync of "+of+" fails and forgets its pages")
	return true
}

func (s remoteStore) Open(ctx context.Context, name string) (io.ReadCloser, error) {
	return ask(ctx, s.link, "", func() (io.ReadCloser, error) {
		if err := s.refuse(name, false); err != nil {
			return nil, err
		}
		return s.Store.Open(context.Background(), name)
	})
}

func (s remoteStore) List(ctx context.Context, dir string) iter.Seq2[store.File, error] {
	return func(yield func(store.File, error) bool) {
		files, err := ask(ctx, s.link, "", func() ([]store.File, error) { return list(s.Store, dir), s.refuse(dir, false) })
		if err != nil {
			yield(store.File{}, err)
		}
		for _, file := range files {
			if !yield(file, nil) {
				return
			}
		}
	}
}

func (s remoteStore) Sync(ctx context.Context, dirs ...string) error {
	for _, dir := range dirs {
		if err := s.link.call(ctx, "sync "+dir, func() error { return s.sync(dir) }); err != nil {
			return err
		}
	}
	return nil
}

// Delete makes a call for each file, so that it can stop halfway.
func (s remoteStore) Delete(ctx context.Context, names ...string) error {
	for _, name := range names {
		err := s.link.call(ctx, "delete "+name, func() error {
			if err := s.refuse(name, true); err != nil {
				return err
			}
			s.checker.deleting(name)
			return s.Store.Delete(context.Background(), name)
		})
		if err != nil {
			return err
		}
	}
	return nil
}
