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
	"github.com/sinkworker/sinkworker/internal/rowfile"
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
	"namesakes inside":    `{"page":{"results":[{}],"error":{}}}{"note":"\"results\":[{}]","results":[` + first + "," + second + `]}`,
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
	for _, file := range []string{"[]", "[" + emptyBatch + "]", `{"summaryRow":{"metrics":{"clicks":"0"}},"query":"[{"}`} {
		if rows, err := readResults(strings.NewReader(file)); err != nil || rows != nil {
			t.Errorf("%q gives %q, %v", file, rows, err)
		}
	}
}

var brokenReplies = []struct{ file, want string }{
	{`[{"error":{"code":429,"message":"Too many requests."}}]`, `line 1, column 11: the reply is an error, so fetch it again: "Too many requests."`},
	{"[{\"results\":[{}]},\n{\"error\":{\"code\":500}}]", `line 2, column 10: the reply is an error, so fetch it again: "{\"code\":500}"`},
	{"\n", "line 2, column 1: the file is empty"},
	{`{"results":[{}],"error":"quota"}`, "the reply is an error"},
	{`[{"Results":[{}]}]`, `line 1, column 13: no batch has the field "results", but "Results" holds an array of objects`},
	{`{"data":{"results":[ {} ]}}`, `but "data" holds an array of objects`},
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
		if err != nil || string(got.JSON) != row {
			t.Fatalf("after %d bytes comes %.40q, %v", read, got.JSON, err)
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

func TestWhatLooksLikeABatch(t *testing.T) {
	for row, want := range map[string]bool{
		`{"results":[{}]}`: true, emptyBatch: true, `{"error":{"code":400}}`: true,
		first: false, second: false, `{"results":12}`: false, `{"ad":"7","error":{"code":400}}`: false,
	} {
		if got := rowfile.IsBatch([]byte(row)); got != want {
			t.Errorf("%s: got %t", row, got)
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
