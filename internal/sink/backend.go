package sink

import (
	"context"
	"fmt"
	"path/filepath"

	"github.com/sinkworker/sinkworker/internal/sink/filesystem"
	"github.com/sinkworker/sinkworker/internal/sink/s3"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// Backend names a kind of store.
type Backend string

// The back ends.
const (
	Filesystem Backend = "filesystem"
	Object     Backend = "object"
)

// Config chooses and describes a store.
type Config struct {
	Backend Backend
	Root    string    // for Filesystem
	S3      s3.Config // for Object
	Options
}

// Open returns the sink that cfg describes, without touching its store. It is
// the only code that asks which back end is in use.
func Open(ctx context.Context, cfg Config) (*RawSink, error) {
	switch cfg.Backend {
	case Filesystem:
		disk, err := filesystem.Open(cfg.Root)
		if err != nil {
			return nil, err
		}
		s := New(disk, cfg.Options)
		if cfg.ScratchDir == "" {
			// A spool on the store's own volume becomes the payload without a copy.
			s.scratch = newScratchWithin(disk.Root(), filepath.Join(store.PrivateDir, "scratch"))
		}
		return s, nil
	case Object:
		bucket, err := s3.Open(ctx, cfg.S3)
		if err != nil {
			return nil, err
		}
		return New(bucket, cfg.Options), nil
	default:
		return nil, fmt.Errorf("unknown back end %q", cfg.Backend)
	}
}
