package sink

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"math"
	"slices"

	"github.com/sinkworker/sinkworker/internal/codec"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// PartitionReader reads one finalized partition, and has no way to change it.
// It holds nothing open, and is safe for concurrent use.
type PartitionReader struct {
	sink *RawSink
	meta partition.Metadata
	file []byte
	// record is zero if another tool wrote the partition.
	record sinkRecord
	// justFinalized means that the reader comes from Finalize, which saw the payload.
	justFinalized bool
}

// OpenPartition returns a reader of a finalized partition. A missing or
// unfinished one is ErrNotFound, and one with unusable metadata ErrDamaged.
func (s *RawSink) OpenPartition(ctx context.Context, id partition.ID) (*PartitionReader, error) {
	if err := id.ValidateStorable(); err != nil {
		return nil, err
	}
	file, err := store.ReadFile(ctx, s.store, id.Prefix()+partition.MetadataFile)
	if errors.Is(err, store.ErrNotFound) {
		return nil, fmt.Errorf("%w: %s", ErrNotFound, id)
	} else if err != nil {
		return nil, err
	}
	r := &PartitionReader{sink: s, file: file}
	if r.meta, err = partition.ParseMetadata(id, file); err != nil {
		return nil, fmt.Errorf("%w: %s: %w", ErrDamaged, partition.MetadataFile, err)
	}
	if err := json.Unmarshal(r.meta.Sink, &r.record); err != nil || !isPayload(r.record.Payload) {
		r.record = sinkRecord{}
	}
	return r, nil
}

// ID returns the partition's identity.
func (r *PartitionReader) ID() partition.ID { return r.meta.ID }

// Metadata returns the fields of metadata.json, in a copy of the caller's own.
func (r *PartitionReader) Metadata() partition.Metadata {
	meta := r.meta
	meta.Sink, meta.Extra = bytes.Clone(meta.Sink), slices.Clone(meta.Extra)
	for i, field := range meta.Extra {
		meta.Extra[i].Value = bytes.Clone(field.Value)
	}
	if meta.PayloadBytes != nil {
		meta.PayloadBytes = new(*meta.PayloadBytes)
	}
	return meta
}

// MetadataObject returns metadata.json as it is stored, less any byte order mark.
func (r *PartitionReader) MetadataObject() json.RawMessage {
	return bytes.Clone(bytes.TrimPrefix(r.file, []byte("\uFEFF")))
}

// Attempt returns the attempt that the rows belong to, and 0 if another tool
// wrote them.
func (r *PartitionReader) Attempt() int64 { return r.record.Attempt }

// Cursor returns the cursor given to Finalize, if any.
func (r *PartitionReader) Cursor() json.RawMessage { return bytes.Clone(r.record.Cursor) }

// Rows yields the rows in the order they were written, without their newlines.
// A row is valid until the next. The count, size and digest are checked after
// the last row, so rows are to be trusted only if no error follows them; a
// mismatch is ErrDamaged.
func (r *PartitionReader) Rows(ctx context.Context) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		read := func(name string) error {
			return r.sink.readPayload(ctx, r.ID(), name, func(payload io.Reader) error { return r.scan(payload, yield) })
		}
		name := r.record.Payload
		if name == "" {
			name = partition.PayloadFile
		}
		err := read(name)
		if errors.Is(err, store.ErrNotFound) {
			var other File
			other, err = r.findPayload(ctx)
			if err == nil {
				name = other.Name
				err = read(name)
			}
		}
		if err != nil {
			yield(nil, asDamage(name, err))
		}
	}
}

// scan yields the rows of payload and, unless yield stops it, checks them.
func (r *PartitionReader) scan(payload io.Reader, yield func([]byte, error) bool) error {
	var count, size int64
	var failed error
	sum := sha256.New()
	lines := bufio.NewScanner(readerFunc(func(p []byte) (int, error) {
		n, err := payload.Read(p)
		sum.Write(p[:n])
		size += int64(n)
		if !errors.Is(err, io.EOF) {
			failed = err
		}
		return n, err
	}))
	lines.Buffer(make([]byte, 64<<10), math.MaxInt)
	// After a failure the scanner offers what it has as if it were a last line.
	for lines.Scan() && failed == nil {
		if len(bytes.TrimSpace(lines.Bytes())) == 0 {
			continue // Other tools may leave blank lines.
		}
		count++
		if !yield(lines.Bytes(), nil) {
			return nil
		}
	}
	return cmp.Or(failed, r.checkPayload(measured{count, size, hex.EncodeToString(sum.Sum(nil))}), lines.Err())
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

// asDamage translates what is wrong with a finalized partition's payload.
func asDamage(name string, err error) error {
	if errors.Is(err, errCorrupt) || errors.Is(err, store.ErrNotFound) {
		return fmt.Errorf("%w: %s: %w", ErrDamaged, name, err)
	}
	return err
}

func payloadCodec(name string) (codec.Codec, bool) {
	for _, c := range codec.All {
		if name == partition.PayloadFile+c.Suffix() {
			return c, true
		}
	}
	return "", false
}

func isPayload(name string) bool {
	_, ok := payloadCodec(name)
	return ok
}

func (s *RawSink) readPayload(ctx context.Context, id partition.ID, name string, use func(io.Reader) error) error {
	c, _ := payloadCodec(name)
	return s.decode(ctx, id.Prefix()+name, c, use)
}

// measure reads a payload file. It holds no row, which in another tool's may be of any length.
func (s *RawSink) measure(ctx context.Context, id partition.ID, name string) (m measured, err error) {
	err = s.readPayload(ctx, id, name, func(payload io.Reader) error {
		return holding(ctx, s.decoders, func() error {
			sum, counter := sha256.New(), new(rowCounter)
			size, err := io.Copy(io.MultiWriter(sum, counter), payload)
			if err == nil {
				m = measured{counter.rows, size, hex.EncodeToString(sum.Sum(nil))}
			}
			return err
		})
	})
	return m, err
}

// measured is what a payload was found to hold, uncompressed.
type measured struct {
	rows, size int64
	digest     string
}

// rowCounter counts the lines that are not blank.
type rowCounter struct {
	rows  int64
	inRow bool
}

func (c *rowCounter) Write(p []byte) (int, error) {
	for piece := range bytes.Lines(p) {
		if !c.inRow && len(bytes.TrimSpace(piece)) > 0 {
			c.rows, c.inRow = c.rows+1, true
		}
		c.inRow = c.inRow && piece[len(piece)-1] != '\n'
	}
	return len(p), nil
}
