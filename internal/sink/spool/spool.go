package spool

import (
	"errors"

	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// writebackSize is the unit in which a payload goes to disk ahead of its sync.
const writebackSize = 512 << 10

// Spool is a sequence of bytes: a file, and then a tail in memory. Most never get a
// file, and none holds a descriptor between calls. It serves one goroutine at a time.
type Spool struct {
	scratch *Scratch
	label   Label
	// becomesPayload means that the file may be synced and linked into the store, so
	// the disk may as well start on it.
	becomesPayload bool
	writtenBack    int64

	name string
	file checksums
	tail []byte
	// overflow is how much of the tail is in memory only because the volume was full.
	overflow int
}

// Size returns the number of bytes in the spool.
func (s *Spool) Size() int64 { return s.file.size + int64(len(s.tail)) }

// Crowded reports whether the spool keeps bytes in memory for lack of room on the
// volume. Its owner should store them elsewhere, and Reset it.
func (s *Spool) Crowded() bool { return s.overflow > 0 }

// Write implements io.Writer. Unlike Append, it returns ErrFull whenever the volume is.
func (s *Spool) Write(p []byte) (int, error) {
	if err := s.appendOrSpill(p, nil); err != nil {
		return 0, err
	}
	return len(p), nil
}

// Append adds p and then suffix or, after an error, neither. If the volume is full
// they stay in memory, and the spool is Crowded.
//
// While crowded spools hold Limits.Overflow, any other gets ErrFull instead. One that
// is crowded never does, since its owner may have to append more before it can store
// anything, and all could end up waiting for each other.
func (s *Spool) Append(p, suffix []byte) error {
	err := s.appendOrSpill(p, suffix)
	if !errors.Is(err, ErrFull) {
		return err
	}
	if !s.Crowded() && s.scratch.overflow.Load() >= s.scratch.limits.Overflow {
		return err
	}
	s.setTail(append(append(s.tail, p...), suffix...))
	s.setOverflow(len(s.tail))
	return nil
}

func (s *Spool) appendOrSpill(p, suffix []byte) error {
	if !s.fitsInMemory(len(p) + len(suffix)) {
		if err := s.spill(p); err != nil {
			return err
		}
		p = nil
	}
	s.setTail(append(append(s.tail, p...), suffix...))
	return nil
}

func (s *Spool) fitsInMemory(more int) bool {
	need, limits := len(s.tail)+more, s.scratch.limits
	return need <= cap(s.tail) || need <= limits.Buffer && s.scratch.inMemory.Load() < limits.Memory
}

// Rest gives up the spool's memory if others need it. If the volume is full, the spool
// is Crowded instead.
func (s *Spool) Rest() error {
	if s.scratch.inMemory.Load() <= s.scratch.limits.Resting {
		return nil
	}
	if err := s.spill(nil); errors.Is(err, ErrFull) {
		s.setOverflow(len(s.tail))
		return nil
	} else if err != nil {
		return err
	}
	s.setTail(nil)
	return nil
}

func (s *Spool) setTail(tail []byte) {
	if grown := cap(tail) - cap(s.tail); grown != 0 {
		s.scratch.inMemory.Add(int64(grown))
	}
	s.tail = tail
}

func (s *Spool) setOverflow(size int) {
	if grown := size - s.overflow; grown != 0 {
		s.scratch.overflow.Add(int64(grown))
	}
	s.overflow = size
}

// spill moves the tail, and then p, to the file. After an error the spool holds
// what it held before.
func (s *Spool) spill(p []byte) error {
	size := int64(len(s.tail) + len(p))
	if size == 0 {
		return nil
	}
	if err := s.scratch.grow(size, func() error { return s.writeFile(p) }); err != nil {
		return err
	}
	s.file.add(s.tail)
	s.file.add(p)
	s.tail = s.tail[:0]
	if s.Crowded() {
		s.setOverflow(0)
		s.setTail(nil) // It may have grown far past Limits.Buffer.
	}
	s.writeBack()
	return nil
}

func (s *Spool) writeFile(p []byte) error {
	if s.name == "" {
		name, err := s.scratch.volume.Create(s.label)
		if err != nil {
			return err
		}
		s.name = name
	}
	return s.scratch.volume.Append(s.name, s.file.size, s.tail, p)
}

func (s *Spool) writeBack() {
	to := s.file.size - s.file.size%writebackSize
	if !s.becomesPayload || to <= s.writtenBack {
		return
	}
	if s.scratch.volume.WriteBack(s.name, s.writtenBack, to) {
		s.writtenBack = to
	}
}

// Read calls use with the spool's content, and needs no room on the volume. Reading
// bytes that have changed since they were written fails, and Read then returns ErrLost.
func (s *Spool) Read(use func(store.Body) error) error {
	if s.file.size == 0 {
		return use(store.Bytes(s.tail))
	}
	if err := s.spill(nil); err != nil && !errors.Is(err, ErrFull) {
		return err
	}
	f, err := s.scratch.volume.Open(s.name, s.file.size)
	if err != nil {
		return err
	}
	defer f.Close()
	content := &checkedReader{file: f, written: s.file, tail: s.tail}
	body := store.Body{ReaderAt: content, Size: s.Size()}
	if len(s.tail) == 0 {
		body.Path = f.Path()
	}
	err = use(body)
	if failure := content.failure.Load(); err != nil && failure != nil {
		return *failure
	}
	return err
}

// Reset empties the spool. It removes the file and never truncates it, since a
// payload may be another link to it.
func (s *Spool) Reset() {
	if s.name != "" {
		s.scratch.volume.Remove(s.name)
		s.scratch.onDisk.Add(-s.file.size)
	}
	s.setTail(nil)
	s.setOverflow(0)
	*s = Spool{scratch: s.scratch, label: s.label, becomesPayload: s.becomesPayload}
}
