package rowfile_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/sinkworker/sinkworker/internal/codec"
	"github.com/sinkworker/sinkworker/internal/intake/rowfile"
)

func readResults(file io.Reader) ([]string, error) { return collect(rowfile.RowsAt(file, "results")) }

const (
	emptyBatch = `{"fieldMask":"campaign.name","requestId":"r1","queryResourceConsumption":1250}`
	reply      = `[{"results":[` + first + `],"fieldMask":"a"},` + emptyBatch + `,{"requestId":"r1","results":[` + second + `]}]`
)

// replies are files whose batches hold the rows of clean.
var replies = map[string]string{
	"an array of batches": reply,
	"one batch":           `{"results":[` + first + "," + second + `]}`,
	"a batch a line":      `{"results":[` + first + "]}\n{}\n" + `{"results":[]}{"results":null,"error":null}` + "\n" + `{"results":[` + second + "]}\n",
	"pretty":              crlf("[{\n  \"results\" : [\n" + pretty + " ,\n  " + second + "\n  ] ,\n  \"done\" : true\n}\n]\n"),
	"an escaped name":     `{"r\u0065sults":[` + first + "," + second + `]}`,
	"namesakes inside":    `{"page":{"results":[{}],"error":{"code":1}},"note":"\"results\":[{}]","results":[` + first + "," + second + `]}`,
	"all pages":           `{"results":[` + first + `],"nextPageToken":"p2","totalResultsCount":"2"}{"results":[` + second + `],"nextPageToken":"","totalResultsCount":"2"}`,
	"an empty last page":  `[{"results":[` + first + "," + second + `],"paging":{"next":"/2"}},{"results":[],"paging":{"previous":"/1"}}]`,
	"a cursor to resume":  `{"has_more":false,"next_cursor":"c9","results":[` + first + "," + second + `]}`,
	"the end of a stream": `{"results":[` + first + "," + second + `],"next_page":"/3","end_of_stream":true,"status":"ok","meta":{"code":200}}`,
	"no errors":           `{"ok":true,"errors":[ ],"error":false,"results":[` + first + "," + second + `],"next":null}`,
	"UTF-16 in gzip":      compressed(codec.Gzip, inUTF16(binary.LittleEndian, bom+reply)),
}

func TestEveryFormOfReplyGivesTheSameRows(t *testing.T) {
	for name, file := range replies {
		for _, r := range []io.Reader{strings.NewReader(file), iotest.OneByteReader(strings.NewReader(file))} {
			if rows, err := readResults(r); err != nil || !slices.Equal(rows, []string{first, second}) {
				t.Errorf("%s gives %q, %v", name, rows, err)
			}
		}
	}
}

func TestRepliesWithoutRows(t *testing.T) {
	for _, file := range []string{"[]", "[" + emptyBatch + "]", `{"summaryRow":{"metrics":{"clicks":"0"}}}`, `{"field_mask":"a","query":"[{","metric_attributes":[{}]}`,
		`{"results":[],"message":"Nothing matches."}`, `{"totalResultsCount":"0"}`} {
		if rows, err := readResults(strings.NewReader(file)); err != nil || rows != nil {
			t.Errorf("%q gives %q, %v", file, rows, err)
		}
	}
}

var brokenReplies = []struct{ file, want string }{
	{`[{"error":{"code":429,"message":"Too many requests."}}]`, `line 1, column 11: the reply is an error, so fetch it again: "Too many requests."`},
	{"[{\"results\":[{}]},\n{\"error\":{\"code\":500}}]", `line 2, column 10: the reply is an error, so fetch it again: "{\"code\":500}"`},
	{"\n", "line 2, column 1: there is no input at all"},
	{`{"results":[{}],"error":"quota"}`, "the reply is an error"},
	{`[{"Results":[{}]}]`, `line 1, column 13: the batch has no rows in the field "results", but "Results" holds an array of objects`},
	{`{"data":{"results":[ {} ]}}`, `but "data" holds an array of objects`},
	{`{"fieldMask":"a","rows":[{}]}`, `but "rows" holds an array of objects`},
	{`{"message":"Bad gateway","requestId":"r1"}`, `line 1, column 12: the batch has no array in the field "results", and its field "message" says "Bad gateway"`},
	{`{"results":[{}]}{"results":null,"detail":"Log in again"}`, `"detail" says "Log in again"`},
	{`{"results":null,"errors":[{"message":"Slow down"},{}]}`, `the reply is an error, so fetch it again: "Slow down"`},
	{`{"results":[],"error_message":"The key has expired"}`, `the reply is an error, so fetch it again: "The key has expired"`},
	{`{"results":[],"success":false}`, `its field "success" is false`},
	{`{"results":[{}],"nextPageToken":"p2"}`, `line 1, column 33: the last page has "nextPageToken", so more rows follow`},
	{`[{"results":[{}],"next_page_token":"p2"},{"next_page_token":"p3"}]`, `the last page has "next_page_token"`},
	{`{"paging":{"next":{"after":"7"}},"results":[{}]}`, `the last page has "next"`},
	{`{"results":[{}],"next_page_url":"/2"}`, `the last page has "next_page_url"`},
	{`{"results":[{}],"has_more":true}`, `the last page has "has_more"`},
	{`{"results":[{},{}],"totalResultsCount":"10002"}`, "the reply counts 10002 rows, but its pages hold 2"},
	{`{}`, `no batch has an array in the field "results"`},
	{`{"results":null,"meta":{}}`, `no batch has an array`},
	{`{"meta":{"code":500,"error_message":"Try later"}}`, `its field "code" is 500`},
	{`{"status":"error","results":[]}`, `its field "status" is "error"`},
	{`{"code":40100,"results":[]}`, `its field "code" is 40100`},
	{`{"results":[{}],"end_of_stream":false}`, `more rows follow`},
	{`{"results":[{}],"nextPageToken":"p2"}{}`, `more rows follow`},
	{`{"results":[{}],"nextPageToken":"p2"}{"requestId":"r2"}`, `more rows follow`},
	{`{"results":[{}],"nextPageToken":"p2","totalResultsCount":"3"}{"results":[{}]}`, "the reply counts 3 rows, but its pages hold 2"},
	{`{"results":[{}],"totalResultsCount":"1"}{"results":[{}]}`, "the reply counts 1 rows, but its pages hold 2"},
	{`{"results":[],"results":[]}`, `line 1, column 15: the batch has the field "results" twice`},
	{`{"results":{"a":1}}`, `line 1, column 12: found "{\"a\":1}}" where an array of rows should be`},
	{`{"results":[{},7]}`, `line 1, column 16: found "7]}" where a row, which is a JSON object, should be`},
	{`{"results":[{},]}`, `found "]}" where a row`},
	{`{"results":[{}{}]}`, "where a comma or ] should be"},
	{`{"results":[{}],}`, "where a field name in double quotes should be"},
	{`{"results" [{}]}`, "where a colon should be"},
	{`{"results":nullable}`, "where a comma or } should be"},
	{`{"results":[{"a":NaN}]}`, "line 1, column 18: a bare NaN"},
	{`{"results":[],"took":NaN}`, "line 1, column 22: a bare NaN"},
}

func TestABrokenReplyGetsItsLineAndCause(t *testing.T) {
	for _, test := range brokenReplies {
		_, err := readResults(strings.NewReader(test.file))
		if !errors.As(err, new(*rowfile.Error)) || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%s fails with %v; want %s", test.file, err, test.want)
		}
	}
}

func TestNoCutOfAReplyPassesForItsEnd(t *testing.T) {
	for n := 1; n < len(reply); n++ {
		if rows, err := readResults(strings.NewReader(reply[:n])); err == nil {
			t.Errorf("%s gives %q", reply[:n], rows)
		}
	}
}

func TestAnEndlessBatchStreams(t *testing.T) {
	row := `{"text":"` + strings.Repeat("x", 1000) + `"}`
	var read int
	for got, err := range rowfile.RowsAt(io.MultiReader(strings.NewReader(`[{"results":[`), &endless{text: row + ","}), "results") {
		if err != nil || string(got.Bytes()) != row {
			t.Fatalf("after %d bytes comes %.40q, %v", read, got.Bytes(), err)
		}
		read += len(row)
		if read > 2*codec.MaxInflated {
			return
		}
	}
	t.Fatalf("the rows end after %d bytes", read)
}

func TestAnEndlessOtherFieldIsRefused(t *testing.T) {
	_, err := readResults(io.MultiReader(strings.NewReader(`{"rows":[`), &endless{text: strings.Repeat(`{"a":true},`, 1000)}))
	if want := `line 1, column 9: the field "rows" is past a limit of 16 MiB`; err == nil || !strings.HasPrefix(err.Error(), want) {
		t.Errorf("got %v; want %s", err, want)
	}
}

func TestAWholeReplyIsNotTakenForARow(t *testing.T) {
	for object, want := range map[string]string{
		`{"error":{"code":401,"message":"Log in again.","status":"UNAUTHENTICATED"}}`: `fetch it again: "Log in again."`,
		`{ "error": {"code":503,"status":"UNAVAILABLE"} }`:                            "UNAVAILABLE",
		`{"data":null,"errors":[{"message":"Slow down"}]}`:                            `fetch it again: "Slow down"`,
		`{"error":"invalid_grant","error_description":"Log in again."}`:               `fetch it again: "Log in again."`,
		`{"results":[{}]}`:                       "--rows-at results",
		`{"results":[{}],"nextPageToken":"p2"}`:  "--rows-at results",
		`{"results":[{}],"fieldMask":"a","b":1}`: "--rows-at results",
		emptyBatch:                               "--rows-at results",
	} {
		if err := rowfile.CheckIsRow([]byte(object)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v; want %s", object, err, want)
		}
	}
}

func TestARowMayHaveAFieldThatRepliesHave(t *testing.T) {
	for _, row := range []string{
		first, second, `{}`, `{"error":"timeout"}`, `{"error":null}`, `{"error":{"margin":0.1}}`, `{"error":{"code":400,"message":"Bad URL"},"ad":"7"}`,
		`{"errors":[{"message":"Too long"}],"ad":"7"}`, `{"errors":3}`, `{"data":{"a":1}}`, `{"results":12}`, `{"results":[1,2]}`,
		`{"results":[{"lap":1}],"driver":"7"}`, `{"requestId":"r1"}`, `{"fieldMask":"name","changedBy":"7"}`,
	} {
		if err := rowfile.CheckIsRow([]byte(row)); err != nil {
			t.Errorf("%s gives %v", row, err)
		}
	}
}

// FuzzRowsAt holds the rows of a reply to those that encoding/json finds in its batches.
func FuzzRowsAt(f *testing.F) {
	for _, file := range replies {
		f.Add([]byte(file))
	}
	for _, test := range brokenReplies {
		f.Add([]byte(test.file))
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		rows, err := readResults(bytes.NewReader(file))
		if trickled, trickleErr := readResults(iotest.OneByteReader(bytes.NewReader(file))); (err == nil) != (trickleErr == nil) || err == nil && !slices.Equal(rows, trickled) {
			t.Fatalf("whole it gives %q, %v, and a byte at a time %q, %v", rows, err, trickled, trickleErr)
		}
		batches, batchErr := read(bytes.NewReader(file))
		if err != nil || batchErr != nil { // A batch may be too deep for a row, or have a byte order mark inside.
			return
		}
		var want []string
		for _, batch := range batches {
			var fields map[string]json.RawMessage
			var results []json.RawMessage
			_ = json.Unmarshal([]byte(batch), &fields)
			_ = json.Unmarshal(fields["results"], &results) // It may be absent.
			for _, row := range results {
				want = append(want, string(row))
			}
		}
		if !slices.EqualFunc(rows, want, func(a, b string) bool { return compact(a) == compact(b) }) {
			t.Fatalf("got %q; want %q", rows, want)
		}
	})
}

func compact(row string) string {
	var compacted bytes.Buffer
	if err := json.Compact(&compacted, []byte(row)); err != nil {
		panic(err)
	}
	return compacted.String()
}
