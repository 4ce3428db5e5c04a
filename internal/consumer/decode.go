package consumer

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"hash/crc64"

	"github.com/sinkworker/sinkworker/internal/codec"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/jsonl"
	"github.com/sinkworker/sinkworker/internal/partition"
)

// decoded is a message with its body checked.
type decoded struct {
	input
	rows jsonl.Rows
	meta *partition.Metadata
	// inflater, if set, owns the memory of rows until release.
	inflater *codec.Inflater
}

var bodyChecksum = crc64.MakeTable(crc64.ECMA)

// inflaters lends out the few buffers in which bodies are decompressed. Their
// number bounds the memory that small messages can turn into.
type inflaters chan *codec.Inflater

func newInflaters() inflaters {
	pool := make(inflaters, 2)
	for range cap(pool) {
		pool <- new(codec.Inflater)
	}
	return pool
}

// release makes the rows of d unusable if they are in a borrowed buffer.
func (pool inflaters) release(d *decoded) {
	if d.inflater != nil {
		pool <- d.inflater
		d.inflater, d.rows = nil, jsonl.Rows{}
	}
}

// decode checks a message of partition id. It fails only if ctx ends; what is
// wrong with the message is its defect. The caller must release the result.
func (pool inflaters) decode(ctx context.Context, id partition.ID, msg *events.Message) (decoded, error) {
	d := decoded{input: input{sequence: msg.Sequence, time: msg.Time, kind: msg.Kind, Header: msg.Parsed, defect: msg.Defect}}
	if !d.kind.Known() {
		_, _, d.defect = events.ParseSubject(msg.Subject)
	}
	if d.defect != nil || d.kind == events.Abort {
		return d, nil
	}

	body := msg.Body
	if d.Encoding.Compresses() {
		select {
		case d.inflater = <-pool:
		case <-ctx.Done():
			return decoded{}, ctx.Err()
		}
		if body, d.defect = events.Inflate(d.inflater, d.Encoding, body); d.defect != nil {
			return d, nil
		}
	}
	if d.kind == events.End {
		meta, defect := events.ParseEnd(id, body)
		d.meta, d.defect, d.count, d.digest = &meta, defect, meta.RecordCount, meta.PayloadSHA256
		d.body = crc64.Checksum(body, bodyChecksum)
		return d, nil
	}
	d.rows, d.defect = events.ParseRows(body)
	d.count = int64(d.rows.Len())
	if d.Numbered && d.Offset == 0 {
		sum := sha256.Sum256(d.rows.First())
		d.digest = hex.EncodeToString(sum[:])
	}
	return d, nil
}
