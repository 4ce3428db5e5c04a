package rowfile_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"iter"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf16"

	"github.com/sinkworker/sinkworker/internal/codec"
	"github.com/sinkworker/sinkworker/internal/intake/rowfile"
	"github.com/sinkworker/sinkworker/internal/jsonl"
)

const (
	first  = `{"name":"Grüße <&> 新商品 🎉 � \"}]\\","id":9007199254740993}`
	second = `{"ctr":1.10,"labels":[{"a":null}],"ctr":"NaN"}`
	clean  = first + "\n" + second + "\n"
	pretty = "{\n  \"name\": \"Grüße <&> 新商品 🎉 � \\\"}]\\\\\",\n  \"id\": 9007199254740993\n}"
	bom    = "\uFEFF"
)

func read(file io.Reader) ([]string, error) { return collect(rowfile.Rows(file)) }

func collect(all iter.Seq2[rowfile.Run, error]) ([]string, error) {
	var rows []string
	for run, err := range all {
		if err != nil {
			return rows, err
		}
		for row := range run.All() {
			rows = append(rows, string(row))
		}
	}
	return rows, nil
}

func inUTF16(order binary.AppendByteOrder, text string) string {
	var file []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		file = order.AppendUint16(file, unit)
	}
	return string(file)
}

func compressed(c codec.Codec, text string) string {
	var file strings.Builder
	if err := c.Compress(&file, strings.NewReader(text)); err != nil {
		panic(err)
	}
	return file.String()
}

func crlf(text string) string { return strings.ReplaceAll(text, "\n", "\r\n") }

func cut(file string, n int) string { return file[:len(file)-n] }

// forms are files that hold the rows of clean.
var forms = map[string]string{
	"JSON Lines":            clean,
	"CRLF":                  crlf(clean),
	"CR":                    first + "\r" + second + "\r",
	"BOM":                   bom + clean,
	"blank lines":           "\n \t\n" + first + " \n\n  " + second + "\n\n",
	"no last newline":       cut(clean, 1),
	"joined files":          bom + first + bom + second,
	"pretty":                pretty + "\n" + second,
	"array":                 "[" + first + "," + second + "]",
	"pretty array":          crlf("[\n" + pretty + ",\n  " + second + "\n]\n"),
	"pages":                 "[" + first + "]\n[]\n[" + second + "]\n",
	"UTF-16LE":              inUTF16(binary.LittleEndian, bom+crlf(clean)),
	"UTF-16BE":              inUTF16(binary.BigEndian, bom+clean),
	"UTF-16LE without BOM":  inUTF16(binary.LittleEndian, clean),
	"UTF-16BE without BOM":  inUTF16(binary.BigEndian, clean),
	"gzip":                  compressed(codec.Gzip, clean),
	"zstd":                  compressed(codec.Zstd, clean),
	"gzip in two members":   compressed(codec.Gzip, clean[:9]) + compressed(codec.Gzip, clean[9:]),
	"zstd as pzstd does it": "\x50\x2a\x4d\x18\x04\x00\x00\x00size" + compressed(codec.Zstd, clean),
	"UTF-16 in gzip":        compressed(codec.Gzip, inUTF16(binary.LittleEndian, bom+clean)),
}

func TestEveryFormGivesTheSameRows(t *testing.T) {
	for name, file := range forms {
		for _, r := range []io.Reader{strings.NewReader(file), iotest.OneByteReader(strings.NewReader(file))} {
			if rows, err := read(r); err != nil || !slices.Equal(rows, []string{first, second}) {
				t.Errorf("%s gives %q, %v", name, rows, err)
			}
		}
	}
}

func TestOnlyARowWithALineBreakIsCompacted(t *testing.T) {
	rows, err := read(strings.NewReader("[{\"a\": 1},\n{\"a\":\n 2}]"))
	if want := []string{`{"a": 1}`, `{"a":2}`}; err != nil || !slices.Equal(rows, want) {
		t.Errorf("got %q, %v; want %q", rows, err, want)
	}
}

func TestAnEmptyArrayHasNoRows(t *testing.T) {
	for _, file := range []string{"[]", "[\n]\n", bom + "[][]", compressed(codec.Gzip, "[]")} {
		if rows, err := read(strings.NewReader(file)); err != nil || rows != nil {
			t.Errorf("%q gives %q, %v", file, rows, err)
		}
	}
}

func TestWhatAFailedDownloadLeavesDoesNotPassForNoRows(t *testing.T) {
	for _, file := range []string{"", " \r\n\n", bom, "\xff\xfe", "\xff\xfe\r\x00\n\x00", compressed(codec.Gzip, ""), compressed(codec.Zstd, ""), compressed(codec.Gzip, "\n")} {
		if rows, err := read(strings.NewReader(file)); !errors.Is(err, rowfile.ErrBlank) {
			t.Errorf("%q gives %q, %v", file, rows, err)
		}
	}
}

var broken = []struct{ file, want string }{
	{"{\"é\":1}\n\n{\"é\":NaN}\n", "line 3, column 6: a bare NaN"},
	{"[{\n\"a\":-Infinity}]", "line 2, column 5: a bare -Infinity is not JSON; send null or the string \"-Infinity\" (the row starts on line 1)"},
	{"{'a': True}", "line 1, column 2: found '\\'' where a field name in double quotes should be"},
	{"{}\n{\"a\":\"caf\xe9\"}", "line 2, column 10: byte 0xe9 is not UTF-8"},
	{"{\"a\":\"b}\n{}\n", "line 1, column 9: the line ends inside a string"},
	{"{\"a\":1\n{}\n", "line 2, column 1: found '{' where a comma or } should be; send valid JSON (the row starts on line 1)"},
	{"{}\n{\"a\":[1,", "line 2, column 1: the file stops inside this row"},
	{"[{},\n{}", "line 2, column 3: the file stops before the ]"},
	{"[{},\n]", "line 2, column 1: a comma comes before the ]"},
	{"[{}\n{}]", "line 2, column 1: found \"{}]\" where a comma or ] should follow"},
	{"[{},null]", "line 1, column 5: the array holds something other than a JSON object, at \"null]\""},
	{"[[1,2]]", "line 1, column 2: the array holds"},
	{"[{}]\n{}", "line 2, column 1: found \"{}\" after the array"},
	{"{},\n{}", "line 1, column 3: a comma follows a row"},
	{"{}\n[{}]", "line 2, column 1: found \"[{}]\" where a row should start"},
	{"{}\nTraceback \x1b[31m", `line 2, column 1: found "Traceback \x1b[31m" where a row should start`},
	{"// export\n{}", "line 1, column 1: found a comment"},
	{bom + "campaign,clicks\r\nBrand,4\r\n", `line 1, column 1: found "campaign,clicks", which looks like CSV`},
	{"PK\x03\x04\x14\x00", "line 1, column 1: the file is a ZIP archive or a spreadsheet"},
	{"\xff\xfe\x00\x00{\x00\x00\x00", "the file is in UTF-32"},
	{compressed(codec.Gzip, compressed(codec.Gzip, clean)), "the file is compressed twice"},
	{"\x1f\x8b", "line 1, column 1: the gzip data is cut short"},
	{cut(compressed(codec.Gzip, clean), 2), "line 3, column 1: the gzip data is cut short"},
	{cut(compressed(codec.Gzip, ""), 2), "the gzip data is cut short"},
	{cut(compressed(codec.Gzip, clean), 8) + "checksum", "line 3, column 1: the gzip data is damaged"},
	{cut(compressed(codec.Zstd, clean), 2), "the zstd data is cut short"},
	{cut(inUTF16(binary.LittleEndian, bom+clean), 1), "line 2, column 47: the UTF-16 text has half a character"},
	{inUTF16(binary.LittleEndian, "{}\n{\"") + "\x3c\xd8\"\x00", "line 2, column 3: the UTF-16 text has half a character"},
	{`{"a":` + strings.Repeat("[", jsonl.MaxDepth), "line 1, column 1005: nesting is past a limit"},
}

func TestABrokenFileGetsItsLineAndCause(t *testing.T) {
	for _, test := range broken {
		_, err := read(strings.NewReader(test.file))
		if !errors.As(err, new(*rowfile.Error)) || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%.60q fails with %v; want %s", test.file, err, test.want)
		}
	}
}

func TestNoCutOfACompressedFilePassesForItsEnd(t *testing.T) {
	for _, c := range []codec.Codec{codec.Gzip, codec.Zstd} {
		file := compressed(c, clean)
		for n := 1; n < len(file); n++ {
			if rows, err := read(strings.NewReader(file[:n])); err == nil {
				t.Errorf("the first %d bytes of %s give %q", n, c, rows)
			}
		}
	}
}

func TestNoFailedReadPassesForTheEnd(t *testing.T) {
	failure := errors.New("the disk is gone")
	for name, file := range forms {
		for _, n := range []int{0, 1, len(file) / 2, len(file)} {
			if _, err := read(io.MultiReader(strings.NewReader(file[:n]), iotest.ErrReader(failure))); !errors.Is(err, failure) {
				t.Errorf("%s, failing after %d bytes, gives %v", name, n, err)
			}
		}
	}
}

// endless repeats a text for ever.
type endless struct {
	text string
	at   int
}

func (e *endless) Read(p []byte) (int, error) {
	n := copy(p, e.text[e.at:])
	e.at = (e.at + n) % len(e.text)
	return n, nil
}

func TestAnEndlessArrayStreams(t *testing.T) {
	large := `{"text":"` + strings.Repeat("é", 2*rowfile.BufferSize) + `"}`
	var line int64
	for row, err := range rowfile.Rows(io.MultiReader(strings.NewReader("["), &endless{text: large + ",\n"})) {
		line++
		if err != nil || string(row.Bytes()) != large || row.Start.Line != line {
			t.Fatalf("row %d has %d bytes, starts at %s, and fails with %v", line, len(row.Bytes()), row.Start, err)
		}
		if line == 20 {
			break
		}
	}
}

func TestAnEndlessRowIsRefused(t *testing.T) {
	rest := strings.Repeat(`{"a":true},`, 1000)
	for start, want := range map[string]string{
		`{"results":[`: "line 1, column 1: the row is past a limit of 16 MiB",
		"{\"a\":1\n":   "line 2, column 1: found '{' where a comma or } should be",
	} {
		if _, err := read(io.MultiReader(strings.NewReader(start), &endless{text: rest})); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%q fails with %v; want %s", start, err, want)
		}
	}
}

// FuzzRows holds the reader to the worker's parser and to encoding/json.
func FuzzRows(f *testing.F) {
	for _, file := range forms {
		f.Add([]byte(file))
	}
	for _, test := range broken {
		f.Add([]byte(test.file))
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		rows, err := read(bytes.NewReader(file))
		if bad, ok := errors.AsType[*rowfile.Error](err); err != nil && (!ok || bad.Line < 1 || bad.Column < 1) {
			t.Fatalf("the error %v has no position", err)
		}
		for _, row := range rows {
			if stored, err := jsonl.ParseRows([]byte(row)); err != nil || stored.Len() != 1 || string(stored.Bytes()) != row || !json.Valid([]byte(row)) {
				t.Fatalf("row %q would be stored as %q, %v", row, stored.Bytes(), err)
			}
		}
		if trickled, trickleErr := read(iotest.OneByteReader(bytes.NewReader(file))); (err == nil) != (trickleErr == nil) || err == nil && !slices.Equal(rows, trickled) {
			t.Fatalf("whole it gives %q, %v, and a byte at a time %q, %v", rows, err, trickled, trickleErr)
		}
		if want, ok := expectedRows(file); ok && (err != nil && !errors.Is(err, rowfile.ErrBlank) || !slices.Equal(rows, want)) {
			t.Fatalf("got %q, %v; want %q", rows, err, want)
		}
	})
}

// expectedRows knows the rows of a valid message body, and of one array of them.
func expectedRows(file []byte) (rows []string, ok bool) {
	var elements []json.RawMessage
	if json.Unmarshal(file, &elements) != nil || elements == nil {
		elements = []json.RawMessage{file}
	}
	for _, element := range elements {
		stored, err := jsonl.ParseRows(element)
		if err != nil {
			return nil, false
		}
		for row := range bytes.SplitSeq(stored.Bytes(), []byte("\n")) {
			rows = append(rows, string(row))
		}
	}
	return rows, true
}

func BenchmarkSmallRows(b *testing.B) {
	const rows = 10_000
	file := strings.Repeat(`{"campaign_id":"1234567","campaign_name":"Brand","clicks":120,"cost_micros":4500000,"ctr":0.0321}`+"\n", rows)
	b.SetBytes(int64(len(file)))
	for b.Loop() {
		for _, err := range rowfile.Rows(strings.NewReader(file)) {
			if err != nil {
				b.Fatal(err)
			}
		}
	}
}
