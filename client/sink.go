package client

import (
	"context"
	"encoding/json"
	"iter"
	"os"

	"github.com/sinkworker/sinkworker/internal/config"
	"github.com/sinkworker/sinkworker/internal/sink"
	"github.com/sinkworker/sinkworker/internal/sink/backend"
)

// Sink lists and opens finalized partitions. It never writes, needs no broker and
// no closing, and is safe for concurrent use.
type Sink struct{ sink *sink.RawSink }

// OpenSink returns the store that the environment names, as the sinkworker command
// does: RAW_SINK, RAW_SINK_ROOT, RAW_SINK_BUCKET and so on.
func OpenSink(ctx context.Context) (*Sink, error) {
	env, err := config.Load(os.Environ())
	if err != nil {
		return nil, err
	}
	s, err := backend.Open(ctx, env.Sink())
	if err != nil {
		return nil, err
	}
	return &Sink{s}, nil
}

// ListPartitions returns the run IDs of a key's finalized partitions, oldest first.
func (s *Sink) ListPartitions(ctx context.Context, key Key) ([]RunID, error) {
	return s.sink.ListPartitions(ctx, key)
}

// OpenPartition returns a reader of a finalized partition, or ErrNotFound.
func (s *Sink) OpenPartition(ctx context.Context, key Key, run RunID) (*PartitionReader, error) {
	reader, err := s.sink.OpenPartition(ctx, ID{Key: key, RunID: run})
	if err != nil {
		return nil, err
	}
	return &PartitionReader{reader}, nil
}

// PartitionReader reads one finalized partition, however it is compressed. It needs
// no closing.
type PartitionReader struct{ reader *sink.PartitionReader }

// Metadata returns the fields of metadata.json.
func (r *PartitionReader) Metadata() Metadata { return r.reader.Metadata() }

// Rows streams the rows in the order they were written. A row is valid until the
// next. The count and digest are checked after the last row and a mismatch is
// ErrDamaged, so commit a load only once the loop has ended without an error.
func (r *PartitionReader) Rows(ctx context.Context) iter.Seq2[json.RawMessage, error] {
	return func(yield func(json.RawMessage, error) bool) {
		for row, err := range r.reader.Rows(ctx) {
			if !yield(row, err) {
				return
			}
		}
	}
}
