package events

import (
	"strings"
	"testing"

	"github.com/sinkworker/sinkworker/internal/partition"
)

const exampleTokens = "google_ads.1234567890.campaign_daily.2024-06-01.2024-06-02T04:05:06.789Z"

var example = partition.Parts{"google_ads", "1234567890", "campaign_daily", "2024-06-01", "2024-06-02T04:05:06.789Z"}.ID()

var badSubjects = []struct{ subject, detail, event string }{
	{"raw." + exampleTokens + ".row", `is "row"`, exampleTokens},
	{"raw." + exampleTokens, `is ""`, exampleTokens},
	{"raw.s.123-456-7890.q.2024-06-01.2024-06-02T04:05:06.789Z.rows", "send 1234567890", "s._.q.2024-06-01.2024-06-02T04:05:06.789Z"},
	{"raw.s.1.q.2024-02-30.2024-06-02T04:05:06Z.end", "not a real date", "s.1.q._._"},
	{"raw.*.>./x.d.rows", "source", "_._._._._"},
}

func TestABadSubjectIsNamedAndCannotShapeItsEventsSubject(t *testing.T) {
	for _, c := range badSubjects {
		id, _, why := ParseSubject(c.subject)
		if why == nil || why.Reason != InvalidSubject || !strings.Contains(why.Detail, c.detail) {
			t.Errorf("%s: got %v, want %q", c.subject, why, c.detail)
		}
		if got := TypeRejected.Subject(id); got != "partition.rejected."+c.event {
			t.Errorf("%s: the event goes to %s", c.subject, got)
		}
	}
}

func TestFilters(t *testing.T) {
	if got := TypeFinalized.Filter(partition.Selector{partition.QueryName: "q"}); got != "partition.finalized.*.*.q.*.>" {
		t.Error(got)
	}
	if got := AnyType.Filter(partition.Selector(example.Parts())); got != "partition.*."+exampleTokens {
		t.Error(got)
	}
}

func FuzzParseSubject(f *testing.F) {
	for _, kind := range []Kind{Rows, End, Abort} {
		subject := Subject(example, kind)
		if id, got, why := ParseSubject(subject); id != example || got != kind || why != nil {
			f.Errorf("%s gave %s, %s, %v", subject, id, got, why)
		}
		f.Add(subject)
	}
	for _, c := range badSubjects {
		f.Add(c.subject)
	}
	f.Fuzz(func(t *testing.T, subject string) {
		id, kind, why := ParseSubject(subject)
		if why == nil && (id.Validate() != nil || Subject(id, kind) != subject) {
			t.Fatalf("%q gave %q, %q", subject, id, kind)
		}
		if event := TypeRejected.Subject(id); strings.ContainsAny(event, "*> \t\r\n/") || strings.Contains(event, "..") {
			t.Fatalf("%q gave the event subject %q", subject, event)
		}
	})
}
