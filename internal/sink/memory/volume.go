package memory

import (
	"bytes"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/sinkworker/sinkworker/internal/sink/spool"
)

// Volume is a spool.Volume in memory, which can be wiped, damaged and filled.
type Volume struct {
	mu       sync.Mutex
	files    map[string][]byte
	created  int
	used     int64
	capacity int64
}

var _ spool.Volume = (*Volume)(nil)

// NewVolume returns an empty volume of unlimited capacity.
func NewVolume() *Volume { return &Volume{files: map[string][]byte{}, capacity: math.MaxInt64} }

// SetCapacity makes appends that would take the volume past so many bytes fail as
// on a full disk.
func (v *Volume) SetCapacity(bytes int64) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.capacity = bytes
}

// Used returns the number of bytes in the volume's files.
func (v *Volume) Used() int64 {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.used
}

// Wipe deletes every file. One that is open can still be read.
func (v *Volume) Wipe() {
	v.mu.Lock()
	defer v.mu.Unlock()
	clear(v.files)
	v.used = 0
}

// Damage changes one byte, even of an open file. Offsets run through all the files in
// order of name, up to Used.
func (v *Volume) Damage(offset int64) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(v.files)) {
		content := v.files[name]
		if offset < int64(len(content)) {
			content[offset]++
			return
		}
		offset -= int64(len(content))
	}
}

// Prepare implements spool.Volume.
func (v *Volume) Prepare() error { return nil }

// Create implements spool.Volume.
func (v *Volume) Create(spool.Label) (string, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.created++
	name := strconv.Itoa(v.created)
	v.files[name] = nil
	return name, nil
}

// Append implements spool.Volume.
func (v *Volume) Append(name string, size int64, chunks ...[]byte) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	content, err := v.content(name, size)
	if err != nil {
		return err
	}
	added := slices.Concat(chunks...)
	if int64(len(added)) > v.capacity-v.used {
		return fmt.Errorf("write spool %s: %w", name, syscall.ENOSPC)
	}
	v.files[name] = append(content, added...)
	v.used += int64(len(added))
	return nil
}

// Open implements spool.Volume.
func (v *Volume) Open(name string, size int64) (spool.File, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	content, err := v.content(name, size)
	if err != nil {
		return nil, err
	}
	return openFile{bytes.NewReader(content)}, nil
}

func (v *Volume) content(name string, size int64) ([]byte, error) {
	content, found := v.files[name]
	if !found || int64(len(content)) != size {
		return nil, fmt.Errorf("%w: spool %s is gone or has changed", spool.ErrLost, name)
	}
	return content, nil
}

type openFile struct{ *bytes.Reader }

func (openFile) Close() error { return nil }
func (openFile) Path() string { return "" }

// WriteBack implements spool.Volume.
func (v *Volume) WriteBack(string, int64, int64) bool { return false }

// Remove implements spool.Volume.
func (v *Volume) Remove(name string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.used -= int64(len(v.files[name]))
	delete(v.files, name)
}

// Tidy has nothing to do: no other process uses the volume.
func (v *Volume) Tidy(time.Duration) error { return nil }

// Erase has nothing to do: its own process drops the spools of a deleted partition.
func (v *Volume) Erase(map[spool.Label]bool) error { return nil }

// Close implements spool.Volume.
func (v *Volume) Close() error {
	v.Wipe()
	return nil
}
