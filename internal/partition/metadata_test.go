package partition

import (
	"bytes"
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/sinkworker/sinkworker/internal/jsonl"
)

const required = `"record_count":1,"schema_version":"v1","api_version":"v16","query_hash":"9f2c"`

func TestMetadataKeepsOtherFieldsDigitForDigit(t *testing.T) {
	m, err := ParseEnd(example, []byte("\uFEFF"+`{"job":9007199254740993,`+required+`,"customer_id":"1234567890",
		"payload_sha256":"`+strings.Repeat("AB", 32)+`","cost":{ "eur": 1.10, "eur": "<ä\ud800>" }}`+"\r\n"))
	if err != nil {
		t.Fatal(err)
	}
	got, err := m.MarshalJSON()
	want := `{
  "source": "google_ads",
  "customer_id": "1234567890",
  "query_name": "campaign_daily",
  "logical_date": "2024-06-01",
  "run_id": "2024-06-02T04:05:06.789Z",
  "schema_version": "v1",
  "record_count": 1,
  "api_version": "v16",
  "query_hash": "9f2c",
  "job": 9007199254740993,
  "cost": {"eur":1.10,"eur":"<ä\ud800>"},
  "payload_sha256": "` + strings.Repeat("ab", 32) + `"
}
`
	if err != nil || string(got) != want {
		t.Errorf("got %s, %v", got, err)
	}
}

var badEnds = map[string]string{
	``:                       "not a JSON object",
	`[]`:                     "not a JSON object",
	`{}`:                     "lacks record_count, schema_version, api_version, query_hash or query_signature",
	`{` + required + `} {}`:  "more follows",
	`{"record_count":"1"}`:   `record_count is "1"; it must be a whole number`,
	`{"record_count":-1}`:    "whole number from 0",
	`{"record_count":1.0}`:   "whole number from 0",
	`{"api_version":null}`:   "api_version is null",
	`{"schema_version":1}`:   "schema_version is 1; it must be a string",
	`{"query_hash":""}`:      "not empty",
	`{"customer_id":123}`:    "customer_id is 123",
	`{"customer_id":"999"}`:  `customer_id is "999" in the metadata but "1234567890"`,
	`{"payload_sha256":"a"}`: "64 hexadecimal digits",
	`{"cost":NaN}`:           "a bare NaN",

	`{` + required + `,"record_count":2}`:                           `"record_count" twice`,
	`{` + required + `,"extracted_at":"2024-06-02T4:05:06,5Z"}`:     "not a UTC timestamp",
	`{` + required + `,"sink":{}}`:                                  "reserved",
	`{` + required + `,"extracted_at":"2024-06-02T04:05:06"}`:       "not a UTC timestamp",
	`{` + required + `,"extracted_at":"2024-06-02T04:05:06+02:00"}`: "not a UTC timestamp",
}

func TestABadEndNamesTheField(t *testing.T) {
	for body, want := range badEnds {
		if _, err := ParseEnd(example, []byte(body)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", body, err, want)
		}
	}
}

func TestFieldsOutliveTheBufferThatTheyCameIn(t *testing.T) {
	deepest := `{"a":` + strings.Repeat("[", jsonl.MaxDepth-1) + strings.Repeat("]", jsonl.MaxDepth-1) + "}"
	body := []byte(deepest)
	fields, err := ParseFields(body)
	clear(body)
	if err != nil || len(fields) != 1 || `{"a":`+string(fields[0].Value)+"}" != deepest {
		t.Errorf("got %.40q, %v", fields, err)
	}
}

func TestMetadataHasALimit(t *testing.T) {
	body := `{` + required + `}`
	body += strings.Repeat(" ", MaxMetadataSize-len(body))
	if _, err := ParseEnd(example, []byte(body)); err != nil {
		t.Error(err)
	}
	if _, err := ParseEnd(example, []byte(body+" ")); !errors.Is(err, jsonl.ErrTooLarge) {
		t.Errorf("got %v", err)
	}
}

// An end that is accepted and then cannot be stored would be retried for ever.
func FuzzParseEnd(f *testing.F) {
	for body := range badEnds {
		f.Add([]byte(body))
	}
	f.Add([]byte(`{` + required + `,"\ud800":[1.10],"payload_bytes":0,"query_signature":"\u0000\udc00"}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		m, err := ParseEnd(example, body)
		if err != nil {
			return
		}
		m.ExtractedAt = "2024-06-02T04:05:07Z"
		file, err := m.MarshalJSON()
		if err != nil {
			t.Fatal(err)
		}
		stored, err := ParseMetadata(example, file)
		if err != nil {
			t.Fatal(err)
		}
		if again, err := stored.MarshalJSON(); err != nil || !bytes.Equal(again, file) {
			t.Fatalf("%s became %s, %v", file, again, err)
		}
	})
}

func FuzzParseFields(f *testing.F) {
	for body := range badEnds {
		f.Add([]byte(body))
	}
	f.Add([]byte("\uFEFF { \"a\\u0062\" :\n[1, {\"c\":\"}\"}] , \"\\ud800\":-0.5e1,\"\":\"x\\\"\" } "))
	f.Add([]byte(`{"a":[ -0, 1E+2, 1.10, "\u0041\/<\u2028` + "\u2028" + `", {"b":1, "b":"\udc00\ud800\ud83c\udf89"} ],"c":"\ud800\u0041"}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		fields, err := ParseFields(body)
		if err != nil {
			return
		}
		var want map[string]json.RawMessage
		if err := json.Unmarshal(bytes.TrimPrefix(body, []byte("\uFEFF")), &want); err != nil || len(fields) != len(want) {
			t.Fatalf("got %q, and encoding/json %q, %v", fields, want, err)
		}
		for _, field := range fields {
			var text string
			_ = json.Unmarshal(field.Value, &text)
			if !bytes.Equal(field.Value, want[field.Name]) || unquote(field.Value) != text {
				t.Fatalf("%q is %s, and to encoding/json %s", field.Name, field.Value, want[field.Name])
			}
			var compact bytes.Buffer
			_ = json.Compact(&compact, field.Value)
			file, err := Metadata{Sink: field.Value}.MarshalJSON()
			if err != nil || !bytes.HasSuffix(file, []byte(`"sink": `+compact.String()+"\n}\n")) {
				t.Fatalf("%s is stored as %s, %v", field.Value, file, err)
			}
		}
	})
}

var typicalEnd = []byte(`{"source":"google_ads","customer_id":"1234567890","query_name":"campaign_daily","logical_date":"2024-06-01",` +
	`"run_id":"2024-06-02T04:05:06.789Z","extracted_at":"2024-06-02T04:05:07.000Z",` + required +
	`,"job":{"id":17,"tags":["daily"]},"payload_sha256":"` + strings.Repeat("ab", 32) + `"}`)

func BenchmarkParseEnd(b *testing.B) {
	for b.Loop() {
		if _, err := ParseEnd(example, typicalEnd); err != nil {
			b.Fatal(err)
		}
	}
}

func BenchmarkMarshalMetadata(b *testing.B) {
	m, err := ParseEnd(example, typicalEnd)
	if err != nil {
		b.Fatal(err)
	}
	for b.Loop() {
		if _, err := m.MarshalJSON(); err != nil {
			b.Fatal(err)
		}
	}
}
