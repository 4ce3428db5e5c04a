package spool

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	dirPrefix = "sinkworker-spool-"
	// nameFormat has a file's number and its label.
	nameFormat = "%d.%x"
	// filesAtOnce bounds the descriptors that appends hold, and again those of write-backs.
	filesAtOnce = 8
)

// Dir is a Volume in a folder of this process's own.
type Dir struct {
	path string
	// root, if set, is the store's folder, which is above path and which Dir never creates.
	root string
	// checkRoot fails while root is not the store, as when its volume is unmounted.
	checkRoot func() error

	names     atomic.Uint64
	writing   chan struct{}
	writeback errgroup.Group
}

// NewDir returns a Dir in parent, or in the system's temporary folder if that is "".
// It does not touch the disk.
func NewDir(parent string) *Dir {
	if parent == "" {
		parent = os.TempDir()
	}
	d := &Dir{path: filepath.Join(parent, dirPrefix+rand.Text()), writing: make(chan struct{}, filesAtOnce)}
	d.writeback.SetLimit(filesAtOnce)
	return d
}

// NewDirWithin returns a Dir in the folder parent of a store's root. It creates nothing
// while checkRoot fails.
func NewDirWithin(root, parent string, checkRoot func() error) *Dir {
	d := NewDir(filepath.Join(root, parent))
	d.root, d.checkRoot = root, checkRoot
	return d
}

// Prepare creates the folder.
func (d *Dir) Prepare() error {
	if d.root == "" {
		return os.MkdirAll(d.path, 0o700)
	}
	root, err := os.OpenRoot(d.root)
	if err != nil {
		return err
	}
	defer root.Close()
	if err := d.checkRoot(); err != nil {
		return err
	}
	dir, err := filepath.Rel(d.root, d.path)
	if err != nil {
		return err
	}
	return root.MkdirAll(dir, 0o777)
}

// Create implements Volume. It creates the folder too if that has been wiped.
func (d *Dir) Create(label Label) (string, error) {
	defer d.takeTurn()()
	name := filepath.Join(d.path, fmt.Sprintf(nameFormat, d.names.Add(1), label))
	const flags = os.O_WRONLY | os.O_CREATE | os.O_EXCL
	f, err := os.OpenFile(name, flags, 0o666)
	if errors.Is(err, fs.ErrNotExist) {
		if err := d.Prepare(); err != nil {
			return "", err
		}
		f, err = os.OpenFile(name, flags, 0o666)
	}
	if err != nil {
		return "", err
	}
	return name, f.Close()
}

func (d *Dir) takeTurn() (release func()) {
	d.writing <- struct{}{}
	return func() { <-d.writing }
}

// Append implements Volume.
func (d *Dir) Append(name string, size int64, chunks ...[]byte) error {
	defer d.takeTurn()()
	f, err := openFile(name, size, os.O_WRONLY)
	if err != nil {
		return err
	}
	end := size
	for _, chunk := range chunks {
		if _, err := f.WriteAt(chunk, end); err != nil {
			return errors.Join(err, f.Truncate(size), f.Close())
		}
		end += int64(len(chunk))
	}
	if err := f.Close(); err != nil {
		return fmt.Errorf("%w: %w", ErrLost, err) // Earlier writes may be the ones that failed.
	}
	return nil
}

// Open implements Volume.
func (d *Dir) Open(name string, size int64) (File, error) {
	f, err := openFile(name, size, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	return osFile{f}, nil
}

type osFile struct{ *os.File }

func (f osFile) Path() string { return f.Name() }

func openFile(name string, size int64, flag int) (*os.File, error) {
	f, err := os.OpenFile(name, flag, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w: its spool is gone: %w", ErrLost, err)
	} else if err != nil {
		return nil, err
	}
	info, err := f.Stat()
	if err == nil && info.Size() != size {
		err = fmt.Errorf("%w: its spool has %d bytes, not %d", ErrLost, info.Size(), size)
	}
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// WriteBack implements Volume, in the background. It declines outside a store, where
// the file is only copied, and while the disk is behind with earlier ranges.
func (d *Dir) WriteBack(name string, from, to int64) bool {
	return d.root != "" && d.writeback.TryGo(func() error {
		writeBehind(name, from, to)
		return nil
	})
}

// Remove implements Volume. What it cannot delete goes with the folder.
func (d *Dir) Remove(name string) { _ = os.Remove(name) }

// Tidy marks this folder as in use, and removes those beside it that no process has
// marked for abandonedAfter.
func (d *Dir) Tidy(abandonedAfter time.Duration) error {
	now := time.Now()
	if err := os.Chtimes(d.path, now, now); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	parent := filepath.Dir(d.path)
	entries, err := os.ReadDir(parent)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), dirPrefix) {
			continue
		}
		if info, err := entry.Info(); err != nil || now.Sub(info.ModTime()) <= abandonedAfter {
			continue
		}
		err := os.RemoveAll(filepath.Join(parent, entry.Name()))
		if err != nil && !errors.Is(err, fs.ErrPermission) { // Another user's is not ours to tidy.
			return err
		}
	}
	return nil
}

// Erase implements Volume, for the folders beside this one that it may read.
func (d *Dir) Erase(labels map[Label]bool) error {
	parent := filepath.Dir(d.path)
	entries, err := os.ReadDir(parent)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), dirPrefix) {
			err = errors.Join(err, eraseIn(filepath.Join(parent, entry.Name()), labels))
		}
	}
	if entries == nil && isOutOfReach(err) {
		return nil
	}
	return err
}

func isOutOfReach(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission)
}

func eraseIn(dir string, labels map[Label]bool) error {
	folder, err := os.Open(dir)
	if isOutOfReach(err) {
		return nil
	} else if err != nil {
		return err
	}
	defer folder.Close()
	names, _ := folder.Readdirnames(-1) // It fails if the folder has just been removed.
	for _, name := range names {
		var number uint64
		var label Label
		_, _ = fmt.Sscanf(name, nameFormat, &number, &label) // Earlier releases gave no label.
		if !labels[label] {
			continue
		}
		if err := os.Remove(filepath.Join(dir, name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if runtime.GOOS == "windows" {
		return nil // A folder cannot be synced there.
	}
	return folder.Sync()
}

// Close implements Volume.
func (d *Dir) Close() error { return errors.Join(d.writeback.Wait(), os.RemoveAll(d.path)) }
