package partition

import (
	"encoding/json"
	"fmt"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"
)

// MaxMetadataSize is the most metadata that an extractor may send, in bytes.
const MaxMetadataSize = 256 << 10

// Metadata describes a partition. It is both the body of an end message and the
// content of metadata.json. Empty strings and nil values are absent fields.
type Metadata struct {
	ID             ID
	ExtractedAt    string
	SchemaVersion  string
	RecordCount    int64
	APIVersion     string
	QueryHash      string
	QuerySignature string
	// PayloadSHA256 (lower-case hex) and PayloadBytes are of the uncompressed
	// payload. Partitions that other tools wrote may lack them.
	PayloadSHA256 string
	PayloadBytes  *int64
	// Extra holds every other field, in the order and spelling it came in.
	Extra []Field
	// Sink is the sink's own bookkeeping.
	Sink json.RawMessage
}

// Field is one member of a JSON object.
type Field struct {
	Name  string
	Value json.RawMessage
}

// MarshalJSON returns the metadata with one field to a line, always in the same
// order, so that equal metadata gives equal bytes.
func (m Metadata) MarshalJSON() ([]byte, error) {
	var w objectWriter
	for d, value := range m.ID.Parts() {
		w.text(Dimension(d).String(), value)
	}
	w.text("extracted_at", m.ExtractedAt)
	w.text("schema_version", m.SchemaVersion)
	w.integer("record_count", m.RecordCount)
	w.text("api_version", m.APIVersion)
	w.text("query_hash", m.QueryHash)
	w.text("query_signature", m.QuerySignature)
	for _, field := range m.Extra {
		w.raw(field.Name, field.Value)
	}
	w.text("payload_sha256", m.PayloadSHA256)
	if m.PayloadBytes != nil {
		w.integer("payload_bytes", *m.PayloadBytes)
	}
	if m.Sink != nil {
		w.raw("sink", m.Sink)
	}
	if w.err != nil {
		return nil, w.err
	}
	return append(w.buf, "\n}\n"...), nil
}

// verbatim has jsontext take any JSON that a row may hold, and keep its spelling.
var verbatim = []jsontext.Options{jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true), jsontext.PreserveRawStrings(true)}

// objectWriter builds an object that has at least one field, and remembers the
// first error. jsontext.Encoder would indent nested values too, which stay on their line.
type objectWriter struct {
	buf []byte
	err error
}

func (w *objectWriter) name(name string) {
	if w.buf == nil {
		w.buf = append(make([]byte, 0, 1024), "{\n  "...)
	} else {
		w.buf = append(w.buf, ",\n  "...)
	}
	w.quote(name, name)
	w.buf = append(w.buf, ": "...)
}

func (w *objectWriter) quote(name, s string) {
	var err error
	w.buf, err = jsontext.AppendQuote(w.buf, s)
	w.check(name, err)
}

func (w *objectWriter) text(name, value string) {
	if value != "" {
		w.name(name)
		w.quote(name, value)
	}
}

func (w *objectWriter) integer(name string, value int64) {
	w.name(name)
	w.buf = strconv.AppendInt(w.buf, value, 10)
}

func (w *objectWriter) raw(name string, value json.RawMessage) {
	w.name(name)
	var err error
	w.buf, err = jsontext.AppendFormat(w.buf, value, verbatim...)
	w.check(name, err)
}

func (w *objectWriter) check(name string, err error) {
	if err != nil && w.err == nil {
		w.err = fmt.Errorf("metadata field %s: %w", Quote(name), err)
	}
}
