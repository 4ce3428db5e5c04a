package jsonl

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"testing"
	"unicode/utf8"
)

func nested(depth int) string {
	return `{"a":` + strings.Repeat("[", depth-1) + strings.Repeat("]", depth-1) + "}"
}

var goodBodies = []struct{ name, body, want string }{
	{"one row", `{"a":1}`, `{"a":1}`},
	{"spacing and digits stay", `{ "id": 9007199254740993,	"cost": 1.10, "e": -0E+0 }` + "\n", `{ "id": 9007199254740993,	"cost": 1.10, "e": -0E+0 }`},
	{"identical rows", "{}\n{}\n", "{}\n{}"},
	{"BOM, CRLF and blank lines", "\uFEFF\r\n{\"a\":1}\r\n\r\n  {\"a\":2}", "{\"a\":1}\n{\"a\":2}"},
	{"spaces between rows", `{"a":1} {"a":2}`, "{\"a\":1}\n{\"a\":2}"},
	{"only a row with a line break is compacted", "{\"a\": 1}\n{\n  \"a\": \"< \u2028 >\",\r\"b\": [1.0, 2]\n}\n{\"a\": 3}", "{\"a\": 1}\n{\"a\":\"< \u2028 >\",\"b\":[1.0,2]}\n{\"a\": 3}"},
	{"simple members", `{"a":"b","c":0,"d":0.25,"e":1234567890123,"f":12.5e3,"g":""}`, `{"a":"b","c":0,"d":0.25,"e":1234567890123,"f":12.5e3,"g":""}`},
	{"text is not judged", `{"":"NaN","":"\ud800\u0000\/ä語😀�","t":[true,false,null,{}]}`, `{"":"NaN","":"\ud800\u0000\/ä語😀�","t":[true,false,null,{}]}`},
	{"the deepest nesting", nested(MaxDepth), nested(MaxDepth)},
}

func TestRowsAreStoredByteForByte(t *testing.T) {
	for _, c := range goodBodies {
		rows, err := ParseRows([]byte(c.body))
		if err != nil || string(rows.Bytes()) != c.want || rows.Len() != strings.Count(c.want, "\n")+1 {
			t.Errorf("%s: got %d rows %q, %v", c.name, rows.Len(), rows.Bytes(), err)
		}
	}
}

var badBodies = map[string]string{
	"":                        "row 0, byte 0: there are no rows",
	"\t\r\n":                  "there are no rows",
	"{}\n{\"a\":NaN}":         "row 1, byte 8: a bare NaN is not JSON",
	`{"a":[-Infinity]}`:       "byte 6: a bare -Infinity",
	`[{"a":1}]`:               "row 0, byte 0: found an array",
	`{},{}`:                   "row 1, byte 2: found a comma",
	`{}{}`:                    "two objects touch",
	`42`:                      "found '4' where a JSON object should be",
	`{"a":1`:                  "the JSON stops where a comma or } should follow",
	`{"a":"b`:                 "a closing quote",
	`{'a':1}`:                 "a field name in double quotes",
	`{"a":1,}`:                "byte 7",
	`{"a":01}`:                "byte 6",
	`{"a":"b".5,"padding":1}`: "byte 8",
	`{"a":00,"padding":1}`:    "byte 6",
	`{"a":1.,"padding":1}`:    "byte 7",
	`{"a":True}`:              "found 'T'",
	`{"a":"C:\dir"}`:          "invalid escape",
	"{\"a\":\"x\n{}":          "the line ends inside a string",
	"{\"a\":\"x\ty\"}":        "control character",
	"{\"a\":\"K\xf6ln\"}":     "byte 7: byte 0xf6 is not UTF-8",
	"\x1f\x8b\x08":            "Content-Encoding: gzip",
	"\xff\xfe{\x00}\x00":      "UTF-16",
	nested(MaxDepth + 1):      "past a limit of 1000 levels",
}

func TestABadRowIsLocatedAndNamed(t *testing.T) {
	for body, want := range badBodies {
		if _, err := ParseRows([]byte(body)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %v, want %q", body, err, want)
		}
	}
}

func TestJSONLinesAreNotCopied(t *testing.T) {
	for _, pairs := range []int{1, 100} {
		body := bytes.Repeat([]byte("{\"a\":1}\n{\"a\":\"ä\"}\n"), pairs)
		if allocs := testing.AllocsPerRun(10, func() { _, _ = ParseRows(body) }); allocs != 0 {
			t.Errorf("%d pairs of rows: %v allocations", pairs, allocs)
		}
	}
}

func TestSkip(t *testing.T) {
	rows, _ := ParseRows([]byte(`{"a":0} {"a":1} {"a":2}`))
	for n, want := range []string{"{\"a\":0}\n{\"a\":1}\n{\"a\":2}", "{\"a\":1}\n{\"a\":2}", `{"a":2}`, "", ""} {
		if got := rows.Skip(n); string(got.Bytes()) != want || got.Len() != max(3-n, 0) {
			t.Errorf("after %d: %d rows %q", n, got.Len(), got.Bytes())
		}
	}
}

// slowRows is ParseRows by the standard library.
func slowRows(body []byte) ([][]byte, bool) {
	body = bytes.TrimPrefix(body, byteOrderMark)
	dec := json.NewDecoder(bytes.NewReader(body))
	var rows [][]byte
	for {
		previousEnd := dec.InputOffset()
		var row json.RawMessage
		if err := dec.Decode(&row); errors.Is(err, io.EOF) {
			return rows, len(rows) > 0 && utf8.Valid(body)
		} else if err != nil || row[0] != '{' || len(rows) > 0 && body[previousEnd] == '{' {
			return nil, false
		}
		if bytes.ContainsAny(row, "\r\n") {
			var compact bytes.Buffer
			_ = json.Compact(&compact, row)
			row = compact.Bytes()
		}
		rows = append(rows, row)
	}
}

func FuzzParseRows(f *testing.F) {
	for _, c := range goodBodies {
		f.Add([]byte(c.body))
		f.Add([]byte(strings.Repeat(c.want+"\n", 8))) // enough rows for the automaton
	}
	for body := range badBodies {
		f.Add([]byte(body))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		original := bytes.Clone(body)
		got, err := ParseRows(body)
		if !bytes.Equal(body, original) {
			t.Fatal("the input was changed")
		}
		if errors.Is(err, ErrTooLarge) {
			return
		}
		want, valid := slowRows(body)
		if valid != (err == nil) {
			t.Fatalf("got error %v, and encoding/json says valid=%t", err, valid)
		}
		if valid && (got.Len() != len(want) || !bytes.Equal(got.Bytes(), bytes.Join(want, []byte("\n")))) {
			t.Fatalf("got %q, want %q", got.Bytes(), want)
		}
	})
}

func BenchmarkParseRows(b *testing.B) {
	for _, shape := range []struct{ name, row string }{
		{"flat", `{"customer_id":"1234567890","campaign_id":%d,"campaign_name":"Brand %d - Exact","campaign_status":"ENABLED",` +
			`"segments_date":"2024-06-01","segments_device":"MOBILE","metrics_impressions":%d,"metrics_cost_micros":%d,"metrics_ctr":0.0%d}`},
		{"deep", `{"adGroupAd":{"status":"ENABLED","ad":{"id":"%d","responsiveSearchAd":{"headlines":[{"text":"Brand %d"},{"text":"Shop now"}]}}},` +
			`"segments":{"date":"2024-06-01","device":"MOBILE"},"metrics":{"impressions":"%d","costMicros":"%d","ctr":0.0%d}}`},
	} {
		b.Run(shape.name, func(b *testing.B) {
			// Numbers vary in length, and are too many for the processor to learn their order.
			random := rand.New(rand.NewPCG(1, 2))
			number := func() uint64 { return random.Uint64() >> (24 + random.IntN(40)) }
			bodies := make([][]byte, 64)
			for i := range 500 * len(bodies) {
				bodies[i/500] = fmt.Appendf(bodies[i/500], shape.row+"\n", number(), number(), number(), number(), number())
			}
			b.SetBytes(int64(len(bytes.Join(bodies, nil))))
			for b.Loop() {
				for _, body := range bodies {
					if _, err := ParseRows(body); err != nil {
						b.Fatal(err)
					}
				}
			}
		})
	}
}
