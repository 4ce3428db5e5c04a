package events

import (
	"strconv"
	"strings"
	"testing"

	"github.com/sinkworker/sinkworker/internal/codec"
)

type headers = map[string][]string

func TestHeadersMatchInAnyCaseAndOnlyWhereTheyMatter(t *testing.T) {
	all := headers{"raw-attempt": {"9007199254740991"}, "RAW-OFFSET": {"7", " 7"}, "content-encoding": {"GZIP"}}
	for kind, want := range map[Kind]Header{
		Rows:  {Attempt: MaxNumber, HasAttempt: true, Offset: 7, Numbered: true, Encoding: codec.Gzip},
		End:   {Attempt: MaxNumber, HasAttempt: true, Encoding: codec.Gzip},
		Abort: {Attempt: MaxNumber, HasAttempt: true},
	} {
		if got, why := ParseHeader(kind, all); got != want || why != nil {
			t.Errorf("%s: got %+v, %v", kind, got, why)
		}
	}
}

func TestABadHeaderIsNamed(t *testing.T) {
	for want, h := range map[string]headers{
		`Raw-Attempt is "-1"`:               {AttemptHeader: {"-1"}},
		`Raw-Attempt is "9007199254740992"`: {AttemptHeader: {"9007199254740992"}},
		`Raw-Attempt is ""`:                 {AttemptHeader: {""}},
		`Raw-Offset is "1.0"`:               {AttemptHeader: {"1"}, OffsetHeader: {"1.0"}},
		"Raw-Offset needs Raw-Attempt":      {OffsetHeader: {"0"}},
		"Raw-Attempt comes more than once":  {AttemptHeader: {"1"}, "raw-attempt": {"2"}},
		`Content-Encoding is "br"`:          {EncodingHeader: {"br"}},
	} {
		if _, why := ParseHeader(Rows, h); why == nil || why.Reason != InvalidHeader || !strings.Contains(why.Detail, want) {
			t.Errorf("got %v, want %q", why, want)
		}
	}
}

func FuzzParseHeader(f *testing.F) {
	f.Add("1", "0", "zstd")
	f.Add("+1", "1e3", "identity")
	f.Fuzz(func(t *testing.T, attempt, offset, encoding string) {
		h, why := ParseHeader(Rows, headers{AttemptHeader: {attempt}, OffsetHeader: {offset}, EncodingHeader: {encoding}})
		if !h.Numbered || !h.HasAttempt {
			t.Fatalf("got %+v", h)
		}
		if why != nil {
			return
		}
		for text, n := range map[string]int64{attempt: h.Attempt, offset: h.Offset} {
			if n < 0 || n > MaxNumber || strings.TrimLeft(strings.TrimSpace(text), "0") != strings.TrimLeft(strconv.FormatInt(n, 10), "0") {
				t.Fatalf("%q was read as %d", text, n)
			}
		}
	})
}
