// Package filesystem keeps a store in a folder. A file is written and synced
// with no name or a temporary one, and then hard-linked into place, which is atomic
// and fails if the name is taken, on local disks and on NFS alike.
package filesystem

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// Store is a store.Store in a folder.
type Store struct {
	root string
	// identity is nil until Prepare.
	identity atomic.Pointer[identity]
	// cannotLink means that bodies' files have proved to be on another volume.
	cannotLink atomic.Bool
	// unnamed means that the volume can create a file before its name.
	unnamed atomic.Bool
	// sharesOwner means that what this process creates has been seen to be the workers' too.
	sharesOwner atomic.Bool
	durable     folderSet
	shared      sharedSync
	// loss is why no sync can be believed any more, or nil.
	loss atomic.Pointer[error]
}

// Open returns the store at root. It does not touch the disk.
func Open(root string) (*Store, error) {
	root, err := filepath.Abs(root)
	if err != nil {
		return nil, err
	}
	return &Store{root: root}, nil
}

// Prepare creates the root and checks that it takes hard links and syncs. From then
// on the store works only while the root has the first ID that it sees there.
func (s *Store) Prepare(ctx context.Context) error {
	switch err := s.prepare(ctx); {
	case err == nil:
		return nil
	case errors.Is(err, store.ErrUnsound):
		return fmt.Errorf("%w: %w", store.ErrUnusable, err)
	default:
		return fmt.Errorf("%w: %w; RAW_SINK_ROOT must be a writable folder on a filesystem with hard links", store.ErrUnusable, err)
	}
}

func (s *Store) prepare(ctx context.Context) error {
	if err := s.checkPrepared(); err != nil {
		return err
	}
	if err := s.Sound(); err != nil {
		return err
	}
	if err := s.makeRoot(s.root); err != nil {
		return err
	}
	info, err := os.Stat(s.root)
	if err != nil {
		return err
	}
	s.identity.CompareAndSwap(nil, &identity{root: info})
	s.shareSyncs(openVolume(s.root))
	// A worker must start on a full disk too, since it is what drops discarded rows. The probe
	// has content, so that it leaves some room behind.
	probe := tempName()
	if err := s.withReserve(func() error { return s.Create(ctx, probe, store.Bytes([]byte("probe"))) }); err != nil {
		return err
	}
	s.fillReserve()
	if err := os.Remove(s.path(probe)); err != nil {
		return err
	}
	s.unnamed.Store(s.placeUnnamed(probe, store.Bytes(nil)) == nil)
	return s.Delete(ctx, probe)
}

// Open implements store.Store.
func (s *Store) Open(ctx context.Context, name string) (io.ReadCloser, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	f, err := s.open(name)
	if err != nil {
		return nil, err
	}
	return f, nil
}

// open tells a missing file from a missing store. Taking an unmounted volume
// for an empty one would hide staged rows.
func (s *Store) open(name string) (*os.File, error) {
	f, err := os.Open(s.path(name))
	if errors.Is(err, fs.ErrNotExist) {
		if err := s.CheckRoot(); err != nil {
			return nil, err
		}
		f, err = os.Open(s.path(name)) // The root may have been away a moment ago.
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s: %w", name, store.ErrNotFound)
	} else if err != nil {
		return nil, err
	}
	if err := s.checkPrepared(); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// Delete implements store.Store. It also removes a folder that it empties,
// unless the folder is a top-level one or TempDir.
func (s *Store) Delete(ctx context.Context, names ...string) error {
	if err := s.checkPrepared(); err != nil {
		return err
	}
	const share, atOnce = 256, 8
	var shares errgroup.Group
	shares.SetLimit(atOnce)
	for some := range slices.Chunk(names, share) {
		shares.Go(func() error { return s.deleteInTurn(ctx, some) })
	}
	return shares.Wait()
}

func (s *Store) deleteInTurn(ctx context.Context, names []string) error {
	for i, name := range names {
		if err := ctx.Err(); err != nil {
			return err
		}
		err := os.Remove(s.path(name))
		if errors.Is(err, fs.ErrNotExist) {
			err = s.CheckRoot()
		}
		if err != nil {
			return err
		}
		dir := path.Dir(name)
		lastInDir := i == len(names)-1 || path.Dir(names[i+1]) != dir
		if lastInDir && dir != store.TempDir && strings.Contains(dir, "/") {
			s.durable.remove(dir)
			_ = syscall.Rmdir(s.path(dir)) // This fails while the folder has files.
		}
	}
	return nil
}

// Fingerprint implements store.Fingerprinter. It leaves out the device and the path,
// which differ among the machines that mount a volume, so a snapshot of a whole volume
// passes for the original.
func (s *Store) Fingerprint(_ context.Context, name string) (string, error) {
	info, err := os.Stat(s.path(name))
	if err != nil {
		return "", err
	}
	return fmt.Sprint(inode(info), " ", info.ModTime().Unix()), nil
}

// URI implements store.Store.
func (s *Store) URI(name string) string {
	u := url.URL{Scheme: "file", Path: path.Join("/", filepath.ToSlash(s.root), name)}
	return u.String()
}

// Root returns the store's folder as an absolute path.
func (s *Store) Root() string { return s.root }

// path is filepath.Join without the cleaning, which names do not need.
func (s *Store) path(name string) string {
	return s.root + filepath.FromSlash("/"+name)
}
