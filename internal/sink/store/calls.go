package store

import (
	"context"
	"errors"
	"io"

	"github.com/sinkworker/sinkworker/internal/iterate"
)

// This file is what users of a Store do with its calls again and again.

// CreateOnce creates a file whose name determines its meaning, so that one found in its place
// serves as well.
func CreateOnce(ctx context.Context, s Store, name string, content []byte) error {
	return IgnoreExists(s.Create(ctx, name, Bytes(content)))
}

// IgnoreExists returns nil in place of ErrExists.
func IgnoreExists(err error) error {
	if errors.Is(err, ErrExists) {
		return nil
	}
	return err
}

// ReadFile returns a file's whole content.
func ReadFile(ctx context.Context, s Store, name string) ([]byte, error) {
	f, err := s.Open(ctx, name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(f)
}

// ListAll returns the files at any depth below dir, or the listing's first error.
func ListAll(ctx context.Context, s Store, dir string) ([]File, error) {
	return iterate.Collect(s.List(ctx, dir))
}

// Ping returns nil if the store answers.
func Ping(ctx context.Context, s Store) error {
	if _, err := ReadFile(ctx, s, IDFile); !errors.Is(err, ErrNotFound) {
		return err
	}
	return nil
}

// FailsAlone reports whether err is the trouble of one folder or file, as opposed to none or to
// the whole store's.
func FailsAlone(ctx context.Context, s Store, err error) bool {
	return err != nil && ctx.Err() == nil && Ping(ctx, s) == nil
}
