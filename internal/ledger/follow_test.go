package ledger

import (
	"fmt"
	"testing"
	"time"

	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sched"
	"github.com/sinkworker/sinkworker/internal/sink/memory"
)

func TestAFollowerGetsTheEntriesOfALostFileFromTheIndex(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), memory.NewStore(time.Now)
	w := NewWriter(s, sched.System{})
	for i := range foldFiles + 1 {
		id := partition.Parts{"ads", fmt.Sprint(i + 1), "q", "2024-06-01", "2024-06-02T00:00:00.000Z"}.ID()
		if _, err := w.Append(ctx, []Entry{{Action: Finalized, ID: id}}); err != nil {
			t.Fatal(err)
		}
	}
	if err := s.Delete(ctx, fileName(3)); err != nil {
		t.Fatal(err)
	}
	v, err := Open(ctx, s)
	if err != nil {
		t.Fatal(err)
	}
	if f, err := v.File(ctx, 3); err != nil || len(f.Entries) != 1 || f.Entries[0].CustomerID != "3" {
		t.Errorf("got %+v, %v", f.Entries, err)
	}
}
