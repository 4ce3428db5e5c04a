package rowfile_test

import (
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/sinkworker/sinkworker/internal/intake/rowfile"
	"github.com/sinkworker/sinkworker/internal/jsonl"
)

// placed returns each row after its position, then any error, and the length of the longest run.
func placed(file io.Reader) (all []string, longest int) {
	for run, err := range rowfile.Rows(file) {
		if err != nil {
			return append(all, err.Error()), longest
		}
		longest = max(longest, run.Len())
		for n, row := range slices.Collect(run.All()) {
			all = append(all, fmt.Sprintf("%s %s", run.StartOf(int64(n)), row))
		}
	}
	return all, longest
}

func TestLinesThatAreReadTogetherGetTheRowsPositionsAndErrorsOfThoseReadSingly(t *testing.T) {
	t.Parallel()
	pieces := []string{clean, "{}\n", "{}\r\n", "{} {}\n", "{\"a\":\n{}}\n", "{\"a\":[{},\n{}]}\n", " {}\n", "{} \n", "\n", bom, "{}", "{\"a\":NaN}\n"}
	chance := rand.New(rand.NewPCG(1, 2))
	for range 3000 {
		text := "{}\n" // The first bytes come in a read of their own.
		for range 1 + chance.IntN(5) {
			text += pieces[chance.IntN(len(pieces))]
		}
		want, _ := placed(iotest.OneByteReader(strings.NewReader(text)))
		if got, _ := placed(strings.NewReader(text)); !slices.Equal(got, want) {
			t.Fatalf("%q gives %q, and singly %q", text, got, want)
		}
	}
}

func TestAFaultAfterManyBuffersOfLinesIsPlaced(t *testing.T) {
	t.Parallel()
	for _, end := range []string{"\n", "\r\n"} {
		got, longest := placed(strings.NewReader(strings.Repeat(first+end, 20000) + `{"a":NaN}` + end + first + end))
		if len(got) != 20001 || got[19999] != "line 20000, column 1 "+first || !strings.HasPrefix(got[20000], "line 20001, column 6: ") {
			t.Errorf("with %q there are %d, which end in %q", end, len(got), got[len(got)-2:])
		}
		if longest < 100 {
			t.Errorf("with %q at most %d lines were read together", end, longest)
		}
	}
}

func TestAReplyIsFoundAmongRowsThatBeginAsItDoesOrOtherwise(t *testing.T) {
	t.Parallel()
	rows, err := jsonl.ParseRows([]byte(`{"a":1}` + "\n" + `{"a":2}` + "\n" + `{"error":"none"}` + "\n" + `{"error":{"code":500,"message":"m"}}`))
	if err != nil {
		t.Fatal(err)
	}
	run := rowfile.Run{Rows: rows, Start: rowfile.Position{Line: 1, Column: 1}}
	if err := run.CheckAreRows(); err == nil || !strings.HasPrefix(err.Error(), "line 4, column 1: ") {
		t.Errorf("got %v", err)
	}
}
