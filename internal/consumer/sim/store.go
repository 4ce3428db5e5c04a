package sim

import (
	"context"
	"io"
	"iter"

	"github.com/sinkworker/sinkworker/internal/sink/memory"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// remoteStore is a worker's store.Store. It shows the checker every change.
type remoteStore struct {
	*memory.Store
	link    *link
	checker *checker
}

func (s remoteStore) Create(ctx context.Context, name string, body store.Body) error {
	content, err := body.ReadAll()
	if err != nil {
		return err
	}
	return s.link.call(ctx, "create "+name, func() error {
		err := s.Store.Create(context.Background(), name, store.Bytes(content))
		if err == nil {
			s.checker.created(name, content)
		}
		return err
	})
}

func (s remoteStore) Open(ctx context.Context, name string) (io.ReadCloser, error) {
	return ask(ctx, s.link, "", func() (io.ReadCloser, error) { return s.Store.Open(context.Background(), name) })
}

func (s remoteStore) List(ctx context.Context, dir string) iter.Seq2[store.File, error] {
	return func(yield func(store.File, error) bool) {
		files, err := ask(ctx, s.link, "", func() ([]store.File, error) { return list(s.Store, dir), nil })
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
			s.checker.deleting(name)
			return s.Store.Delete(context.Background(), name)
		})
		if err != nil {
			return err
		}
	}
	return nil
}
