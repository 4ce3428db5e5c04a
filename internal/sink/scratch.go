package sink

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

const scratchPrefix = "sinkworker-spool-"

// scratch is one process's folder of spool files, and the budget of memory and
// descriptors that its spools share. Nothing in it matters after a crash.
type scratch struct {
	// volume, if set, is a folder above dir that scratch must never create.
	volume string
	dir    string

	names     atomic.Uint64
	buffered  atomic.Int64 // bytes of memory that spools hold
	spilling  limiter
	writeback errgroup.Group
}

func newScratch(parent string) *scratch {
	if parent == "" {
		parent = os.TempDir()
	}
	s := &scratch{dir: filepath.Join(parent, scratchPrefix+rand.Text()), spilling: make(limiter, 8)}
	s.writeback.SetLimit(8)
	return s
}

func newScratchWithin(volume, parent string) *scratch {
	s := newScratch(filepath.Join(volume, parent))
	s.volume = volume
	return s
}

func (s *scratch) create() error {
	if s.volume == "" {
		return os.MkdirAll(s.dir, 0o700)
	}
	volume, err := os.OpenRoot(s.volume)
	if err != nil {
		return err
	}
	defer volume.Close()
	dir, err := filepath.Rel(s.volume, s.dir)
	if err != nil {
		return err
	}
	return volume.MkdirAll(dir, 0o777)
}

// newFile creates a spool file, and the folder too if it has been wiped.
func (s *scratch) newFile() (*os.File, error) {
	name := filepath.Join(s.dir, strconv.FormatUint(s.names.Add(1), 10))
	const flags = os.O_WRONLY | os.O_CREATE | os.O_EXCL
	f, err := os.OpenFile(name, flags, 0o666)
	if !errors.Is(err, fs.ErrNotExist) {
		return f, err
	}
	if err := s.create(); err != nil {
		return nil, err
	}
	return os.OpenFile(name, flags, 0o666)
}

// startWriteback sends part of a file on its way to the disk, in the background, and
// reports whether it did. It does not while the disk is behind with earlier parts.
func (s *scratch) startWriteback(path string, from, to int64) bool {
	return s.writeback.TryGo(func() error {
		writeBehind(path, from, to)
		return nil
	})
}

func (s *scratch) close() error { return errors.Join(s.writeback.Wait(), os.RemoveAll(s.dir)) }

// TidyScratch marks this process's scratch folder as in use, and removes those
// that no process has marked for abandonedAfter. One that was only frozen gets
// ErrReopen from its writers, and loses nothing.
func (s *RawSink) TidyScratch(abandonedAfter time.Duration) error {
	own, now := s.scratch.dir, time.Now()
	if err := os.Chtimes(own, now, now); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	entries, err := os.ReadDir(filepath.Dir(own))
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), scratchPrefix) {
			continue
		}
		if info, err := entry.Info(); err != nil || now.Sub(info.ModTime()) <= abandonedAfter {
			continue
		}
		err := os.RemoveAll(filepath.Join(filepath.Dir(own), entry.Name()))
		if err != nil && !errors.Is(err, fs.ErrPermission) { // Another user's is not ours to tidy.
			return err
		}
	}
	return nil
}
