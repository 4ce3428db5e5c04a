package sink

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"

	"github.com/sinkworker/sinkworker/internal/codec"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// stagingVersion is the format of segments and of their names.
const stagingVersion = 1

// segmentHeader is a segment's first line. It has a zstd frame to itself, so
// its checksum is tested without reading the rows in the frame that follows.
type segmentHeader struct {
	Version int `json:"version"`
	// SHA256State is the marshalled hash of the payload up to the segment's end.
	SHA256State []byte          `json:"sha256_state"`
	Cursor      json.RawMessage `json:"cursor"`
}

func (h segmentHeader) hash() (hash.Hash, error) {
	sum := sha256.New()
	return sum, sum.(encoding.BinaryUnmarshaler).UnmarshalBinary(h.SHA256State)
}

// errCorrupt marks a file that the store delivered whole and that makes no
// sense, as opposed to one that it failed to deliver.
var errCorrupt = errors.New("corrupt")

func (s *RawSink) writeSegment(ctx context.Context, id partition.ID, seg segment, sum hash.Hash, cursor json.RawMessage, writeRows func(io.Writer) error) error {
	state, err := sum.(encoding.BinaryMarshaler).MarshalBinary()
	if err != nil {
		return err
	}
	header, err := json.Marshal(segmentHeader{stagingVersion, state, cursor})
	if err != nil {
		return err
	}
	writeHeader := func(frame io.Writer) error {
		_, err := frame.Write(append(header, '\n'))
		return err
	}
	return store.IgnoreExists(s.createFrom(ctx, stagingDir(id)+"/"+seg.name(), s.scratch.New(labelOf(id)), func(file io.Writer) error {
		if err := s.encode(ctx, codec.Zstd, file, writeHeader); err != nil {
			return err
		}
		return s.encode(ctx, codec.Zstd, file, writeRows)
	}))
}

// readSegment returns a segment's header, after passing its rows to use unless
// that is nil. A segment that proves corrupt is noted as damaged, so that no chain
// uses it again. That, or a segment that has gone, is ErrReopen.
func (s *RawSink) readSegment(ctx context.Context, id partition.ID, seg segment, use func(segmentHeader, io.Reader) error) (segmentHeader, error) {
	var header segmentHeader
	name := stagingDir(id) + "/" + seg.name()
	err := s.decode(ctx, name, codec.Zstd, func(content io.Reader) error {
		if err := s.decoders.Acquire(ctx); err != nil {
			return err
		}
		defer s.decoders.Release()
		r := bufio.NewReader(content)
		line, err := r.ReadBytes('\n')
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		err = json.Unmarshal(line, &header)
		if header.Version > stagingVersion {
			return fmt.Errorf("%s was staged by a newer release; upgrade this program", name)
		}
		if err != nil {
			return fmt.Errorf("%w: %w", errCorrupt, err)
		}
		if _, err := header.hash(); err != nil {
			return fmt.Errorf("%w: %w", errCorrupt, err)
		}
		if use == nil {
			return nil
		}
		return use(header, r)
	})
	if errors.Is(err, errCorrupt) {
		if err := store.CreateOnce(ctx, s.store, name+damagedSuffix, nil); err != nil {
			return header, err
		}
	} else if !errors.Is(err, store.ErrNotFound) {
		return header, err
	}
	return header, fmt.Errorf("%w: segment %s: %w", ErrReopen, name, err)
}

// copyChain writes to dst and to sum the bytes that chain covers beyond its first segments,
// whose hash sum must be. It checks sum against each segment's own record of it.
func (s *RawSink) copyChain(ctx context.Context, id partition.ID, chain []segment, skipped int, dst io.Writer, sum hash.Hash) error {
	for i := skipped; i < len(chain); i++ {
		seg := chain[i]
		overlap := reach(chain[:i]) - seg.start
		_, err := s.readSegment(ctx, id, seg, func(header segmentHeader, rows io.Reader) error {
			if _, err := io.CopyN(io.Discard, rows, overlap); err != nil && !errors.Is(err, io.EOF) {
				return err
			}
			if _, err := io.Copy(io.MultiWriter(dst, sum), rows); err != nil {
				return err
			}
			if want, err := header.hash(); err != nil || !bytes.Equal(sum.Sum(nil), want.Sum(nil)) {
				return fmt.Errorf("%w: its rows do not continue those before it", errCorrupt)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
