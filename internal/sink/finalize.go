package sink

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// sinkRecord is the "sink" object of metadata.json.
type sinkRecord struct {
	Version int             `json:"version"`
	Payload string          `json:"payload"`
	Attempt int64           `json:"attempt"`
	Cursor  json.RawMessage `json:"cursor,omitempty"`
}

const sinkRecordVersion = 1

// Finalize stores the payload and then meta, to which it adds the identity, the
// payload's size and digest, and the caller's cursor. On nil, both files survive
// a crash and the writer is closed; the staging stays until ClearStaging.
//
// ErrFinalized means that another writer was first, and its files stand.
// After ErrCountMismatch,
// ErrDigestMismatch and ErrConflict nothing was written, and the writer goes on.
// After a failure of the store, call it again.
func (w *PartitionWriter) Finalize(ctx context.Context, meta partition.Metadata, cursor json.RawMessage) (*PartitionReader, error) {
	if w.closed != nil && !errors.Is(w.closed, errFinalizing) {
		return nil, w.closed
	}
	meta, err := w.complete(meta)
	if err != nil {
		return nil, err
	}
	planned, err := w.describe(meta, w.sink.payloadName(), cursor)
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
		w.closed = nil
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

// describe returns a reader of the partition as it will be, with its rows in the file
// called payload.
func (w *PartitionWriter) describe(meta partition.Metadata, payload string, cursor json.RawMessage) (*PartitionReader, error) {
	record := sinkRecord{sinkRecordVersion, payload, w.attempt, cursor}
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
	return &PartitionReader{sink: w.sink, meta: meta, file: file, record: record}, nil
}

func (w *PartitionWriter) createFiles(ctx context.Context, r *PartitionReader) (*PartitionReader, error) {
	var err error
	if w.placed == "" {
		if w.placed, err = w.placePayload(ctx, r.meta.PayloadSHA256); err != nil {
			return nil, err
		}
	}
	if w.placed != r.record.Payload { // An earlier try used another compression.
		if r, err = w.describe(r.meta, w.placed, r.record.Cursor); err != nil {
			return nil, err
		}
	}
	name := w.id.Path() + "/" + partition.MetadataFile
	err = w.sink.store.Create(ctx, name, store.Bytes(r.file))
	if errors.Is(err, store.ErrExists) {
		var stored []byte
		stored, err = w.sink.readFile(ctx, name)
		if err == nil && !bytes.Equal(stored, r.file) {
			err = ErrFinalized
		}
	}
	if err != nil {
		return nil, err
	}
	return r, nil
}

// placePayload returns the name of a durable payload file in the partition's
// folder that holds the writer's rows. It may be one from an earlier try.
func (w *PartitionWriter) placePayload(ctx context.Context, digest string) (string, error) {
	if w.hasStaging || len(w.payloads) > 0 {
		// The listing is old, or holds a file that someone may have removed.
		w.payloads = nil
		if err := w.lookInFolder(ctx); err != nil {
			return "", err
		}
	}
	found := w.payloads
	if len(found) == 0 {
		name := w.sink.payloadName()
		if err := w.createPayload(ctx, name); err == nil {
			return name, nil
		} else if !errors.Is(err, store.ErrExists) {
			return "", err
		}
		found = []string{name}
	}
	for _, name := range found {
		stored, _, err := w.sink.measure(ctx, w.id, name)
		if err != nil && !errors.Is(err, errCorrupt) {
			return "", err
		}
		if stored != digest {
			if err := w.lookInFolder(ctx); err != nil {
				return "", err
			}
			return "", ErrConflict
		}
	}
	return found[0], nil
}

func (w *PartitionWriter) createPayload(ctx context.Context, name string) error {
	if w.spoolStart > 0 {
		if err := w.respool(ctx); err != nil {
			return err
		}
	}
	payload := w.spool
	if w.sink.compression.Compresses() {
		payload = w.sink.scratch.New()
		defer payload.Reset()
		err := w.spool.Read(func(rows store.Body) error {
			return w.sink.compress(ctx, w.sink.compression, payload, rows.Reader())
		})
		if err != nil {
			return err
		}
	}
	return payload.Read(func(body store.Body) error {
		return w.sink.store.Create(ctx, w.id.Path()+"/"+name, body)
	})
}

// respool brings the resumed rows back from staging, so that the spool holds the
// whole payload, and checks the result against the writer's digest.
func (w *PartitionWriter) respool(ctx context.Context) error {
	st, err := w.sink.listStaging(ctx, w.id)
	if err != nil {
		return err
	}
	whole, sum := w.sink.newRowSpool(), sha256.New()
	defer func() { whole.Reset() }()
	if err := w.sink.copyChain(ctx, w.id, st.chain(w.attempt, w.spoolStart), whole, sum); err != nil {
		return err
	}
	err = w.spool.Read(func(rest store.Body) error {
		_, err := io.Copy(io.MultiWriter(whole, sum), rest.Reader())
		return err
	})
	if err != nil {
		return err
	}
	if !bytes.Equal(sum.Sum(nil), w.sum.Sum(nil)) {
		return fmt.Errorf("%w: its staging no longer holds the rows that it resumed", ErrReopen)
	}
	w.spool, whole, w.spoolStart = whole, w.spool, 0
	return nil
}

// payloadName is the name of the payloads that this sink writes.
func (s *RawSink) payloadName() string { return partition.PayloadFile + s.compression.Suffix() }
