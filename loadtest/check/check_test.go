package check_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"slices"
	"testing"
	"testing/fstest"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sinkworker/sinkworker/loadtest/check"
	"github.com/sinkworker/sinkworker/loadtest/gaql"
	"github.com/sinkworker/sinkworker/loadtest/wire"
)

type memoryStore fstest.MapFS

func (s memoryStore) Open(_ context.Context, name string) (io.ReadCloser, time.Time, error) {
	file, ok := s[name]
	if !ok {
		return nil, time.Time{}, fs.ErrNotExist
	}
	return io.NopCloser(bytes.NewReader(file.Data)), file.ModTime, nil
}

func (s memoryStore) List(context.Context) ([]string, error) {
	return slices.Collect(maps.Keys(s)), nil
}

var (
	id           = wire.NthID(0)
	report       = gaql.Report{Seed: 1, Rows: 6}
	payloadName  = id.Path() + "/payload.jsonl"
	metadataName = id.Path() + "/metadata.json"
)

// outcome is what a run left behind. A new one is flawless: one partition,
// finalized at its second attempt, and a late message of the first, rejected.
type outcome struct {
	store   memoryStore
	events  []wire.Event // the finalized event, then the rejected one
	letters []wire.DeadLetter
}

func newOutcome(t *testing.T) *outcome {
	payload := report.Payload()
	totals := wire.Totals{RecordCount: 6, PayloadBytes: int64(len(payload)), PayloadSHA256: fmt.Sprintf("%x", sha256.Sum256(payload))}
	metadata := wire.Metadata{
		ID: id, Totals: totals, ExtractedAt: "2024-06-02T04:05:07Z",
		SchemaVersion: wire.SchemaVersion, APIVersion: wire.APIVersion, QueryHash: wire.QueryHash,
	}
	text, err := json.Marshal(metadata)
	if err != nil {
		t.Fatal(err)
	}
	o := &outcome{store: memoryStore{payloadName: {Data: payload}, metadataName: {Data: text}, "_sinkworker/id": {}}}
	o.events = []wire.Event{{
		Subject: wire.Finalized + "." + id.Tokens(), ID: "one", Type: wire.Finalized,
		Data: wire.EventData{ID: id, Attempt: 2, Totals: totals, Path: id.Path(), Metadata: metadata},
	}}
	o.reject(7, "late", wire.StaleAttempt)
	return o
}

func (o *outcome) reject(sequence uint64, tag string, reason wire.Reason) {
	o.letters = append(o.letters, wire.DeadLetter{
		Sequence: sequence, Subject: "raw." + id.Tokens() + ".rows", Reason: reason,
		Header: nats.Header{check.TagHeader: {tag}, "Raw-Attempt": {"1"}},
	})
	o.events = append(o.events, wire.Event{
		Type: wire.Rejected, Data: wire.EventData{ID: id, Attempt: 1, Reason: reason, Sequence: sequence},
	})
}

func announceAbort(attempt int64) func(*outcome) {
	return func(o *outcome) {
		data := wire.EventData{ID: id, Attempt: attempt, Reason: wire.Aborted, Message: "abort", Sequence: 5}
		o.events = append(o.events, wire.Event{Type: wire.Rejected, Data: data})
	}
}

// rows makes the payload hold these rows of the report. Those past its end were
// never sent.
func rows(indexes ...int) func(*outcome) {
	return func(o *outcome) {
		var payload []byte
		for _, i := range indexes {
			payload = report.Append(payload, i, i+1)
		}
		o.store[payloadName].Data = payload
	}
}

func addFile(name string) func(*outcome) {
	return func(o *outcome) { o.store[name] = &fstest.MapFile{} }
}

func editMetadata(from, to string) func(*outcome) {
	return func(o *outcome) {
		file := o.store[metadataName]
		file.Data = bytes.Replace(file.Data, []byte(from), []byte(to), 1)
	}
}

func TestVerdict(t *testing.T) {
	type counts = check.Counts
	tests := map[string]struct {
		before, after func(*outcome) // damage done before and after the events are heard
		want          counts
	}{
		"no damage":     {},
		"a lost row":    {before: rows(0, 1, 3, 4, 5), want: counts{check.RowsLost: 1}},
		"a doubled row": {before: rows(0, 1, 2, 2, 3, 4, 5), want: counts{check.RowsDuplicated: 1}},
		"a swapped row": {before: rows(0, 2, 1, 3, 4, 5), want: counts{check.RowsReordered: 1}},
		"a moved batch": {before: rows(0, 1, 4, 5, 2, 3), want: counts{check.RowsReordered: 2}},
		"a foreign row": {before: rows(0, 1, 2, 3, 4, 5, 9), want: counts{check.RowsForeign: 1}},
		"a row doubled in another's place": {
			before: rows(0, 1, 1, 3, 4, 5),
			want:   counts{check.RowsLost: 1, check.RowsDuplicated: 1},
		},
		"no last newline": {
			before: func(o *outcome) { o.store[payloadName].Data = bytes.TrimSpace(report.Payload()) },
			want:   counts{check.RowsLost: 1, check.RowsForeign: 1},
		},
		"never finalized": {
			before: func(o *outcome) { delete(o.store, metadataName); o.events = o.events[1:] },
			want:   counts{check.NeverFinalized: 1, check.RowsLost: 6, check.EventsMissing: 1},
		},

		"a payload put right afterwards": {
			before: rows(0, 1), after: rows(0, 1, 2, 3, 4, 5),
			want: counts{check.ChangedAfterFinalization: 1},
		},
		"metadata edited afterwards": {after: editMetadata("{", "{ "), want: counts{check.ChangedAfterFinalization: 1}},
		"the same bytes written again": {
			after: func(o *outcome) { o.store[payloadName].ModTime = time.Now() },
			want:  counts{check.ChangedAfterFinalization: 1},
		},
		"a wrong count in the metadata": {
			before: func(o *outcome) {
				editMetadata(`"record_count":6`, `"record_count":5`)(o)
				o.events[0].Data.Metadata.RecordCount = 5
			},
			want: counts{check.MetadataWrong: 1},
		},

		"staging left":                {before: addFile("_staging/segment"), want: counts{check.StrayFiles: 1}},
		"a third file":                {before: addFile(payloadName + ".tmp"), want: counts{check.StrayFiles: 1}},
		"a partition nobody ended":    {before: addFile(wire.NthID(1).Path() + "/payload.jsonl"), want: counts{check.StrayFiles: 1}},
		"scratch that a glob matches": {before: addFile("_sinkworker/payload.jsonl.1"), want: counts{check.StrayFiles: 1}},

		"no event":       {before: func(o *outcome) { o.events = o.events[1:] }, want: counts{check.EventsMissing: 1}},
		"an event twice": {before: func(o *outcome) { o.events = append(o.events, o.events[0]) }},
		"an event under a second ID": {
			before: func(o *outcome) { o.events = append(o.events, o.events[0]); o.events[0].ID = "two" },
			want:   counts{check.EventsWrong: 1},
		},
		"an event of the wrong attempt": {
			before: func(o *outcome) { o.events[0].Data.Attempt = 1 },
			want:   counts{check.EventsWrong: 1},
		},
		"an event of a partition nobody ended": {
			before: func(o *outcome) { o.events = append(o.events, o.events[0]); o.events[0].Data.ID = wire.NthID(1) },
			want:   counts{check.EventsWrong: 1},
		},
		"an event ahead of the files": {
			before: func(o *outcome) { delete(o.store, payloadName) },
			after:  func(o *outcome) { o.store[payloadName] = &fstest.MapFile{Data: report.Payload()} },
			want:   counts{check.EventsWrong: 1},
		},

		"an abort announced":        {before: announceAbort(1)},
		"an abort that nobody sent": {before: announceAbort(2), want: counts{check.EventsWrong: 1}},

		"a good message rejected": {
			before: func(o *outcome) { o.reject(8, "good", wire.StaleAttempt) },
			want:   counts{check.GoodMessagesRejected: 1},
		},
		"a late message rejected for another reason": {
			before: func(o *outcome) { o.reject(8, "late", wire.MissingRows) },
			want:   counts{check.GoodMessagesRejected: 1},
		},
		"two rejections that share an event": {
			before: func(o *outcome) { o.reject(8, "late", wire.StaleAttempt); o.events = o.events[:2] },
		},
		"a rejection without an event": {
			before: func(o *outcome) { o.events = o.events[:1] },
			want:   counts{check.EventsMissing: 1},
		},
		"a rejection without a dead letter": {
			before: func(o *outcome) { o.reject(8, "late", wire.StaleAttempt); o.letters = o.letters[:1] },
			want:   counts{check.DeadLettersMissing: 1},
		},
		"a late message dropped in silence": {
			before: func(o *outcome) { o.events, o.letters = o.events[:1], nil },
			want:   counts{check.DeadLettersMissing: 1},
		},
	}
	sent := check.Sent{
		Partitions: []check.Partition{{Attempt: wire.Attempt{ID: id, Number: 2}, Report: report}},
		Excuses:    map[string]check.Excuse{"late": {Reasons: []wire.Reason{wire.StaleAttempt}, Required: true}},
		Aborted:    []wire.Attempt{{ID: id, Number: 1}},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			o := newOutcome(t)
			if test.before != nil {
				test.before(o)
			}
			checker := check.New(o.store)
			for _, event := range o.events {
				if err := checker.Event(t.Context(), event); err != nil {
					t.Fatal(err)
				}
			}
			for _, letter := range o.letters {
				checker.DeadLetter(letter)
			}
			if test.after != nil {
				test.after(o)
			}
			got, err := checker.Verdict(t.Context(), sent)
			if err != nil {
				t.Fatal(err)
			}
			if got.Counts != test.want {
				t.Errorf("counts %v, want %v; found %q", got.Counts, test.want, got.Findings)
			}
		})
	}
}
