package filesystem

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"sync"
)

// syncFile is the way to the disk for one file or folder. Tests watch it.
var syncFile = (*os.File).Sync

// syncContent makes durable what is in a file that has no name in the store yet. If that
// fails the file is given up, which harms no other.
func (s *Store) syncContent(f *os.File) error {
	return s.shared.sync(f, func() error { return syncFile(f) })
}

// syncName makes durable the name that f has just been given in dir.
func (s *Store) syncName(f *os.File, dir string) error {
	return s.shared.sync(f, func() error { return s.syncNames(dir) })
}

// Sync implements store.Store. Contents were synced before they were linked, so only names
// can be at risk.
func (s *Store) Sync(ctx context.Context, dirs ...string) error {
	if len(dirs) >= crowd && ctx.Err() == nil && s.isOneVolume(dirs) {
		return cmp.Or(s.syncPath(s.root, syncVolumeOf), s.Sound(), s.CheckRoot())
	}
	for _, dir := range dirs {
		if err := s.syncOne(ctx, dir); err != nil {
			return err
		}
	}
	return nil
}

// isOneVolume reports whether one sync of the root's volume covers dirs. Those may be gone, so it
// goes by the folders two levels up, of which there are also fewer.
func (s *Store) isOneVolume(dirs []string) bool {
	root, err := os.Stat(s.root)
	if err != nil || !syncsWhole(s.root) {
		return false
	}
	last := ""
	for _, dir := range dirs {
		if dir = path.Dir(path.Dir(dir)); dir == last {
			continue
		}
		last = dir
		if info, err := os.Stat(s.path(dir)); err == nil && device(info) != device(root) {
			return false
		}
	}
	return true
}

func (s *Store) syncOne(ctx context.Context, dir string) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	// If the folder is gone, that is for the nearest one above it to record.
	for ; ; dir = path.Dir(dir) {
		s.durable.remove(dir)
		if err := s.syncNames(dir); !errors.Is(err, fs.ErrNotExist) || dir == "." {
			return cmp.Or(s.CheckRoot(), err)
		}
	}
}

// syncNames makes the names in dir durable, and the way to dir from the root.
//
// Without a journal, that takes a sync of the whole volume. A new folder may have the inode of
// something that any program has just deleted. Until that deletion is on the disk too, the check
// after a crash finds two names for the folder, and may keep the old one.
func (s *Store) syncNames(dir string) error {
	if lacksJournal(s.root) {
		return cmp.Or(s.syncPath(s.path(dir), syncVolumeOf), s.Sound())
	}
	return cmp.Or(s.syncFolder(dir), s.Sound())
}

// syncFolder syncs dir and its parents. That a parent exists proves nothing: whoever made it
// may not have synced it yet, or may have died.
func (s *Store) syncFolder(dir string) error {
	if err := s.syncPath(s.path(dir), syncFile); err != nil {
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

func (s *Store) syncPath(folder string, sync func(*os.File) error) error {
	if runtime.GOOS == "windows" {
		return nil // Only what is open for writing can be synced there.
	}
	f, err := os.Open(folder)
	if err != nil {
		return err
	}
	return errors.Join(s.distrustAfter(sync(f)), f.Close())
}

// makeRoot creates folder and its missing parents durably.
func (s *Store) makeRoot(folder string) error {
	_, err := os.Stat(folder)
	parent := filepath.Dir(folder)
	if !errors.Is(err, fs.ErrNotExist) || parent == folder {
		return err
	}
	if err := s.makeRoot(parent); err != nil {
		return err
	}
	if err := os.Mkdir(folder, 0o777); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return s.syncPath(parent, syncFile)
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
