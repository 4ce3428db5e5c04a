package spool

import (
	"errors"
	"os"
	"testing"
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
		s, large := NewScratch(NewDir(t.TempDir()), Limits{}).New(), make([]byte, 256<<10)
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
