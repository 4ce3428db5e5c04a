package sink

import (
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/sinkworker/sinkworker/internal/sink/store"
)

func TestSpoolsShareABudgetAndGiveItBack(t *testing.T) {
	shared, chunk := newScratch(t.TempDir()), make([]byte, 100<<10)
	spools := make([]spool, 2*spoolBudget/len(chunk))
	for i := range spools {
		spools[i].scratch = shared
		if err := errors.Join(spools[i].append(chunk, newline), spools[i].rest()); err != nil {
			t.Fatal(err)
		}
	}
	if held := shared.buffered.Load(); held > restingBudget || held < restingBudget/2 {
		t.Errorf("spools at rest hold %d bytes of a budget of %d", held, restingBudget)
	}
	for i := range spools {
		if size := spools[i].size(); size != int64(len(chunk)+1) {
			t.Fatalf("spool %d has %d bytes", i, size)
		}
		spools[i].reset()
	}
	if files, _ := os.ReadDir(shared.dir); shared.buffered.Load() != 0 || len(files) != 0 {
		t.Errorf("%d bytes and %d files are left", shared.buffered.Load(), len(files))
	}
}

func TestASpoolNoticesThatItsFileWasTamperedWith(t *testing.T) {
	for name, tamper := range map[string]func(string) error{
		"removed":   os.Remove,
		"truncated": func(path string) error { return os.Truncate(path, 1) },
	} {
		s, large := spool{scratch: newScratch(t.TempDir())}, make([]byte, 2*maxSpoolBuffer)
		if err := errors.Join(s.append(large, nil), tamper(s.path)); err != nil {
			t.Fatal(err)
		}
		for _, err := range []error{s.append(large, nil), s.read(func(store.Body) error { return nil })} {
			if !errors.Is(err, ErrReopen) {
				t.Errorf("with the file %s, got %v", name, err)
			}
		}
	}
}

func TestTidyingRemovesOnlyAbandonedScratchFolders(t *testing.T) {
	parent, old := t.TempDir(), time.Now().Add(-time.Hour)
	own := &RawSink{scratch: newScratch(parent)}
	alive, dead, unrelated := newScratch(parent), newScratch(parent), &scratch{dir: parent + "/photos"}
	for _, s := range []*scratch{own.scratch, alive, dead, unrelated} {
		if err := s.create(); err != nil || s != alive && os.Chtimes(s.dir, old, old) != nil {
			t.Fatal("could not set up", s.dir, err)
		}
	}
	if err := own.TidyScratch(time.Minute); err != nil {
		t.Fatal(err)
	}
	for _, s := range []*scratch{own.scratch, alive, dead, unrelated} {
		if _, err := os.Stat(s.dir); (err != nil) != (s == dead) {
			t.Errorf("%s: %v", s.dir, err)
		}
	}
}

func TestStagingOfANewerReleaseIsAnErrorAndNotDamage(t *testing.T) {
	_, err := parseStaging([]store.File{{Name: "x/.DS_Store"}, {Name: "x/00000000000000000007_v2.rows"}})
	if err == nil || !strings.Contains(err.Error(), "newer release") {
		t.Errorf("got %v", err)
	}
}
