package spool

import "github.com/sinkworker/sinkworker/internal/sink/store"

// writebackSize is the unit in which a payload goes to disk ahead of its sync.
const writebackSize = 512 << 10

// Spool is a sequence of bytes: a file, and then a tail in memory. Most never get a
// file, and none holds a descriptor between calls. It serves one goroutine at a time.
type Spool struct {
	scratch *Scratch
	// becomesPayload means that the file may be synced and linked into the store, so
	// the disk may as well start on it.
	becomesPayload bool
	writtenBack    int64

	name   string
	onDisk int64
	tail   []byte
}

// Size returns the number of bytes in the spool.
func (s *Spool) Size() int64 { return s.onDisk + int64(len(s.tail)) }

// Write implements io.Writer.
func (s *Spool) Write(p []byte) (int, error) {
	if err := s.Append(p, nil); err != nil {
		return 0, err
	}
	return len(p), nil
}

// Append adds p and then suffix or, after an error, neither.
func (s *Spool) Append(p, suffix []byte) error {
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

// Rest gives up the spool's memory if others need it.
func (s *Spool) Rest() error {
	if s.scratch.inMemory.Load() <= s.scratch.limits.Resting {
		return nil
	}
	if err := s.spill(nil); err != nil {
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

// spill moves the tail, and then p, to the file. After an error the spool holds
// what it held before.
func (s *Spool) spill(p []byte) error {
	if len(s.tail)+len(p) == 0 {
		return nil
	}
	volume := s.scratch.volume
	if s.name == "" {
		name, err := volume.Create()
		if err != nil {
			return err
		}
		s.name = name
	}
	if err := volume.Append(s.name, s.onDisk, s.tail, p); err != nil {
		return err
	}
	s.onDisk += int64(len(s.tail) + len(p))
	s.tail = s.tail[:0]
	s.writeBack()
	return nil
}

func (s *Spool) writeBack() {
	to := s.onDisk - s.onDisk%writebackSize
	if !s.becomesPayload || to <= s.writtenBack {
		return
	}
	if s.scratch.volume.WriteBack(s.name, s.writtenBack, to) {
		s.writtenBack = to
	}
}

// Read calls use with the spool's content.
func (s *Spool) Read(use func(store.Body) error) error {
	if s.onDisk == 0 {
		return use(store.Bytes(s.tail))
	}
	if err := s.spill(nil); err != nil {
		return err
	}
	f, err := s.scratch.volume.Open(s.name, s.onDisk)
	if err != nil {
		return err
	}
	defer f.Close()
	return use(store.Body{ReaderAt: f, Size: s.onDisk, Path: f.Path()})
}

// Reset empties the spool. It removes the file and never truncates it, since a
// payload may be another link to it.
func (s *Spool) Reset() {
	if s.name != "" {
		s.scratch.volume.Remove(s.name)
	}
	s.setTail(nil)
	*s = Spool{scratch: s.scratch, becomesPayload: s.becomesPayload}
}
