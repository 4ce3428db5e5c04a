package sinktest

import (
	"context"
	"io"
	"iter"

	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// Call is one call to a store.
type Call struct {
	Method, Name string
	// Body is set for Create, and valid only during the call.
	Body *store.Body
	// Do makes the call take effect.
	Do func() error
}

// Intercept returns a store that passes each call of s, but for Prepare, to hook.
// The hook can fail it before or after it takes effect.
func Intercept(s store.Store, hook func(Call) error) store.Store { return intercepted{s, hook} }

type intercepted struct {
	store.Store
	hook func(Call) error
}

func (s intercepted) Create(ctx context.Context, name string, body store.Body) error {
	return s.hook(Call{"Create", name, &body, func() error { return s.Store.Create(ctx, name, body) }})
}

func (s intercepted) Open(ctx context.Context, name string) (f io.ReadCloser, err error) {
	err = s.hook(Call{"Open", name, nil, func() (err error) {
		f, err = s.Store.Open(ctx, name)
		return err
	}})
	if err != nil && f != nil {
		_ = f.Close()
	}
	return f, err
}

func (s intercepted) List(ctx context.Context, dir string) iter.Seq2[store.File, error] {
	return func(yield func(store.File, error) bool) {
		if err := s.hook(Call{"List", dir, nil, func() error { return nil }}); err != nil {
			yield(store.File{}, err)
			return
		}
		s.Store.List(ctx, dir)(yield)
	}
}

func (s intercepted) Subfolders(ctx context.Context, dir string) (names []string, err error) {
	err = s.hook(Call{"Subfolders", dir, nil, func() (err error) {
		names, err = s.Store.Subfolders(ctx, dir)
		return err
	}})
	return names, err
}

// Sync is a call for each folder.
func (s intercepted) Sync(ctx context.Context, dirs ...string) error {
	for _, dir := range dirs {
		if err := s.hook(Call{"Sync", dir, nil, func() error { return s.Store.Sync(ctx, dir) }}); err != nil {
			return err
		}
	}
	return nil
}

// Delete is a call for each file, so that it can be stopped halfway.
func (s intercepted) Delete(ctx context.Context, names ...string) error {
	for _, name := range names {
		if err := s.hook(Call{"Delete", name, nil, func() error { return s.Store.Delete(ctx, name) }}); err != nil {
			return err
		}
	}
	return nil
}
