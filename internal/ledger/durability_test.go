package ledger

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sched"
	"github.com/sinkworker/sinkworker/internal/sink"
	"github.com/sinkworker/sinkworker/internal/sink/memory"
	"github.com/sinkworker/sinkworker/internal/sink/sinktest"
	"github.com/sinkworker/sinkworker/internal/sink/store"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
)

func TestAnEntryThatIsFoundInTheChainOutlastsAPowerCut(t *testing.T) {
	disk, entries := memory.NewStore(time.Now), []Entry{example(1, 1)}
	if _, err := NewWriter(sinktest.DyingBeforeSync(disk, ".jsonl"), sched.System{}).Append(t.Context(), entries); !errors.Is(err, sinktest.ErrDied) {
		t.Fatal(err)
	}
	added, err := NewWriter(disk, sched.System{}).Append(t.Context(), entries)
	rig.Check(t, err)
	disk.CutPower(memory.Never)
	if got := chained(t, disk); added != 0 || len(got) != 1 {
		t.Errorf("%d were added, and the chain has %v", added, got)
	}
}

func TestAPartitionThatAScanRecordsOutlastsAPowerCut(t *testing.T) {
	disk, ctx := memory.NewStore(time.Now), t.Context()
	dying := sink.NewSite(sinktest.DyingBeforeSync(disk, partition.MetadataFile), sink.Options{Volume: memory.NewVolume()})
	w, _, err := dying.WritePartition(ctx, sinktest.ID)
	rig.Check(t, err)
	if _, err := w.Finalize(ctx, sinktest.Metadata(0), nil); !errors.Is(err, sinktest.ErrDied) {
		t.Fatal(err)
	}
	s := sink.NewSite(disk, sink.Options{})
	filled, err := NewWriter(disk, sched.System{}).Fill(ctx, s, s.Walk(ctx, partition.Selector{}))
	rig.Check(t, err)
	disk.CutPower(memory.Never)
	if _, err := s.OpenPartition(ctx, sinktest.ID); filled.Recorded != 1 || err != nil {
		t.Errorf("%d were recorded, and opening gives %v", filled.Recorded, err)
	}
}

// unsyncable counts the syncs of partitions' folders, and fails any that includes bad.
type unsyncable struct {
	store.Store
	bad   string
	syncs atomic.Int64
}

func (s *unsyncable) Sync(ctx context.Context, dirs ...string) error {
	if !strings.HasPrefix(dirs[0], store.PrivateDir) {
		s.syncs.Add(1)
	}
	if slices.Contains(dirs, s.bad) {
		return errors.New("permission denied")
	}
	return s.Store.Sync(ctx, dirs...)
}

func TestAScanSharesItsSyncsAndOneThatFailsKeepsNoOtherPartitionOut(t *testing.T) {
	const partitions = 100
	for _, failing := range []int{0, 1} {
		disk, ctx := &unsyncable{Store: memory.NewStore(time.Now)}, t.Context()
		s, id := sink.NewSite(disk, sink.Options{Volume: memory.NewVolume()}), sinktest.ID
		for n := range partitions {
			id.CustomerID = strconv.Itoa(n)
			w, _, err := s.WritePartition(ctx, id)
			rig.Check(t, err)
			_, err = w.Finalize(ctx, sinktest.Metadata(0), nil)
			rig.Check(t, err)
		}
		if disk.syncs.Store(0); failing > 0 {
			disk.bad = id.Path()
		}
		filled, err := NewWriter(disk, sched.System{}).Fill(ctx, s, s.Walk(ctx, partition.Selector{}))
		rig.Check(t, err)
		if syncs := disk.syncs.Load(); filled.Recorded != partitions-failing || filled.PassedOver != failing || syncs > partitions/4 {
			t.Errorf("with %d failing, got %+v after %d syncs", failing, filled, syncs)
		}
	}
}
