package client

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"hash"
	"slices"
	"strconv"

	"github.com/nats-io/nats.go"
	"go.opentelemetry.io/otel/trace"

	"github.com/sinkworker/sinkworker/internal/codec"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/jsonl"
)

// PartitionWriter sends one attempt at one partition. It serves one goroutine at
// a time, holds up to three batches in memory, and ends with Finalize, End or Abort.
//
// Its methods wait while the broker is away or its stream is full, for as long as
// their context allows. After such an error nothing is lost or doubled, and the
// call can be repeated.
type PartitionWriter struct {
	client  *Client
	id      ID
	attempt int64
	span    trace.Span
	// ended means that the rows are final, aborting that only an abort may be sent, and closed that nothing may.
	ended, aborting, closed bool

	sum hash.Hash
	// batch holds the rows from offset sent to rows, each with its newline.
	batch      []byte
	sent, rows int64
	// flights have the rows before the batch that the broker is not known to have stored, in order.
	flights []*flight
}

// A WriterOption changes how a partition is written.
type WriterOption func(*PartitionWriter)

// WithAttempt sets the attempt, which must be higher than that of any earlier
// fetch of the partition. The default is the time in Unix milliseconds.
func WithAttempt(attempt int64) WriterOption {
	return func(w *PartitionWriter) { w.attempt = attempt }
}

// WritePartition begins a new attempt at a partition, which replaces the
// unfinalized rows of any earlier one. It sends nothing yet. The partition's trace
// continues that of ctx.
func (c *Client) WritePartition(ctx context.Context, key Key, run RunID, opts ...WriterOption) (*PartitionWriter, error) {
	id := ID{Key: key, RunID: run}
	if err := id.Validate(); err != nil {
		return nil, err
	}
	return c.newWriter(ctx, id, opts...)
}

// newWriter also takes the ID of a plan.
func (c *Client) newWriter(ctx context.Context, id ID, opts ...WriterOption) (*PartitionWriter, error) {
	w := &PartitionWriter{client: c, id: id, attempt: attempts.next(id), sum: sha256.New()}
	for _, opt := range opts {
		opt(w)
	}
	if err := w.id.ValidateStorable(); err != nil {
		return nil, err
	}
	if w.attempt < 0 || w.attempt > events.MaxNumber {
		return nil, fmt.Errorf("attempt %d is not from 0 to %d", w.attempt, int64(events.MaxNumber))
	}
	_, w.span = c.tracer.Start(ctx, "send "+events.RawDestination, trace.WithSpanKind(trace.SpanKindProducer),
		trace.WithAttributes(events.SpanAttributes(events.Send, events.Subject(w.id, events.End), w.id)...))
	return w, nil
}

// ID returns the partition's identity.
func (w *PartitionWriter) ID() ID { return w.id }

// Rows returns the number of rows written.
func (w *PartitionWriter) Rows() int64 { return w.rows }

// WriteRow appends a value that encoding/json encodes as an object.
func (w *PartitionWriter) WriteRow(ctx context.Context, row any) error {
	switch row.(type) {
	case []byte, string:
		return fmt.Errorf("row %d is a %T, which would be encoded as a JSON string; pass JSON text to WriteJSON", w.rows, row)
	}
	var line bytes.Buffer
	enc := json.NewEncoder(&line)
	enc.SetEscapeHTML(false)
	if err := enc.Encode(row); err != nil {
		return fmt.Errorf("row %d: %w", w.rows, err)
	}
	return w.WriteJSON(ctx, line.Bytes())
}

// WriteJSON appends one JSON object. It is stored byte for byte, or compacted if it
// has a line break inside. After an error it has not been appended.
func (w *PartitionWriter) WriteJSON(ctx context.Context, object []byte) error {
	if w.ended {
		return ErrClosed
	}
	rows, err := jsonl.ParseRows(object)
	if bad, ok := err.(*jsonl.RowError); ok { //nolint:errorlint // ParseRows returns no other.
		return fmt.Errorf("row %d, byte %d: %w", w.rows, bad.Byte, bad.Cause)
	}
	if rows.Len() != 1 {
		return fmt.Errorf("row %d holds %d objects; write them one at a time", w.rows, rows.Len())
	}
	return w.appendRow(ctx, rows.Bytes(), w.client.batchLimit())
}

// WriteRows appends rows that ParseRows has checked, which is the fastest way to write JSON Lines.
// After an error, Rows tells how many have been appended.
func (w *PartitionWriter) WriteRows(ctx context.Context, rows Rows) error {
	if w.ended {
		return ErrClosed
	}
	limit := w.client.batchLimit()
	for row := range rows.All() {
		if err := w.appendRow(ctx, row, limit); err != nil {
			return err
		}
	}
	return nil
}

func (w *PartitionWriter) appendRow(ctx context.Context, row []byte, batchLimit int) error {
	if len(w.batch)+len(row) >= batchLimit {
		if err := w.launch(ctx); err != nil {
			return err
		}
		w.batch = make([]byte, 0, batchLimit)
	}
	if len(row) >= batchLimit {
		// It will travel alone. Refusing it now keeps the writer usable.
		if err := w.checkAlone(append(slices.Clip(row), '\n')); err != nil {
			return fmt.Errorf("the row is too large even alone: %w", err)
		}
	}
	start := len(w.batch)
	w.batch = append(append(w.batch, row...), '\n')
	w.sum.Write(w.batch[start:])
	w.rows++
	return nil
}

// leafHeader is room for the header with which a leaf node names a message's account to
// its hub. The hub counts it against max_payload, and closes the link if that is passed.
const leafHeader = 256

// maxPayload is what a message may take of the broker's or, until that has been reached,
// of its default.
func (c *Client) maxPayload() int {
	limit := 1 << 20
	if known := c.nc.MaxPayload(); known > 0 {
		limit = int(known)
	}
	if c.domain != "" {
		return limit - leafHeader
	}
	return limit
}

func (c *Client) batchLimit() int {
	limit := min(c.maxPayload()/2, codec.MaxInflated)
	if c.batchSize > 0 {
		return min(c.batchSize, limit)
	}
	return limit
}

func (w *PartitionWriter) checkAlone(row []byte) error {
	if len(row) > codec.MaxInflated {
		return fmt.Errorf("%d bytes are %w of %d MiB", len(row), ErrTooLarge, codec.MaxInflated>>20)
	}
	msg := w.rowsMessage(row)
	w.client.compress(msg)
	return w.client.checkSize(msg)
}

// rowsMessage returns the message for the next rows.
func (w *PartitionWriter) rowsMessage(rows []byte) *nats.Msg {
	msg := w.message(events.Rows, rows)
	msg.Header.Set(events.OffsetHeader, strconv.FormatInt(w.sent, 10))
	return msg
}

// compress replaces a message's body, if that makes the message smaller.
func (c *Client) compress(msg *nats.Msg) {
	const worthCompressing = 1 << 10
	if !c.compression.Compresses() || len(msg.Data) < worthCompressing {
		return
	}
	if body := c.compression.Deflate(msg.Data); len(body) < len(msg.Data)-len(events.EncodingHeader+": zstd\r\n") {
		msg.Data = body
		msg.Header.Set(events.EncodingHeader, string(c.compression))
	}
}

func (c *Client) checkSize(msg *nats.Msg) error {
	if size := msg.Size() - len(msg.Subject); size > c.maxPayload() {
		return fmt.Errorf("a message of %d bytes is %w, the broker's max_payload of %d; raise that, or shrink it", size, ErrTooLarge, c.maxPayload())
	}
	return nil
}

func (w *PartitionWriter) message(kind events.Kind, body []byte) *nats.Msg {
	header := nats.Header{events.AttemptHeader: {strconv.FormatInt(w.attempt, 10)}}
	events.InjectTrace(trace.ContextWithSpan(context.Background(), w.span), header)
	return &nats.Msg{Subject: events.Subject(w.id, kind), Header: header, Data: body}
}
