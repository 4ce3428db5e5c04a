// Package spool keeps bytes on the local machine until they go to the store: in
// memory while they are few, and then in a file. Nothing in it matters after a crash.
package spool

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/sinkworker/sinkworker/internal/retry"
)

// ErrLost means that a spool's file is gone or has changed. The sink calls it ErrReopen.
var ErrLost = retry.Final(errors.New("the writer must be opened again"))

// ErrFull means that the volume, or Limits.Disk, has no room. Room may come later.
var ErrFull = errors.New("the scratch folder is full")

// Label says whose rows a spool holds, so that they can be found after their process has died.
type Label uint64

// Volume holds the files of one process's spools. It is safe for concurrent use on
// different files. A call that is given a file's size returns ErrLost if the file is
// gone or has another.
type Volume interface {
	// Prepare checks that files can be created.
	Prepare() error
	// Create makes an empty file, and returns its name.
	Create(label Label) (string, error)
	// Append adds all of chunks to a file or, after an error, none.
	Append(name string, size int64, chunks ...[]byte) error
	// Open opens a file for reading.
	Open(name string, size int64) (File, error)
	// WriteBack hints that a file will become a payload, so that a range of it may as
	// well start for the disk. It reports whether it took the hint.
	WriteBack(name string, from, to int64) bool
	// Remove deletes a file if it can. Other links to it keep their content.
	Remove(name string)
	// Tidy deletes the files of processes that have not called it for abandonedAfter.
	Tidy(abandonedAfter time.Duration) error
	// Erase durably deletes the files that have one of the labels, of every process that it can reach.
	Erase(labels map[Label]bool) error
	// Close deletes this process's files.
	Close() error
}

// File is a spool's file, open for reading.
type File interface {
	io.ReaderAt
	io.Closer
	// Path is where the operating system has the file, or "" if it does not.
	Path() string
}

// Limits bound what spools use, in bytes. A zero field takes its default.
type Limits struct {
	// Buffer is the most memory that one spool keeps: 128 KiB.
	Buffer int
	// Memory is the most that all spools keep together: 24 MiB.
	Memory int64
	// Resting is how much of Memory may be in use before spools at rest give theirs
	// up, so that those being written can still write in bulk: 12 MiB.
	Resting int64
	// Disk is the most that the files take together: as much as the volume has.
	Disk int64
	// Overflow is how much memory may stand in for a full volume before spools are
	// refused: 16 MiB. See Spool.Append.
	Overflow int64
}

// Scratch is a volume, and the budgets that the spools on it share. It is safe for
// concurrent use.
type Scratch struct {
	volume Volume
	limits Limits
	// These count the bytes that spools hold. overflow is part of inMemory.
	inMemory, onDisk, overflow atomic.Int64
}

// NewScratch returns a Scratch that keeps its files on volume.
func NewScratch(volume Volume, limits Limits) *Scratch {
	limits.Buffer = cmp.Or(limits.Buffer, 128<<10)
	limits.Memory = cmp.Or(limits.Memory, 24<<20)
	limits.Resting = cmp.Or(limits.Resting, 12<<20)
	limits.Disk = cmp.Or(limits.Disk, math.MaxInt64)
	limits.Overflow = cmp.Or(limits.Overflow, 16<<20)
	return &Scratch{volume: volume, limits: limits}
}

// New returns an empty spool.
func (s *Scratch) New(label Label) *Spool { return &Spool{scratch: s, label: label} }

// NewPayload returns an empty spool whose file the store may keep as it is.
func (s *Scratch) NewPayload(label Label) *Spool {
	return &Spool{scratch: s, label: label, becomesPayload: true}
}

// grow calls write, which adds size bytes to the volume, if the budget has room.
func (s *Scratch) grow(size int64, write func() error) error {
	err := ErrFull
	if s.onDisk.Add(size) <= s.limits.Disk {
		err = write()
	}
	if err != nil {
		s.onDisk.Add(-size)
	}
	if !errors.Is(err, ErrLost) && (errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) || errors.Is(err, syscall.EFBIG)) {
		return fmt.Errorf("%w: %w", ErrFull, err)
	}
	return err
}
