package sink

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"

	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink/spool"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// rowSource writes a payload to dst, from the row at an offset or an earlier one to the end.
// It first tells dst which row that is. What it wrote is to be trusted only on nil.
type rowSource func(ctx context.Context, from int64, dst *rowHasher) error

// rowIndex finds runs of rows in a payload, which may grow. So as not to read it for each, it
// spools the hash of every row that it has read. That only saves time: while scratch has no
// room, it gives the same answers from the payload itself.
type rowIndex struct {
	source rowSource
	// hashes are those of the rows from the offset first on.
	hashes *spool.Spool
	first  int64
}

const rowHashSize = 8

func (s *RawSink) newRowIndex(source rowSource) *rowIndex {
	return &rowIndex{source: source, hashes: s.scratch.New(0)}
}

func (x *rowIndex) rows() int64 { return x.hashes.Size() / rowHashSize }

// find returns the first offset from low to high at which the run begins, or -1. The payload
// must be long enough for it to begin at high.
func (x *rowIndex) find(ctx context.Context, run Fingerprint, low, high int64) (int64, error) {
	search := newRunSearch(run, low, high)
	err := x.cover(ctx, low, search.end())
	switch {
	case err == nil:
		err = x.scan(search)
	case errors.Is(err, spool.ErrFull):
		err = x.source(ctx, low, newRowHasher(func(offset int64, hash uint64) error {
			search.take(offset, hash)
			return nil
		}))
	}
	return search.found, err
}

// cover spools the hashes of the rows from one offset up to another, if it lacks any.
func (x *rowIndex) cover(ctx context.Context, from, to int64) error {
	switch end := x.first + x.rows(); {
	case x.rows() == 0:
	case from < x.first:
		// A spool grows only at its end, so it starts over. Doubling it each time keeps
		// that cheap even for rows that come last to first.
		from = max(0, min(from, x.first-x.rows()))
		x.drop()
	case to > end:
		from = end
	default:
		return nil
	}
	spooled, count := bufio.NewWriter(x.hashes), x.rows()
	var encoded [rowHashSize]byte
	err := x.source(ctx, from, newRowHasher(func(offset int64, hash uint64) error {
		if count == 0 {
			x.first = offset
		}
		if offset < x.first+count {
			return nil
		}
		count++
		_, err := spooled.Write(binary.LittleEndian.AppendUint64(encoded[:0], hash))
		return err
	}))
	if err == nil {
		err = spooled.Flush()
	}
	if err != nil {
		x.drop()
	}
	return err
}

// scan gives a search the spooled hashes that it needs.
func (x *rowIndex) scan(search *runSearch) error {
	const rowsInARead = 8 << 10
	buffer := make([]byte, min(search.end()-search.low, rowsInARead)*rowHashSize)
	return x.hashes.Read(func(hashes store.Body) error {
		for offset := search.low; offset < search.end() && search.found < 0; {
			read := buffer[:min(search.end()-offset, rowsInARead)*rowHashSize]
			if n, err := hashes.ReadAt(read, (offset-x.first)*rowHashSize); n < len(read) {
				return err
			}
			for ; len(read) > 0; read = read[rowHashSize:] {
				search.take(offset, binary.LittleEndian.Uint64(read))
				offset++
			}
		}
		return nil
	})
}

// rest gives up the index's memory if others need it.
func (x *rowIndex) rest() {
	if x != nil && (x.hashes.Rest() != nil || x.hashes.Crowded()) {
		x.drop()
	}
}

// drop frees the spool. The index still serves.
func (x *rowIndex) drop() {
	if x != nil {
		x.hashes.Reset()
	}
}

// FinalizedRows tells whether a finalized partition has some rows. It reads the payload when
// first asked, and checks what PartitionReader.Rows checks. It serves one goroutine at a time.
type FinalizedRows struct {
	reader *PartitionReader
	index  *rowIndex
}

// FinalizedRows returns those of the partition. The caller must close the result.
func (r *PartitionReader) FinalizedRows() *FinalizedRows {
	s := r.sink
	// Many partitions may keep theirs at once, so it leaves behind whatever can be bulky.
	r = &PartitionReader{sink: s, record: sinkRecord{Payload: r.record.Payload}, meta: partition.Metadata{
		ID: r.meta.ID, RecordCount: r.meta.RecordCount, PayloadSHA256: r.meta.PayloadSHA256, PayloadBytes: r.meta.PayloadBytes,
	}}
	return &FinalizedRows{r, s.newRowIndex(func(ctx context.Context, _ int64, dst *rowHasher) error {
		for row, err := range r.Rows(ctx) {
			if err != nil {
				return err
			}
			if _, err := dst.Write(row); err != nil {
				return err
			}
			if _, err := dst.Write(newline); err != nil {
				return err
			}
		}
		return nil
	})}
}

// Holds reports whether the partition has a run of rows at an offset.
func (f *FinalizedRows) Holds(ctx context.Context, offset int64, run Fingerprint) (bool, error) {
	if offset+run.rows > f.reader.meta.RecordCount {
		return false, nil
	}
	at, err := f.index.find(ctx, run, offset, offset)
	return at >= 0, err
}

// Search returns the first offset at which the partition has a run of rows, or -1.
func (f *FinalizedRows) Search(ctx context.Context, run Fingerprint) (at int64, err error) {
	last := f.reader.meta.RecordCount - run.rows
	if last < 0 {
		return -1, nil
	}
	// A search takes memory in proportion to the run, so only a few go on at once.
	err = holding(ctx, f.reader.sink.decoders, func() (err error) {
		at, err = f.index.find(ctx, run, 0, last)
		return err
	})
	return at, err
}

// Close frees the spool.
func (f *FinalizedRows) Close() { f.index.drop() }
