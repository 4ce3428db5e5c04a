package sim

import (
	"context"
	"io"
	"io/fs"
	"iter"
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

func (s remoteStore) Create(ctx context.Context, name string, body store.Body) error {
	content, err := body.ReadAll()
	if err != nil {
		return err
	}
	return s.link.call(ctx, "create "+name, func() error {
		if s.link.process.kernel.now.Before(s.trouble.fullUntil) {
			return syscall.ENOSPC
		}
		if err := s.refuse(name, true); err != nil {
			return err
		}
		err := s.Store.Create(context.Background(), name, store.Bytes(content))
		if err == nil {
			s.checker.created(name, content)
		}
		return err
	})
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

func (s remoteStore) Sync(ctx context.Context, _ string) error {
	return s.link.call(ctx, "", func() error { return nil })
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
