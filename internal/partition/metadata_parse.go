package partition

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/sinkworker/sinkworker/internal/jsonl"
)

// ParseEnd reads the metadata that an extractor sent for partition id. The
// identity may be left out, and is filled in; ExtractedAt may stay empty.
func ParseEnd(id ID, body []byte) (Metadata, error) {
	if len(body) > MaxMetadataSize {
		return Metadata{}, fmt.Errorf("%d bytes of metadata are %w of %d; move the bulk into rows", len(body), jsonl.ErrTooLarge, MaxMetadataSize)
	}
	m, err := parseMetadata(id, body)
	if err != nil {
		return Metadata{}, err
	}
	if m.Sink != nil {
		return Metadata{}, errors.New("the field sink is reserved for the sink's own bookkeeping; rename it or leave it out")
	}
	if m.ExtractedAt != "" && id.IsPlan() {
		return Metadata{}, errors.New("a plan's time is the broker's; leave out extracted_at")
	}
	if m.ExtractedAt != "" && !isUTC(m.ExtractedAt) {
		return Metadata{}, fmt.Errorf("extracted_at %s is not a UTC timestamp; write it like 2024-06-02T04:05:06.789Z, or leave it out", Quote(m.ExtractedAt))
	}
	m.ID = id
	return m, nil
}

// ParseMetadata reads the metadata.json in the folder of partition id, whichever
// tool wrote it. It must have every field that the contract requires.
func ParseMetadata(id ID, file []byte) (Metadata, error) {
	m, err := parseMetadata(id, file)
	if err != nil {
		return Metadata{}, err
	}
	for d, value := range m.ID.Parts() {
		if value == "" {
			return Metadata{}, missing(Dimension(d).String())
		}
	}
	if m.ExtractedAt == "" {
		return Metadata{}, missing("extracted_at")
	}
	return m, nil
}

func parseMetadata(id ID, data []byte) (Metadata, error) {
	fields, err := ParseFields(data)
	if err != nil {
		return Metadata{}, err
	}
	m := Metadata{RecordCount: -1}
	for _, field := range fields {
		if err := m.set(id, field); err != nil {
			return Metadata{}, err
		}
	}
	if id.IsPlan() {
		return m, checkPlan(m, data)
	}
	var absent []string
	for _, required := range []struct {
		name    string
		present bool
	}{
		{"record_count", m.RecordCount >= 0},
		{"schema_version", m.SchemaVersion != ""},
		{"api_version", m.APIVersion != ""},
		{"query_hash or query_signature", m.QueryHash != "" || m.QuerySignature != ""},
	} {
		if !required.present {
			absent = append(absent, required.name)
		}
	}
	if absent != nil {
		return Metadata{}, missing(strings.Join(absent, ", "))
	}
	return m, nil
}

func missing(names string) error {
	return fmt.Errorf("the metadata lacks %s; add what is missing", names)
}

// ParseFields splits one JSON object into its fields, which must have distinct
// names.
func ParseFields(data []byte) ([]Field, error) {
	data = bytes.TrimPrefix(data, []byte("\uFEFF"))
	if err := checkObject(data); err != nil {
		return nil, err
	}
	// The object is valid, so no scan can fail. Values refer to one copy of it.
	rest := bytes.Clone(data[bytes.IndexByte(data, '{')+1:])
	next := func() []byte {
		for rest[0] <= ' ' || rest[0] == ',' || rest[0] == ':' {
			rest = rest[1:]
		}
		if rest[0] == '}' {
			return nil
		}
		end, _ := jsonl.ScanValue(rest, 0)
		value := rest[:end:end]
		rest = rest[end:]
		return value
	}
	fields, seen := make([]Field, 0, 16), make(map[string]bool, 16)
	for quoted := next(); quoted != nil; quoted = next() {
		name := unquote(quoted)
		if seen[name] {
			return nil, fmt.Errorf("the metadata has the field %s twice; send it once", Quote(name))
		}
		seen[name] = true
		fields = append(fields, Field{name, next()})
	}
	return fields, nil
}

// checkObject holds metadata to the rules for a row, whose errors name the usual mistakes.
func checkObject(data []byte) error {
	const space = " \t\r\n"
	object := bytes.TrimLeft(data, space)
	if !bytes.HasPrefix(object, []byte("{")) {
		return errors.New("the metadata is not a JSON object; send one, in UTF-8")
	}
	end, err := jsonl.ScanValue(data, len(data)-len(object))
	if err != nil {
		return fmt.Errorf("metadata, byte %d: %w", end, err)
	}
	if rest := bytes.TrimLeft(data[end:], space); len(rest) > 0 {
		return fmt.Errorf("metadata, byte %d: more follows the object; send exactly one", len(data)-len(rest))
	}
	return nil
}

// unquote returns the text of a valid JSON value, or "" if it is no string.
func unquote(value []byte) string {
	if value[0] != '"' {
		return ""
	}
	text, _ := jsontext.AppendUnquote(make([]byte, 0, 128), value) // Half a surrogate pair becomes U+FFFD.
	return string(text)
}

func (m *Metadata) set(id ID, f Field) (err error) {
	switch f.Name {
	case "extracted_at":
		m.ExtractedAt, err = f.text()
	case "schema_version":
		m.SchemaVersion, err = f.text()
	case "record_count":
		m.RecordCount, err = f.count()
	case "api_version":
		m.APIVersion, err = f.text()
	case "query_hash":
		m.QueryHash, err = f.text()
	case "query_signature":
		m.QuerySignature, err = f.text()
	case "payload_sha256":
		m.PayloadSHA256, err = f.digest()
	case "payload_bytes":
		m.PayloadBytes = new(int64)
		*m.PayloadBytes, err = f.count()
	case "sink":
		m.Sink = f.Value
	default:
		for d, want := range id.Parts() {
			if f.Name == Dimension(d).String() {
				return m.setIdentity(Dimension(d), f, want)
			}
		}
		m.Extra = append(m.Extra, f)
	}
	return err
}

func (m *Metadata) setIdentity(d Dimension, f Field, want string) error {
	got, err := f.text()
	if err != nil {
		return err
	}
	if got != want {
		return fmt.Errorf("%s is %s in the metadata but %q in the partition's name; make them agree", d, Quote(got), want)
	}
	parts := m.ID.Parts()
	parts[d] = got
	m.ID = parts.ID()
	return nil
}

func (f Field) text() (string, error) {
	s := unquote(f.Value)
	if s == "" {
		return "", f.mistyped("a string that is not empty")
	}
	return s, nil
}

func (f Field) count() (int64, error) {
	n, err := strconv.ParseUint(string(f.Value), 10, 63)
	if err != nil {
		return 0, f.mistyped("a whole number from 0, without quotes or a decimal point")
	}
	return int64(n), nil
}

func (f Field) digest() (string, error) {
	s, _ := f.text()
	if sum, err := hex.DecodeString(s); err != nil || len(sum) != 32 {
		return "", f.mistyped("a string of 64 hexadecimal digits")
	}
	return strings.ToLower(s), nil
}

func (f Field) mistyped(want string) error {
	got := string(f.Value)
	if len(got) > 80 || strings.ContainsFunc(got, func(r rune) bool { return !strconv.IsPrint(r) }) {
		got = Quote(got)
	}
	return fmt.Errorf("%s is %s; it must be %s", f.Name, got, want)
}

// utcPattern is needed because time.Parse takes more than RFC 3339 allows.
var utcPattern = regexp.MustCompile(`^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]00:00)$`)

func isUTC(s string) bool {
	_, err := time.Parse(time.RFC3339, s)
	return err == nil && utcPattern.MatchString(s)
}
