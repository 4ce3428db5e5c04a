package sink

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/sinkworker/sinkworker/internal/sink/store"
)

const (
	// maxSpoolBuffer is the most that one spool keeps in memory.
	maxSpoolBuffer = 128 << 10
	// Together, spools at rest may keep restingBudget in memory. The rest of
	// spoolBudget is for those being written, so that they still write in bulk.
	restingBudget = 24 << 20
	spoolBudget   = 40 << 20
	// writebackSize is the unit in which a payload goes to disk ahead of its sync.
	writebackSize = 512 << 10
)

// spool is a sequence of bytes on the local machine: a file, and a tail in
// memory. Most never get a file, and none holds a descriptor between calls.
type spool struct {
	scratch *scratch
	// becomesPayload means that the file will be synced and linked into the store, so
	// the disk may as well start on it.
	becomesPayload bool
	writtenBack    int64

	path   string
	onDisk int64
	tail   []byte
}

func (s *spool) size() int64 { return s.onDisk + int64(len(s.tail)) }

// Write implements io.Writer.
func (s *spool) Write(p []byte) (int, error) {
	if err := s.append(p, nil); err != nil {
		return 0, err
	}
	return len(p), nil
}

// append adds p and then suffix or, after an error, neither.
func (s *spool) append(p, suffix []byte) error {
	need := len(s.tail) + len(p) + len(suffix)
	fits := need <= cap(s.tail) || need <= maxSpoolBuffer && s.scratch.buffered.Load() < spoolBudget
	if !fits {
		if err := s.spill(p); err != nil {
			return err
		}
		p = nil
	}
	s.setTail(append(append(s.tail, p...), suffix...))
	return nil
}

// rest gives up the spool's memory if others need it.
func (s *spool) rest() error {
	if s.scratch.buffered.Load() <= restingBudget {
		return nil
	}
	if len(s.tail) > 0 {
		if err := s.spill(nil); err != nil {
			return err
		}
	}
	s.setTail(nil)
	return nil
}

func (s *spool) setTail(tail []byte) {
	if grown := cap(tail) - cap(s.tail); grown != 0 {
		s.scratch.buffered.Add(int64(grown))
	}
	s.tail = tail
}

// spill moves the tail, and then p, to the file. After an error the spool holds
// what it held before.
func (s *spool) spill(p []byte) error {
	defer s.scratch.spilling.acquire()()
	f, err := s.openFile(os.O_WRONLY)
	if err != nil {
		return err
	}
	end := s.size()
	if _, err = f.WriteAt(s.tail, s.onDisk); err == nil {
		_, err = f.WriteAt(p, end)
	}
	if err != nil {
		return errors.Join(err, f.Truncate(s.onDisk), f.Close())
	}
	if err := f.Close(); err != nil {
		return fmt.Errorf("%w: %w", ErrReopen, err) // Earlier writes may be the ones that failed.
	}
	s.onDisk, s.tail = end+int64(len(p)), s.tail[:0]
	if to := s.onDisk &^ (writebackSize - 1); s.becomesPayload && to > s.writtenBack && s.scratch.startWriteback(s.path, s.writtenBack, to) {
		s.writtenBack = to
	}
	return nil
}

// openFile opens the spool's file, which must be as the spool left it.
func (s *spool) openFile(flag int) (*os.File, error) {
	if s.path == "" {
		f, err := s.scratch.newFile()
		if err == nil {
			s.path = f.Name()
		}
		return f, err
	}
	f, err := os.OpenFile(s.path, flag, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w: its spool is gone: %w", ErrReopen, err)
	} else if err != nil {
		return nil, err
	}
	info, err := f.Stat()
	if err == nil && info.Size() != s.onDisk {
		err = fmt.Errorf("%w: its spool has %d bytes, not %d", ErrReopen, info.Size(), s.onDisk)
	}
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// read calls use with the spool's content.
func (s *spool) read(use func(store.Body) error) error {
	if s.onDisk == 0 {
		return use(store.Bytes(s.tail))
	}
	if len(s.tail) > 0 {
		if err := s.spill(nil); err != nil {
			return err
		}
	}
	f, err := s.openFile(os.O_RDONLY)
	if err != nil {
		return err
	}
	defer f.Close()
	return use(store.Body{ReaderAt: f, Size: s.onDisk, Path: s.path})
}

// reset empties the spool. It unlinks the file and never truncates it, for a
// payload may be another link to it.
func (s *spool) reset() {
	if s.path != "" {
		_ = os.Remove(s.path) // What is left goes with the scratch folder.
	}
	s.setTail(nil)
	s.path, s.onDisk, s.writtenBack = "", 0, 0
}

// newRowSpool returns a spool for a partition's rows.
func (s *RawSink) newRowSpool() spool {
	return spool{scratch: s.scratch, becomesPayload: s.scratch.volume != "" && !s.compression.Compresses()}
}
