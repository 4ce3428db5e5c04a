package filesystem

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"sync"
	"time"
)

// syncFile is the one way to the disk. Tests watch it.
var syncFile = (*os.File).Sync

// Sync implements store.Store. Contents were synced before they were linked, so
// only names and counts of links can be at risk.
func (s *Store) Sync(ctx context.Context, dir string) error {
	const writtenBackAfter = 10 * time.Minute // By the kernel, in half a minute as a rule.
	for file, err := range s.List(ctx, dir) {
		if err == nil && time.Since(file.Modified) < writtenBackAfter {
			err = syncPath(s.path(file.Name))
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	s.durable.remove(dir)
	err := s.syncFolder(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return s.CheckRoot()
	}
	return err
}

// syncFolder makes the names in dir durable, and the way to dir from the root.
// That a parent exists proves nothing: whoever made it may not have synced it
// yet, or may have died.
func (s *Store) syncFolder(dir string) error {
	if err := syncPath(s.path(dir)); err != nil {
		return err
	}
	if dir == "." || s.durable.has(dir) {
		return nil
	}
	if err := s.syncFolder(path.Dir(dir)); err != nil {
		return err
	}
	s.durable.add(dir)
	return nil
}

func syncPath(name string) error {
	if runtime.GOOS == "windows" {
		return nil // Only what is open for writing can be synced there.
	}
	f, err := os.Open(name)
	if err != nil {
		return err
	}
	return errors.Join(syncFile(f), f.Close())
}

// makeRoot creates folder and its missing parents durably.
func makeRoot(folder string) error {
	_, err := os.Stat(folder)
	parent := filepath.Dir(folder)
	if !errors.Is(err, fs.ErrNotExist) || parent == folder {
		return err
	}
	if err := makeRoot(parent); err != nil {
		return err
	}
	if err := os.Mkdir(folder, 0o777); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return syncPath(parent)
}

// folderSet remembers folders whose own names are durable. It forgets them all
// when it is full, which costs only a few more syncs.
type folderSet struct {
	mu   sync.Mutex
	dirs map[string]bool
}

func (s *folderSet) has(dir string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.dirs[dir]
}

func (s *folderSet) add(dir string) {
	const capacity = 16 << 10
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.dirs == nil || len(s.dirs) >= capacity {
		s.dirs = map[string]bool{}
	}
	s.dirs[dir] = true
}

func (s *folderSet) remove(dir string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.dirs, dir)
}
