package sink_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink"
	"github.com/sinkworker/sinkworker/internal/sink/memory"
	"github.com/sinkworker/sinkworker/internal/sink/sinktest"
	"github.com/sinkworker/sinkworker/internal/sink/store"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
)

func sinkOn(s store.Store) *sink.RawSink {
	return sink.New(s, sink.Options{Volume: memory.NewVolume()})
}

// dieBeforeSyncing stages a row and finalizes it, up to the file with a suffix.
func dieBeforeSyncing(t *testing.T, suffix string) *memory.Store {
	disk := memory.NewStore(time.Now)
	w := oneRow(t, sinkOn(sinktest.DyingBeforeSync(disk, suffix)))
	err := w.Checkpoint(t.Context(), 1, nil)
	if err == nil {
		_, err = w.Finalize(t.Context(), sinktest.Metadata(1), nil)
	}
	if !errors.Is(err, sinktest.ErrDied) {
		t.Fatalf("the writer got %v", err)
	}
	return disk
}

func wantFinalized(t *testing.T, disk store.Store) {
	t.Helper()
	_, err := sinkOn(disk).OpenPartition(t.Context(), sinktest.ID)
	rig.Check(t, err)
}

func TestASweepDeletesStagingOnlyOnceThePartitionWouldOutlastAPowerCut(t *testing.T) {
	disk := dieBeforeSyncing(t, partition.MetadataFile)
	_, err := sinkOn(disk).Sweep(t.Context(), time.Time{})
	rig.Check(t, err)
	disk.CutPower(memory.Never)
	wantFinalized(t, disk)
}

func TestAPartitionThatIsFoundFinalizedOutlastsAPowerCut(t *testing.T) {
	disk := dieBeforeSyncing(t, partition.MetadataFile)
	if _, _, err := sinkOn(disk).WritePartition(t.Context(), sinktest.ID); !errors.Is(err, sink.ErrFinalized) {
		t.Fatal(err)
	}
	disk.CutPower(memory.Never)
	wantFinalized(t, disk)
}

func TestASegmentThatIsResumedFromOutlastsAPowerCut(t *testing.T) {
	disk := dieBeforeSyncing(t, ".segment")
	for range 2 {
		if _, resumed, err := sinkOn(disk).WritePartition(t.Context(), sinktest.ID); err != nil || resumed.Position != 1 {
			t.Fatalf("resumed %+v, with the error %v", resumed, err)
		}
		disk.CutPower(memory.Never)
	}
}

func TestAnAbortsSegmentsGoOnlyOnceItWouldOutlastAPowerCut(t *testing.T) {
	ctx := t.Context()
	for name, find := range map[string]func(*sink.RawSink) error{
		"a sweep": func(s *sink.RawSink) error {
			_, err := s.Sweep(ctx, time.Time{})
			return err
		},
		"a writer": func(s *sink.RawSink) error { return oneRow(t, s).ClearAborted(ctx) },
	} {
		disk := memory.NewStore(time.Now)
		w := oneRow(t, sinkOn(sinktest.DyingBeforeSync(disk, ".abort")))
		rig.Check(t, w.Checkpoint(ctx, 1, nil))
		if err := w.Abort(ctx, 2); !errors.Is(err, sinktest.ErrDied) {
			t.Fatal(err)
		}
		rig.Check(t, find(sinkOn(disk)))
		staged, _ := store.ListAll(ctx, disk, "_staging")
		disk.CutPower(memory.Never)
		if _, resumed, err := sinkOn(disk).WritePartition(ctx, sinktest.ID); err != nil || resumed.Position != 2 || staged != nil {
			t.Errorf("%s left %v, and a writer resumed %+v, with the error %v", name, staged, resumed, err)
		}
	}
}

func TestAPowerCutDuringADeletionLeavesNoMetadataWithoutItsPayloadAndOneAfterItLeavesNothing(t *testing.T) {
	for calls, done := 0, false; !done; calls++ {
		for luck := range 1 << 3 { // Each bit is the fate of one deletion that is not synced.
			disk := memory.NewStore(time.Now)
			w := oneRow(t, sinkOn(disk))
			rig.Check(t, w.Checkpoint(t.Context(), 1, nil))
			_, err := w.Finalize(t.Context(), sinktest.Metadata(1), nil)
			rig.Check(t, errors.Join(err, sinkOn(disk).Endings().Delete(t.Context(), sinktest.ID)))

			left := calls
			err = sinkOn(sinktest.Intercept(disk, func(call sinktest.Call) error {
				if left--; left < 0 {
					return sinktest.ErrDied
				}
				return call.Do()
			})).RemoveDeleted(t.Context(), sinktest.ID)
			bits := luck << 1
			disk.CutPower(func() bool { bits >>= 1; return bits&1 == 1 })

			if done = err == nil; done {
				wantOnlyTheEnding(t, disk)
			}
			var names []string
			for file, err := range disk.List(t.Context(), sinktest.ID.Path()) {
				rig.Check(t, err)
				names = append(names, file.Name)
			}
			if len(names) == 1 && strings.HasSuffix(names[0], partition.MetadataFile) {
				t.Fatalf("after %d calls, the partition is finalized and has no payload", calls)
			}
		}
	}
}
