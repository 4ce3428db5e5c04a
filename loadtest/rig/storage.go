package rig

import (
	"context"
	"fmt"
	"io"
	"path/filepath"
	"slices"

	"github.com/sinkworker/sinkworker/internal/testbed/s3test"
	"github.com/sinkworker/sinkworker/loadtest/check"
)

// Backend names a kind of storage.
type Backend string

// The back ends. MinIO and SeaweedFS need `minio` and `weed` in PATH.
const (
	OnDisk      Backend = "disk"
	OnMinIO             = Backend(s3test.MinIO)
	OnSeaweedFS         = Backend(s3test.SeaweedFS)
	OnFake              = Backend(s3test.Fake)
)

// ParseBackends refuses a name that is not a back end's.
func ParseBackends(names []string) ([]Backend, error) {
	known := []Backend{OnDisk, OnMinIO, OnSeaweedFS, OnFake}
	if len(names) == 0 {
		return nil, fmt.Errorf("no back end; choose from %v", known)
	}
	backends := make([]Backend, len(names))
	for i, name := range names {
		backends[i] = Backend(name)
		if !slices.Contains(known, backends[i]) {
			return nil, fmt.Errorf("unknown back end %q; choose from %v", name, known)
		}
	}
	return backends, nil
}

// Storage is a [*Disk] or a [*Bucket]. It can be read here even while workers
// find it broken.
type Storage interface {
	check.Store
	io.Closer
	// Env returns the variables that point a worker at it.
	Env() []string
}

// OpenStorage returns empty storage, on disk under dir or on a server of its
// own. The caller closes it.
func OpenStorage(ctx context.Context, backend Backend, dir string) (Storage, error) {
	if backend == OnDisk {
		return OpenDisk(filepath.Join(dir, "raw"))
	}
	return openBucket(ctx, s3test.Kind(backend))
}
