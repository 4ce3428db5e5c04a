package assembler

import (
	"bytes"
	"context"
	"hash/crc64"

	"github.com/sinkworker/sinkworker/internal/codec"
	"github.com/sinkworker/sinkworker/internal/consumer/assembly"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/jsonl"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sched"
	"github.com/sinkworker/sinkworker/internal/sink"
)

// decoded is a message with its body checked.
type decoded struct {
	message *events.Message
	input   assembly.Input
	rows    jsonl.Rows
	// meta is an end's metadata, and bulky means that it is too large to hold for long.
	meta  *partition.Metadata
	bulky bool
	// inflater, if set, is a borrowed buffer that holds the rows.
	inflater *codec.Inflater
}

// metadata returns an end's, with the default for extracted_at.
func (d *decoded) metadata() partition.Metadata {
	meta := *d.meta
	if meta.ExtractedAt == "" {
		meta.ExtractedAt = d.message.Time.UTC().Format("2006-01-02T15:04:05.000Z")
	}
	return meta
}

// bulkyEnd is the size up to which every runner may hold an end's metadata at once.
const bulkyEnd = 8 << 10

var bodyChecksum = crc64.MakeTable(crc64.ECMA)

// decoder checks messages. It lends out the few buffers in which bodies are decompressed,
// and their number bounds the memory that small messages can turn into.
type decoder struct {
	borrowers sched.Limiter
	free      chan *codec.Inflater
}

func newDecoder(s sched.Scheduler) *decoder {
	const buffers = 2
	dec := &decoder{sched.NewLimiter(s, buffers), make(chan *codec.Inflater, buffers)}
	for range buffers {
		dec.free <- new(codec.Inflater)
	}
	return dec
}

// release leaves d with only what is cheap to hold: without rows that are in a borrowed buffer,
// and without bulky metadata.
func (dec *decoder) release(d *decoded) {
	if d.bulky {
		d.meta = nil
	}
	if d.inflater != nil {
		dec.free <- d.inflater
		dec.borrowers.Release()
		d.inflater, d.rows = nil, jsonl.Rows{}
	}
}

// decode checks a message of partition id. It fails only if ctx ends; what is wrong with
// the message is its defect. The caller must release the result.
func (dec *decoder) decode(ctx context.Context, id partition.ID, msg *events.Message) (decoded, error) {
	d := decoded{message: msg, input: assembly.Input{Sequence: msg.Sequence, Time: msg.Time, Kind: msg.Kind, Header: msg.Parsed, Defect: msg.Defect}}
	in := &d.input
	if !in.Kind.Known() {
		_, _, in.Defect = events.ParseSubject(msg.Subject)
	}
	if in.Defect != nil || in.Kind == events.Abort {
		return d, nil
	}

	body := msg.Body
	if in.Encoding.Compresses() {
		if err := dec.borrowers.Acquire(ctx); err != nil {
			return decoded{}, err
		}
		d.inflater = <-dec.free
		body, in.Defect = events.Inflate(d.inflater, in.Encoding, body)
		if in.Defect != nil {
			return d, nil
		}
	}
	if in.Kind == events.End {
		meta, defect := events.ParseEnd(id, body)
		d.meta, d.bulky = &meta, len(body) > bulkyEnd
		in.Defect, in.Count, in.Digest = defect, meta.RecordCount, meta.PayloadSHA256
		in.Body = crc64.Checksum(body, bodyChecksum)
		return d, nil
	}
	d.rows, in.Defect = events.ParseRows(body)
	in.Count = int64(d.rows.Len())
	if in.Defect == nil && id.IsPlan() {
		in.Defect = events.CheckKeys(d.rows)
	}
	return d, nil
}

// with decodes a message for the length of a call.
func (dec *decoder) with(ctx context.Context, id partition.ID, msg *events.Message, use func(*decoded) error) error {
	d, err := dec.decode(ctx, id, msg)
	if err != nil {
		return err
	}
	defer dec.release(&d)
	return use(&d)
}

// fingerprint adds to sum those of a message's rows that lie in some ranges, which are in order.
// Unnumbered rows count from 0.
func (dec *decoder) fingerprint(ctx context.Context, id partition.ID, msg *events.Message, sum *sink.Fingerprint, ranges ...assembly.Range) error {
	return dec.with(ctx, id, msg, func(d *decoded) error {
		offset := d.input.Offset
		for row := range bytes.SplitSeq(d.rows.Bytes(), []byte{'\n'}) {
			if offset == ranges[0].To {
				if ranges = ranges[1:]; len(ranges) == 0 {
					break
				}
			}
			if offset >= ranges[0].From {
				sum.Add(row)
			}
			offset++
		}
		return nil
	})
}

// decodeEnd leaves end with its metadata, however bulky, and without a borrowed buffer.
func (dec *decoder) decodeEnd(ctx context.Context, id partition.ID, msg *events.Message, end *decoded) error {
	return dec.with(ctx, id, msg, func(d *decoded) error {
		*end = decoded{message: msg, input: d.input, meta: d.meta, bulky: d.bulky}
		return nil
	})
}
