package sink_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/sinkworker/sinkworker/internal/jsonl"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink"
	"github.com/sinkworker/sinkworker/internal/sink/endings"
	"github.com/sinkworker/sinkworker/internal/sink/memory"
	"github.com/sinkworker/sinkworker/internal/sink/sinktest"
	"github.com/sinkworker/sinkworker/internal/sink/store"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
)

func oneRow(t *testing.T, s *sink.RawSink) *sink.PartitionWriter {
	w, _, err := s.WritePartition(t.Context(), sinktest.ID)
	rig.Check(t, err)
	rows, err := jsonl.ParseRows([]byte(`{"n":1}`))
	rig.Check(t, err)
	rig.Check(t, w.WriteRows(rows))
	return w
}

func deleteIt(t *testing.T, s *sink.RawSink) {
	rig.Check(t, s.Endings().Delete(t.Context(), sinktest.ID))
	rig.Check(t, s.RemoveDeleted(t.Context(), sinktest.ID))
}

func wantOnlyTheEnding(t *testing.T, files store.Store) {
	t.Helper()
	var names []string
	for file, err := range files.List(t.Context(), "") {
		rig.Check(t, err)
		if !strings.HasPrefix(file.Name, endings.WatchRoot) {
			names = append(names, file.Name)
		}
	}
	if len(names) != 1 || !strings.HasSuffix(names[0], "/09223372036854775807.deletion") {
		t.Fatalf("the store has %q, want only the ending", names)
	}
}

func TestAWriterFrozenAtAnyCreateDoesNotBringADeletedPartitionBack(t *testing.T) {
	for _, file := range []string{partition.PayloadFile, partition.MetadataFile} {
		files := memory.NewStore(time.Now)
		other := sink.New(files, sink.Options{Volume: memory.NewVolume()})
		late := false
		frozen := sink.New(sinktest.Intercept(files, func(call sinktest.Call) error {
			if call.Method == "Create" && strings.HasSuffix(call.Name, file) {
				late = true
				_, err := oneRow(t, other).Finalize(t.Context(), sinktest.Metadata(1), nil)
				rig.Check(t, err)
				deleteIt(t, other)
			}
			return call.Do()
		}), sink.Options{Volume: memory.NewVolume()})

		w := oneRow(t, frozen)
		w.DoubtWhen(func() bool { return late })
		if _, err := w.Finalize(t.Context(), sinktest.Metadata(1), nil); !errors.Is(err, sink.ErrDeleted) {
			t.Fatalf("frozen before %s, Finalize returned %v", file, err)
		}
		wantOnlyTheEnding(t, files)
	}
}

func TestNothingUndoesADeletion(t *testing.T) {
	files, ctx := memory.NewStore(time.Now), t.Context()
	s := sink.New(files, sink.Options{Volume: memory.NewVolume()})
	open := oneRow(t, s)
	rig.Check(t, open.Checkpoint(ctx, 1, nil))
	if err := s.RemoveDeleted(ctx, sinktest.ID); err == nil {
		t.Fatal("a partition without the ending was removed")
	}
	deleteIt(t, s)
	wantOnlyTheEnding(t, files)

	if _, _, err := s.WritePartition(ctx, sinktest.ID); !errors.Is(err, sink.ErrDeleted) {
		t.Fatalf("a new writer got %v", err)
	}
	if _, err := open.Finalize(ctx, sinktest.Metadata(1), nil); !errors.Is(err, sink.ErrDeleted) {
		t.Fatalf("a writer that was open got %v", err)
	}
	// A dead worker's requests land late.
	rig.Check(t, open.Checkpoint(ctx, 2, nil))
	rig.Check(t, files.Create(ctx, sinktest.ID.Path()+"/"+partition.MetadataFile, store.Bytes(nil)))
	swept, err := s.Sweep(ctx, time.Time{})
	rig.Check(t, err)
	rig.Check(t, s.ClearStaging(ctx, sinktest.ID))
	wantOnlyTheEnding(t, files)
	if swept.Unfinished != 0 {
		t.Fatal("a deleted partition counts as unfinished")
	}
}

func TestASweepRemovesWhatADeadWriterAddsToAPartitionForADayAfterItsDeletion(t *testing.T) {
	ctx, written := t.Context(), time.Now().Add(-23*time.Hour)
	files := memory.NewStore(func() time.Time { return written })
	s := sinkOn(files)
	deleteIt(t, s)
	rig.Check(t, files.Create(ctx, sinktest.ID.Path()+"/"+partition.PayloadFile, store.Bytes(nil)))
	_, err := s.Sweep(ctx, time.Time{})
	rig.Check(t, err)
	wantOnlyTheEnding(t, files)

	written = time.Now().Add(-25 * time.Hour)
	files = memory.NewStore(func() time.Time { return written })
	deleteIt(t, sinkOn(files))
	_, err = sinkOn(files).Sweep(ctx, time.Time{})
	rig.Check(t, err)
	if left, err := store.ListAll(ctx, files, endings.WatchRoot); err != nil || left != nil {
		t.Errorf("after a day, %v are still watched, %v", left, err)
	}
}
