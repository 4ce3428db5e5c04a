package sink

import (
	"context"
	"errors"
	"io"
	"slices"

	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// This file gets a writer's rows into the partition's folder.

// payloadFile is a payload as metadata.json records it.
type payloadFile struct {
	name string
	// compressedSize is 0 unless this writer compressed it.
	compressedSize int64
}

// payloadName is the name of the payloads that this sink writes.
func (s *RawSink) payloadName() string { return partition.PayloadFile + s.compression.Suffix() }

// placePayload returns a durable payload file in the partition's
// folder that holds the writer's rows. It may be one from an earlier try.
func (w *PartitionWriter) placePayload(ctx context.Context, digest string) (payloadFile, error) {
	if w.placed.name != "" {
		// An earlier try got this far, perhaps days ago.
		folder, err := w.sink.listFolder(ctx, w.id)
		if err != nil {
			return payloadFile{}, err
		}
		if slices.Contains(folder.payloads(), w.placed.name) {
			return w.placed, nil
		}
	}
	if w.hasStaging || len(w.payloads) > 0 {
		// The listing is old, or holds a file that someone may have removed.
		w.payloads = nil
		if err := w.lookInFolder(ctx); err != nil {
			return payloadFile{}, err
		}
	}
	found := w.payloads
	if len(found) == 0 {
		created, err := w.createPayload(ctx)
		if err == nil {
			return created, nil
		} else if !errors.Is(err, store.ErrExists) {
			return payloadFile{}, err
		}
		found = []string{created.name}
	}
	for _, name := range found {
		stored, err := w.sink.measure(ctx, w.id, name)
		if err != nil && !errors.Is(err, errCorrupt) {
			return payloadFile{}, err
		}
		if stored.digest != digest {
			if err := w.lookInFolder(ctx); err != nil {
				return payloadFile{}, err
			}
			return payloadFile{}, errOtherPayload
		}
	}
	return payloadFile{name: found[0]}, nil
}

var errOtherPayload = conflictError("a different payload without metadata lies in the partition's folder")

func (w *PartitionWriter) createPayload(ctx context.Context) (payloadFile, error) {
	s, created := w.sink, payloadFile{name: w.sink.payloadName()}
	name := w.id.Prefix() + created.name
	if w.spoolStart == 0 && !s.compression.Compresses() {
		return created, w.spool.Read(func(rows store.Body) error { return s.store.Create(ctx, name, rows) })
	}
	var file countingWriter
	err := s.createFrom(ctx, name, s.scratch.NewPayload(labelOf(w.id)), func(dst io.Writer) error {
		file = countingWriter{dst: dst}
		return s.encode(ctx, s.compression, &file, func(payload io.Writer) error { return w.copyRows(ctx, payload) })
	})
	if s.compression.Compresses() {
		created.compressedSize = file.size
	}
	return created, err
}

type countingWriter struct {
	dst  io.Writer
	size int64
}

func (w *countingWriter) Write(p []byte) (int, error) {
	n, err := w.dst.Write(p)
	w.size += int64(n)
	return n, err
}

// copyRows writes the whole payload to dst: first what is only in staging, and then the
// spool. What it wrote is to be trusted only on nil.
func (w *PartitionWriter) copyRows(ctx context.Context, dst io.Writer) error {
	if w.spoolStart == 0 {
		return w.copySpool(dst, 0)
	}
	chain, err := w.stagedChain(ctx)
	if err != nil {
		return err
	}
	return w.copyAfter(ctx, chain, 0, dst)
}

// copySpool writes the payload from an offset, which must be at least spoolStart.
func (w *PartitionWriter) copySpool(dst io.Writer, from int64) error {
	return w.spool.Read(func(spooled store.Body) error {
		_, err := io.Copy(dst, io.NewSectionReader(spooled, from-w.spoolStart, w.size()-from))
		return err
	})
}
