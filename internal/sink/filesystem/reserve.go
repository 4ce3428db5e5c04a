package filesystem

import (
	"errors"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// A deletion or a discard is recorded before it removes anything, which a full disk would not
// allow. So workers hold some room back in a file, and only such records may take from it.

const (
	reserveFile = store.PrivateDir + "/reserve"
	// The reserve is a small part of the volume, up to mostReserved, and is given up a step at a time.
	reservedPart, mostReserved, reserveStep = 64, 16 << 20, 256 << 10
)

// records are the folders of store.PrivateDir that a deletion or a discard writes to.
var records = []string{"deleting", "endings", "history", "index", "ledger", "watch"}

func isRecord(name string) bool {
	rest, private := strings.CutPrefix(name, store.PrivateDir+"/")
	folder, _, _ := strings.Cut(rest, "/")
	return private && slices.Contains(records, folder)
}

func (s *Store) placeEvenIfFull(name string, body store.Body) error {
	if !isRecord(name) {
		return s.place(name, body)
	}
	if s.identity.Load() != nil {
		s.fillReserve() // A worker writes records now and then, so it soon finds room that has been freed.
	}
	return s.withReserve(func() error { return s.place(name, body) })
}

// withReserve calls write until it no longer fails for lack of room, or the reserve is used up.
func (s *Store) withReserve(write func() error) error {
	for {
		err := write()
		if !errors.Is(err, syscall.ENOSPC) && !errors.Is(err, syscall.EDQUOT) {
			return err
		}
		reserve, statErr := os.Stat(s.path(reserveFile))
		if statErr != nil || reserve.Size() == 0 || os.Truncate(s.path(reserveFile), max(reserve.Size()-reserveStep, 0)) != nil {
			return err
		}
	}
}

// fillReserve does what it can, and nothing while the volume is nearly full.
func (s *Store) fillReserve() {
	total, free := volumeSpace(s.root)
	size := min(total/reservedPart, mostReserved)
	if reserve, err := os.Stat(s.path(reserveFile)); err == nil && reserve.Size() >= size || free <= 2*size {
		return
	}
	if f, err := os.OpenFile(s.path(reserveFile), os.O_WRONLY|os.O_CREATE, 0o666); err == nil {
		_ = allocate(f, size)
		_ = f.Close()
	}
}
