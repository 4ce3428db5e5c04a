package sink

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"hash"
	"io"

	"github.com/sinkworker/sinkworker/internal/jsonl"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink/spool"
)

// PartitionWriter appends rows to one partition, and finalizes it once. It
// serves one goroutine at a time, and holds no descriptor between calls.
//
// Checkpoint and Abort take a position: the caller's place in its input, which
// must grow with the input and be the same for whoever reads it again. Writers
// that read the same input may then overlap freely, and a late one harms nothing.
type PartitionWriter struct {
	sink *RawSink
	id   partition.ID
	// closed is why the writer takes no more rows, or nil.
	closed error

	attempt int64
	rows    int64
	sum     hash.Hash
	// staged is how many of the payload's bytes are in segments.
	staged int64
	// spool holds the payload from the offset spoolStart, which is at most staged.
	// The bytes before that are in segments only.
	spoolStart int64
	spool      *spool.Spool
	// index is nil until Holds is called.
	index *rowIndex

	hasStaging bool
	// droppedUpTo is the position of an abort whose segments await ClearAborted, or 0.
	droppedUpTo uint64
	// payloads are the payload files that the folder held when last listed.
	payloads []string
	// placed is the payload file once Finalize knows it to hold these rows.
	placed payloadFile
	// isLate is from DoubtWhen, or nil.
	isLate func() bool
}

var newline = []byte{'\n'}

// newRowSpool returns a spool for a partition's rows.
func (s *RawSink) newRowSpool(id partition.ID) *spool.Spool {
	if s.compression.Compresses() {
		return s.scratch.New(labelOf(id))
	}
	return s.scratch.NewPayload(labelOf(id))
}

// Attempt returns the attempt that the rows belong to.
func (w *PartitionWriter) Attempt() int64 { return w.attempt }

// Rows returns the number of rows written, those resumed included.
func (w *PartitionWriter) Rows() int64 { return w.rows }

// Staged reports whether the partition is known to have files in staging.
func (w *PartitionWriter) Staged() bool { return w.hasStaging }

// Crowded reports whether rows are in memory only because scratch is full, as they may
// be after WriteRows and Rest. Checkpoint as soon as possible then, which frees them.
func (w *PartitionWriter) Crowded() bool { return w.spool.Crowded() }

func (w *PartitionWriter) size() int64 { return w.spoolStart + w.spool.Size() }

// WriteRows appends all of rows or, after an error, none. They survive a crash
// only after Checkpoint or Finalize. A full scratch folder makes the writer Crowded,
// and fails the call only until other crowded writers have had their Checkpoint.
func (w *PartitionWriter) WriteRows(rows jsonl.Rows) error {
	if w.closed != nil || rows.Len() == 0 {
		return w.closed
	}
	if err := w.spool.Append(rows.Bytes(), newline); err != nil {
		return err
	}
	w.sum.Write(rows.Bytes())
	w.sum.Write(newline)
	w.rows += int64(rows.Len())
	return nil
}

// Rest says that no rows will come for a while. The writer gives up its memory
// if the sink's other writers need it.
func (w *PartitionWriter) Rest() error {
	if w.closed != nil {
		return nil
	}
	w.index.rest()
	err := w.spool.Rest()
	w.makeRoom()
	return err
}

// Restart forgets the rows and begins an attempt, which must be higher than any
// that has rows in staging since the last Abort. Until the next Checkpoint, a
// new writer would still resume the earlier one.
func (w *PartitionWriter) Restart(attempt int64) error {
	if w.closed != nil {
		return w.closed
	}
	w.freeScratch()
	w.attempt, w.rows, w.sum, w.spoolStart, w.staged = attempt, 0, sha256.New(), 0, 0
	return nil
}

// Checkpoint stages the rows written since the last one, if any, with the
// caller's cursor. On nil, a writer opened later resumes from here or beyond.
func (w *PartitionWriter) Checkpoint(ctx context.Context, position uint64, cursor json.RawMessage) error {
	if w.closed != nil && !errors.Is(w.closed, errFinalizing) {
		return w.closed
	}
	seg := segment{position: position, attempt: w.attempt, start: w.staged, end: w.size(), rows: w.rows}
	w.hasStaging = true
	w.sink.traced.add(w.id)
	err := w.sink.writeSegment(ctx, w.id, seg, w.sum, cursor, func(rows io.Writer) error { return w.copySpool(rows, seg.start) })
	if err != nil {
		return err
	}
	w.staged = seg.end
	w.makeRoom()
	return nil
}

// makeRoom drops a crowded spool whose rows are all staged. Finalize fetches them back.
func (w *PartitionWriter) makeRoom() {
	if w.spool.Crowded() && w.staged == w.size() {
		w.sink.warnOfFullScratch()
		w.freeScratch()
		w.spoolStart = w.staged
	}
}

func (w *PartitionWriter) freeScratch() {
	w.spool.Reset()
	w.index.drop()
}

// Abort forgets the rows and the attempt. On nil, no writer resumes from before
// position. The files stay until ClearAborted.
func (w *PartitionWriter) Abort(ctx context.Context, position uint64) error {
	if err := w.Restart(0); err != nil {
		return err
	}
	w.sink.traced.add(w.id)
	if err := w.sink.endings.Abort(ctx, w.id, position); err != nil {
		return err
	}
	if w.hasStaging {
		w.droppedUpTo = position
	}
	return nil
}

// HasAborted reports whether there is work for ClearAborted.
func (w *PartitionWriter) HasAborted() bool { return w.droppedUpTo != 0 }

// ClearAborted deletes the segments that an abort has dropped, be it this writer's or one that it
// found. No other writer needs them: each looks for endings after it has listed the staging.
func (w *PartitionWriter) ClearAborted(ctx context.Context) error {
	st, err := w.sink.listStaging(ctx, w.id)
	if err == nil {
		err = w.sink.store.Delete(ctx, st.namesUpTo(w.droppedUpTo)...)
	}
	if err == nil {
		w.droppedUpTo = 0
	}
	return err
}

// Close drops whatever is not staged, and frees the writer's spool.
func (w *PartitionWriter) Close() {
	w.freeScratch()
	if !errors.Is(w.closed, ErrFinalized) {
		w.closed = ErrClosed
	}
}
