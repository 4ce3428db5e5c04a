package spool

import (
	"bytes"
	"errors"
	"io"
	"os"
	"slices"
	"testing"
	"testing/iotest"
	"time"

	"github.com/sinkworker/sinkworker/internal/sink/store"
)

func TestSpoolsShareABudgetAndGiveItBack(t *testing.T) {
	dir, chunk := NewDir(t.TempDir()), make([]byte, 100<<10)
	shared := NewScratch(dir, Limits{})
	restingBudget := shared.limits.Resting
	spools := make([]Spool, 2*int(shared.limits.Memory)/len(chunk))
	for i := range spools {
		spools[i].scratch = shared
		if err := errors.Join(spools[i].Append(chunk, []byte("\n")), spools[i].Rest()); err != nil {
			t.Fatal(err)
		}
	}
	if held := shared.inMemory.Load(); held > restingBudget || held < restingBudget/2 {
		t.Errorf("spools at rest hold %d bytes of a budget of %d", held, restingBudget)
	}
	for i := range spools {
		if size := spools[i].Size(); size != int64(len(chunk)+1) {
			t.Fatalf("spool %d has %d bytes", i, size)
		}
		spools[i].Reset()
	}
	if files, _ := os.ReadDir(dir.path); shared.inMemory.Load() != 0 || len(files) != 0 {
		t.Errorf("%d bytes and %d files are left", shared.inMemory.Load(), len(files))
	}
}

func TestASpoolNoticesThatItsFileWasTamperedWith(t *testing.T) {
	for name, tamper := range map[string]func(string) error{
		"removed":   os.Remove,
		"truncated": func(path string) error { return os.Truncate(path, 1) },
	} {
		s, large := NewScratch(NewDir(t.TempDir()), Limits{}).New(0), make([]byte, 256<<10)
		if err := errors.Join(s.Append(large, nil), tamper(s.name)); err != nil {
			t.Fatal(err)
		}
		for _, err := range []error{s.Append(large, nil), s.Read(func(store.Body) error { return nil })} {
			if !errors.Is(err, ErrLost) {
				t.Errorf("with the file %s, got %v", name, err)
			}
		}
	}
}

func TestTidyingRemovesOnlyAbandonedScratchFolders(t *testing.T) {
	parent, old := t.TempDir(), time.Now().Add(-time.Hour)
	own := NewDir(parent)
	alive, dead, unrelated := NewDir(parent), NewDir(parent), &Dir{path: parent + "/photos"}
	for _, s := range []*Dir{own, alive, dead, unrelated} {
		if err := s.Prepare(); err != nil || s != alive && os.Chtimes(s.path, old, old) != nil {
			t.Fatal("could not set up", s.path, err)
		}
	}
	if err := own.Tidy(time.Minute); err != nil {
		t.Fatal(err)
	}
	for _, s := range []*Dir{own, alive, dead, unrelated} {
		if _, err := os.Stat(s.path); (err != nil) != (s == dead) {
			t.Errorf("%s: %v", s.path, err)
		}
	}
}

func TestEveryRangeReadsBackAcrossBlocksAndTheTail(t *testing.T) {
	want := make([]byte, 11*blockSize+100)
	for i := range want {
		want[i] = byte(i % 251)
	}
	s := NewScratch(NewDir(t.TempDir()), Limits{Buffer: 1, Disk: 10*blockSize + 7}).New(0)
	for piece := range slices.Chunk(want, 5003) {
		if err := s.Append(piece, nil); err != nil {
			t.Fatal(err)
		}
	}
	err := s.Read(func(body store.Body) error {
		if !s.Crowded() || body.Path != "" {
			return errors.New("a file that lacks the tail is offered for linking")
		}
		all := make([]byte, len(want))
		if _, err := body.ReadAt(all, 0); err != nil || !bytes.Equal(all, want) {
			return errors.Join(errors.New("one large read differs"), err)
		}
		return iotest.TestReader(io.NewSectionReader(body, 9*blockSize-1, body.Size-(9*blockSize-1)), want[9*blockSize-1:])
	})
	if err != nil {
		t.Error(err)
	}
}

func TestAFullVolumeOverflowsIntoBoundedMemory(t *testing.T) {
	shared, chunk := NewScratch(NewDir(t.TempDir()), Limits{Buffer: 10, Disk: 100, Overflow: 150}), make([]byte, 100)
	first, second := shared.New(0), shared.New(0)
	for i := range 3 {
		if err := first.Append(chunk, nil); err != nil || first.Crowded() != (i > 0) {
			t.Fatalf("append %d: %v, and crowded is %v", i, err, first.Crowded())
		}
	}
	if err := second.Append(chunk, nil); !errors.Is(err, ErrFull) || second.Size() != 0 {
		t.Errorf("past the overflow, another spool got %v and has %d bytes", err, second.Size())
	}
	first.Reset()
	if err := second.Append(chunk, nil); err != nil || second.Crowded() {
		t.Errorf("with room again, it got %v, and crowded is %v", err, second.Crowded())
	}
}
