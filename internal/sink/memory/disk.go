package memory

import (
	"context"
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// This file makes the Store a disk. It shows a change at once, and keeps it through a power
// cut only if it was synced. Create is four steps, which a simulation can take one at a
// time: Write, Draft.Sync, Link and Sync.

// Draft is content that has been written, and has no name yet.
type Draft struct {
	content []byte
	synced  bool
}

// Write returns a Draft that is not synced.
func Write(content []byte) *Draft { return &Draft{content: content} }

// Sync makes the content durable.
func (d *Draft) Sync() { d.synced = true }

// change is a name that has been added to a folder or removed from it, and not yet synced.
type change struct {
	file
	removed bool
	// forgotten means that a sync of it has failed, so that no later one will write it.
	forgotten bool
}

// Link gives a draft a name, unless that is taken. The name is not durable before Sync.
func (s *Store) Link(name string, d *Draft) error {
	linked := file{name, d, s.now()}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.insert(linked) {
		return fmt.Errorf("%s: %w", name, store.ErrExists)
	}
	s.note(change{file: linked})
	return nil
}

func (s *Store) note(c change) {
	dir := path.Dir(c.name)
	s.unsynced[dir] = append(s.unsynced[dir], c)
}

// Sync implements store.Store.
func (s *Store) Sync(ctx context.Context, dirs ...string) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	s.mu.Lock()
	for _, dir := range dirs {
		s.unsynced[dir] = slices.DeleteFunc(s.unsynced[dir], func(c change) bool { return !c.forgotten })
		if len(s.unsynced[dir]) == 0 {
			delete(s.unsynced, dir)
		}
	}
	s.mu.Unlock()
	return s.Sound()
}

// FailSync is a Sync that fails and forgets its pages, as Linux does. The folder's changes
// stay visible until CutPower.
func (s *Store) FailSync(dir string) error {
	s.mu.Lock()
	for i := range s.unsynced[dir] {
		s.unsynced[dir][i].forgotten = true
	}
	s.unsound = true
	s.mu.Unlock()
	return s.Sound()
}

// Sound implements store.Disk.
func (s *Store) Sound() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.unsound {
		return store.ErrUnsound
	}
	return nil
}

// Durable reports whether a file is there, and certain to outlast a power cut whole.
func (s *Store) Durable(name string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	i, found := s.find(name)
	return found && s.files[i].synced && !slices.ContainsFunc(s.unsynced[path.Dir(name)], func(c change) bool { return c.name == name })
}

// CutPower leaves what a check of the disk would find afterwards. For each name and content
// that is not synced, lucky says whether it reached the disk all the same.
func (s *Store) CutPower(lucky func() bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, dir := range slices.Sorted(maps.Keys(s.unsynced)) {
		for _, c := range slices.Backward(s.unsynced[dir]) {
			switch {
			case !c.forgotten && lucky():
			case c.removed:
				s.insert(c.file)
			default:
				s.remove(c.name)
			}
		}
	}
	for _, f := range s.files {
		if !f.synced && !lucky() {
			f.content = nil
		}
		f.synced = true
	}
	clear(s.unsynced)
	s.unsound = false
}

// Never is the worst luck in a power cut.
func Never() bool { return false }
