// Package backend opens a sink on the store that the settings choose. It is the only
// code that asks which back end is in use, and the only one that imports them all.
package backend

import (
	"context"
	"fmt"
	"path/filepath"

	"github.com/sinkworker/sinkworker/internal/sink"
	"github.com/sinkworker/sinkworker/internal/sink/filesystem"
	"github.com/sinkworker/sinkworker/internal/sink/s3"
	"github.com/sinkworker/sinkworker/internal/sink/spool"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// Kind names a kind of store.
type Kind string

// The back ends.
const (
	Filesystem Kind = "filesystem"
	Object     Kind = "object"
)

// Config chooses and describes a store.
type Config struct {
	Backend Kind
	Root    string    // for Filesystem
	S3      s3.Config // for Object
	sink.Options
}

// Open returns the site that cfg describes, without touching its store.
func Open(ctx context.Context, cfg Config) (*sink.Site, error) {
	switch cfg.Backend {
	case Filesystem:
		disk, err := filesystem.Open(cfg.Root)
		if err != nil {
			return nil, err
		}
		if dir, within := scratchWithin(disk.Root(), cfg.ScratchDir); within {
			cfg.Volume = spool.NewDirWithin(disk.Root(), dir, disk.CheckRoot)
		}
		return sink.NewSite(disk, cfg.Options), nil
	case Object:
		cfg.S3.Log = cfg.Log
		bucket, err := s3.Open(ctx, cfg.S3)
		if err != nil {
			return nil, err
		}
		return sink.NewSite(bucket, cfg.Options), nil
	default:
		return nil, fmt.Errorf("unknown back end %q", cfg.Backend)
	}
}

// scratchWithin returns the scratch folder relative to root, if it lies there. By
// default it does, since a spool on the store's volume becomes the payload without a copy.
func scratchWithin(root, scratchDir string) (dir string, within bool) {
	if scratchDir == "" {
		return filepath.Join(store.PrivateDir, "scratch"), true
	}
	dir, err := filepath.Abs(scratchDir)
	if err == nil {
		dir, err = filepath.Rel(root, dir)
	}
	return dir, err == nil && filepath.IsLocal(dir)
}
