package sink

import (
	"bytes"
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// sinkRecord is the "sink" object of metadata.json.
type sinkRecord struct {
	Version int             `json:"version"`
	Payload string          `json:"payload"`
	Attempt int64           `json:"attempt"`
	Cursor  json.RawMessage `json:"cursor,omitempty"`
	// CompressedBytes is the size of a compressed payload's file, if it is known.
	CompressedBytes int64 `json:"compressed_bytes,omitempty"`
}

const sinkRecordVersion = 1

// Finalize stores the payload and then meta, to which it adds the identity, the
// payload's size and digest, and the caller's cursor. On nil, both files survive
// a crash and the writer is closed; the staging stays until ClearStaging.
//
// ErrFinalized means that another writer was first, and its files stand.
// After ErrCountMismatch,
// ErrDigestMismatch and ErrConflict nothing was written, and the writer goes on.
// After a failure of the store, call it again, or Checkpoint to put it off.
func (w *PartitionWriter) Finalize(ctx context.Context, meta partition.Metadata, cursor json.RawMessage) (*PartitionReader, error) {
	if w.closed != nil && !errors.Is(w.closed, errFinalizing) {
		return nil, w.closed
	}
	meta, err := w.complete(meta)
	if err != nil {
		return nil, err
	}
	planned, err := w.describe(meta, payloadFile{name: w.sink.payloadName()}, cursor)
	if err != nil {
		return nil, err
	}
	// From here the payload may be a link to the spool, which must not grow.
	w.closed = errFinalizing
	reader, err := w.createFiles(ctx, planned)
	switch {
	case err == nil || errors.Is(err, ErrFinalized):
		w.closed = ErrFinalized
		w.Close()
	case errors.Is(err, ErrConflict):
		w.closed, w.placed = nil, payloadFile{}
	}
	return reader, err
}

var errFinalizing = fmt.Errorf("%w: it has begun to finalize", ErrClosed)

// complete checks meta against the rows and fills in what the writer knows.
func (w *PartitionWriter) complete(meta partition.Metadata) (partition.Metadata, error) {
	digest, size := hex.EncodeToString(w.sum.Sum(nil)), w.size()
	switch {
	case meta.RecordCount != w.rows:
		return meta, fmt.Errorf("%w: it is %d, and there are %d", ErrCountMismatch, meta.RecordCount, w.rows)
	case meta.PayloadSHA256 != "" && meta.PayloadSHA256 != digest:
		return meta, fmt.Errorf("%w: payload_sha256 is %s, and the rows give %s", ErrDigestMismatch, meta.PayloadSHA256, digest)
	case meta.PayloadBytes != nil && *meta.PayloadBytes != size:
		return meta, fmt.Errorf("%w: payload_bytes is %d, and the rows take %d", ErrDigestMismatch, *meta.PayloadBytes, size)
	}
	meta.ID, meta.PayloadSHA256, meta.PayloadBytes = w.id, digest, &size
	return meta, nil
}

// describe returns a reader of the partition as it will be, with its rows in payload.
func (w *PartitionWriter) describe(meta partition.Metadata, payload payloadFile, cursor json.RawMessage) (*PartitionReader, error) {
	record := sinkRecord{sinkRecordVersion, payload.name, w.attempt, cursor, payload.compressedSize}
	var err error
	if meta.Sink, err = json.Marshal(record); err != nil {
		return nil, err
	}
	file, err := meta.MarshalJSON()
	if err != nil {
		return nil, err
	}
	// Never store what a reader would refuse.
	if _, err := partition.ParseMetadata(w.id, file); err != nil {
		return nil, err
	}
	return &PartitionReader{sink: w.sink, meta: meta, file: file, record: record, justFinalized: true}, nil
}

func (w *PartitionWriter) createFiles(ctx context.Context, r *PartitionReader) (*PartitionReader, error) {
	if err := w.refuseIfDeleted(ctx, w.hasStaging || w.late()); err != nil {
		return nil, err
	}
	placed, err := w.placePayload(ctx, r.meta.PayloadSHA256)
	if err != nil {
		return nil, err
	}
	w.placed = placed
	if placed != (payloadFile{name: r.record.Payload}) { // It is compressed, or was by an earlier try.
		if r, err = w.describe(r.meta, w.placed, r.record.Cursor); err != nil {
			return nil, err
		}
	}
	if err := w.refuseIfDeleted(ctx, w.late()); err != nil {
		return nil, err
	}
	name := w.id.Prefix() + partition.MetadataFile
	err = w.sink.store.Create(ctx, name, store.Bytes(r.file))
	if errors.Is(err, store.ErrExists) {
		var stored []byte
		stored, err = store.ReadFile(ctx, w.sink.store, name)
		if err == nil && !bytes.Equal(stored, r.file) {
			err = ErrFinalized
		}
	}
	if err == nil {
		err = w.refuseIfDeleted(ctx, w.late())
	}
	if err != nil {
		return nil, err
	}
	return r, nil
}
