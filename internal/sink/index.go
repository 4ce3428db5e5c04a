package sink

import (
	"bytes"
	"context"
	"encoding/binary"
	"hash/maphash"

	"github.com/sinkworker/sinkworker/internal/jsonl"
	"github.com/sinkworker/sinkworker/internal/sink/spool"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// RowIndex tells whether a finalized partition has some rows, without reading it again. It
// is a spool with a hash of each row, under a key that no extractor can know. It serves one
// goroutine at a time.
type RowIndex struct {
	seed   maphash.Seed
	hashes *spool.Spool
}

const rowHashSize = 8

// Index reads the whole payload, and checks what Rows checks. The caller must close the result.
func (s *RawSink) Index(ctx context.Context, r *PartitionReader) (*RowIndex, error) {
	x := &RowIndex{seed: maphash.MakeSeed(), hashes: s.scratch.New()}
	var hash []byte
	for row, err := range r.Rows(ctx) {
		if err == nil {
			hash = x.appendHash(hash[:0], row)
			_, err = x.hashes.Write(hash)
		}
		if err != nil {
			x.Close()
			return nil, err
		}
	}
	return x, nil
}

func (x *RowIndex) appendHash(hashes, row []byte) []byte {
	return binary.LittleEndian.AppendUint64(hashes, maphash.Bytes(x.seed, row))
}

// Len returns the number of the partition's rows.
func (x *RowIndex) Len() int64 { return x.hashes.Size() / rowHashSize }

// Find returns the first offset, from low to high, at which the partition has these rows one
// after another, or -1.
func (x *RowIndex) Find(rows jsonl.Rows, low, high int64) (int64, error) {
	const window = 8 << 10 // offsets that are tried with one read
	var want []byte
	for row := range bytes.SplitSeq(rows.Bytes(), newline) {
		want = x.appendHash(want, row)
	}
	high = min(high, x.Len()-int64(rows.Len()))
	found := int64(-1)
	err := x.hashes.Read(func(index store.Body) error {
		for ; low <= high; low += window {
			offsets := min(high-low+1, window)
			have := make([]byte, (offsets-1)*rowHashSize+int64(len(want)))
			if n, err := index.ReadAt(have, low*rowHashSize); n < len(have) {
				return err
			}
			for i := range offsets {
				if bytes.HasPrefix(have[i*rowHashSize:], want) {
					found = low + i
					return nil
				}
			}
		}
		return nil
	})
	return found, err
}

// Close frees the spool.
func (x *RowIndex) Close() { x.hashes.Reset() }
