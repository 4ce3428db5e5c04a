package consumer

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/sinkworker/sinkworker/internal/describe"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/sink"
)

// This file is what an assembler does to the sink.

// open finds out, once, where the partition stands.
func (a *assembler) open(ctx context.Context) error {
	if a.opened || !a.valid {
		return nil
	}
	a.opened = true
	err := a.storage.do(ctx, func() error {
		writer, resumed, err := a.sink.WritePartition(ctx, a.id)
		if err != nil {
			return err
		}
		a.writer, a.aborted = writer, resumed.Aborted
		if resumed.LostRows {
			a.log.ErrorContext(ctx, "staged rows are missing or damaged", "partition", a.id, "rows_held", writer.Rows())
		}
		return a.assembly.resume(resumed, writer.Attempt(), writer.Rows())
	})
	if errors.Is(err, sink.ErrFinalized) {
		return a.openFinalized(ctx)
	}
	return err
}

func (a *assembler) openFinalized(ctx context.Context) error {
	err := a.storage.do(ctx, func() error {
		reader, err := a.sink.OpenPartition(ctx, a.id)
		if err != nil {
			return err
		}
		return a.markFinalized(ctx, reader)
	})
	if errors.Is(err, sink.ErrDamaged) {
		a.writer, a.aborted = nil, 0
		a.assembly.markSealed(seal{damage: err})
		return nil
	}
	return err
}

func (a *assembler) markFinalized(ctx context.Context, reader *sink.PartitionReader) error {
	data, err := describe.Finalized(ctx, reader)
	if err != nil {
		return err
	}
	s := seal{attempt: data.Attempt, rows: data.RecordCount, digest: data.PayloadSHA256}
	if err := json.Unmarshal(reader.Cursor(), &s.sealPoint); err != nil || s.Origin != a.origin {
		s.sealPoint = sealPoint{FirstRow: s.FirstRow}
	}
	a.writer, a.finalized, a.aborted = nil, &data, 0
	a.assembly.markSealed(s)
	return nil
}

// write changes the store, once all that the change rests on is confirmed. It asks
// for confirmation only when its turn has come, by when another partition of the
// shard has often had the lease renewed.
func (a *assembler) write(ctx context.Context, spanName string, change func(context.Context) error) error {
	ctx, span := a.tracer.Start(ctx, spanName)
	err := a.storage.do(ctx, func() error {
		if err := a.fence.confirm(ctx, a.ticket); err != nil {
			return err
		}
		return recordFailure(span, change(ctx))
	})
	endSpan(span, err)
	return err
}

func (a *assembler) stage(ctx context.Context) error {
	cursor, err := a.assembly.cursor()
	if err != nil {
		return err
	}
	err = a.write(a.trace(ctx, nil), "stage", func(ctx context.Context) error {
		return a.writer.Checkpoint(ctx, a.assembly.applied, cursor)
	})
	if err == nil {
		a.assembly.markStaged()
	}
	return err
}

// abort reports before it stages: once it is staged, a replay skips it.
func (a *assembler) abort(ctx context.Context, msg *events.Message, s step) error {
	ctx = a.trace(ctx, msg.Header)
	defer a.tracing.end()
	if err := a.fence.confirm(ctx, a.ticket); err != nil {
		return err
	}
	if err := a.report(ctx, a.id, events.Abort, s); err != nil {
		return err
	}
	a.aborted = s.sequence
	return a.write(ctx, "stage", func(ctx context.Context) error { return a.writer.Abort(ctx, s.sequence) })
}

func (a *assembler) clearAborted(ctx context.Context) error {
	err := a.storage.do(ctx, func() error { return a.sink.ClearAborted(ctx, a.id, a.aborted) })
	a.aborted = 0
	return err
}

// finalize creates the files, publishes the event, and deletes the staging. The
// checkpoint stays before the end until all three are done.
func (a *assembler) finalize(ctx context.Context, msg *events.Message, end *decoded) error {
	ctx = a.trace(ctx, msg.Header)
	meta := *end.meta
	if meta.ExtractedAt == "" {
		meta.ExtractedAt = msg.Time.UTC().Format("2006-01-02T15:04:05.000Z")
	}
	cursor, err := json.Marshal(sealPoint{a.origin, a.assembly.applied, msg.Sequence, a.assembly.firstRow})
	if err != nil {
		return err
	}
	staged := a.writer.Staged()
	err = a.write(ctx, "store", func(ctx context.Context) error {
		reader, err := a.writer.Finalize(ctx, meta, cursor)
		if err != nil {
			return err
		}
		return a.markFinalized(ctx, reader)
	})

	refusal := step{sequence: msg.Sequence, attempt: end.Attempt, offset: a.assembly.rows}
	switch {
	case errors.Is(err, sink.ErrFinalized):
		// Most likely a former owner got there first, with this very end.
		if err := a.openFinalized(ctx); err != nil {
			return err
		}
		return a.perform(ctx, a.assembly.apply(end.input), msg, end)
	case errors.Is(err, sink.ErrDigestMismatch):
		refusal.rejection = wrongDigest(err)
		return a.reject(ctx, a.id, msg, refusal)
	case errors.Is(err, sink.ErrConflict):
		refusal.rejection = conflict(err)
		return a.reject(ctx, a.id, msg, refusal)
	case err != nil:
		return err
	}

	defer a.tracing.end()
	if err := a.announce(ctx); err != nil {
		return err
	}
	a.countFinalized(ctx, a.finalized, time.Since(msg.Time))
	a.log.InfoContext(ctx, "finalized", "partition", a.id, "rows", a.finalized.RecordCount, "bytes", a.finalized.PayloadBytes)
	if !staged {
		return nil
	}
	return a.clearStaging(ctx)
}

func (a *assembler) clearStaging(ctx context.Context) error {
	return a.storage.do(ctx, func() error { return a.sink.ClearStaging(ctx, a.id) })
}
