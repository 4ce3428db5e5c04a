package sink

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"slices"

	"github.com/sinkworker/sinkworker/internal/partition"
)

// Resumed says where a new writer stands. It is zero for a new partition.
type Resumed struct {
	// Position is that of the latest Checkpoint or Abort.
	Position uint64
	// Cursor is the latest Checkpoint's. It is nil after an Abort, and if the
	// checkpoint cannot be read.
	Cursor json.RawMessage
	// LostRows means that staging is damaged, so the writer has only the rows
	// before the damage.
	LostRows bool
}

// WritePartition returns a writer that continues from the partition's latest
// checkpoint, if it has one. It reads no rows to do so. ErrFinalized means that
// the partition is finalized, and durably so. ErrConflict means that the store cannot
// tell id from another, or as ErrDeleted that the partition is gone for good, and that
// nothing about id may be written or believed.
func (s *RawSink) WritePartition(ctx context.Context, id partition.ID) (*PartitionWriter, Resumed, error) {
	for {
		w, err := s.newWriter(ctx, id)
		if err != nil {
			return nil, Resumed{}, err
		}
		resumed, err := w.open(ctx)
		if err == nil {
			return w, resumed, nil
		}
		// The corrupt segment is now known as damaged, so the next round does without it.
		if !errors.Is(err, errCorrupt) {
			return nil, Resumed{}, err
		}
	}
}

func (s *RawSink) newWriter(ctx context.Context, id partition.ID) (*PartitionWriter, error) {
	if err := id.ValidateStorable(); err != nil {
		return nil, err
	}
	if err := s.claimSpelling(ctx, id); err != nil {
		return nil, err
	}
	return &PartitionWriter{sink: s, id: id, sum: sha256.New(), spool: s.newRowSpool(id)}, nil
}

func (w *PartitionWriter) open(ctx context.Context) (Resumed, error) {
	// Staging is deleted after the metadata is written. Looking in the other
	// order could find neither.
	st, err := w.sink.findStaging(ctx, w.id)
	if err != nil {
		return Resumed{}, err
	}
	if st.ended.Deleted {
		return Resumed{}, ErrDeleted
	}
	if err := w.lookInFolder(ctx); err != nil {
		return Resumed{}, err
	}
	resumed := Resumed{Position: st.ended.UpTo}
	if len(st.files) == 0 {
		return resumed, nil
	}
	// The writer of a segment may have died before syncing its name.
	if err := w.sink.store.Sync(ctx, stagingDir(w.id)); err != nil {
		return Resumed{}, err
	}
	w.hasStaging = true
	if len(st.dropped()) > 0 {
		w.droppedUpTo = st.ended.UpTo
	}
	if len(st.segments) == 0 {
		return resumed, nil
	}
	head := st.segments[len(st.segments)-1]
	chain := st.chain(head.attempt, head.end)
	w.attempt, w.spoolStart, w.staged = head.attempt, reach(chain), reach(chain)
	resumed.Position, resumed.LostRows = head.position, reach(chain) < head.end

	// A damaged segment's header may still be sound.
	header, err := w.sink.readSegment(ctx, w.id, head, nil)
	switch {
	case err == nil:
		resumed.Cursor = header.Cursor
	case errors.Is(err, errCorrupt) && slices.Contains(st.damaged, head):
		resumed.LostRows = true
	default:
		return Resumed{}, err
	}
	if len(chain) == 0 {
		return resumed, nil
	}
	last := chain[len(chain)-1]
	if last != head {
		if header, err = w.sink.readSegment(ctx, w.id, last, nil); err != nil {
			return Resumed{}, err
		}
	}
	w.rows = last.rows
	w.sum, err = header.hash()
	return resumed, err
}

// lookInFolder notes the payloads in the partition's folder, or returns
// ErrFinalized.
func (w *PartitionWriter) lookInFolder(ctx context.Context) error {
	folder, err := w.sink.listFolder(ctx, w.id)
	if err != nil || len(folder.Files) == 0 {
		return err
	}
	// Whoever wrote them may have died before syncing their names.
	if err := w.sink.store.Sync(ctx, w.id.Path()); err != nil {
		return err
	}
	if folder.Finalized() {
		return ErrFinalized
	}
	w.payloads = folder.payloads()
	return nil
}
