package events

import (
	"encoding/json"
	"errors"
	"reflect"
	"strings"
	"testing"
	"time"
)

func TestAnEventSurvivesTheWire(t *testing.T) {
	now := time.Date(2024, 6, 2, 4, 5, 7, 0, time.UTC)
	for _, sent := range []Event{
		NewFinalized(Finalized{ID: example, Path: example.Path(), Metadata: json.RawMessage(`{"cost":1.10,"q":"a<b"}`)}, now),
		NewRejected(Rejected{ID: example, Rejection: *Reject(MissingRows, "why"), NextOffset: 3, Message: End, Sequence: 9}, now),
	} {
		body, err := sent.Encode(1 << 20)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := ParseEvent(body); err != nil || !reflect.DeepEqual(got, sent) {
			t.Errorf("%s was read as %+v, %v", body, got, err)
		}
	}
}

func TestAFinalizedEventKeepsItsIDAcrossReleases(t *testing.T) {
	data := Finalized{ID: example, Path: example.Path(), PayloadSHA256: "f1a600980311d6c7dadcfbc36135d119f48f0d823a57ff5cfdc7977205780e7e"}
	if id := NewFinalized(data, time.Now()).ID; id != "6dd3285f10626a79b03af455cb6660c9" {
		t.Error(id)
	}
}

func TestMetadataThatTheBrokerWouldRefuseIsLeftOut(t *testing.T) {
	large := json.RawMessage(`{"query_signature":"` + strings.Repeat("x", 5000) + `"}`)
	body, err := NewFinalized(Finalized{ID: example, Metadata: large}, time.Now()).Encode(4096)
	got, _ := ParseEvent(body)
	if err != nil || len(body) > 4096 || !got.Finalized.MetadataOmitted || string(got.Finalized.Metadata) != "{}" {
		t.Errorf("got %s, %v", body, err)
	}
}

func TestADeadLetterIsWholeAtAnyChunkSize(t *testing.T) {
	letter := DeadLetter{
		LetterSummary: LetterSummary{Sequence: 7, Subject: "raw.\xff.rows", Rejection: *Reject(InvalidRow, "why")},
		Header:        headers{"Nats-Expected-Stream": {"RAW"}, "raw-attempt": {"1", "a: \xfe"}},
		Body:          []byte("\r\n\r\n\x00{\n"),
	}
	for size := 1; size < 100; size++ {
		var chunks []Chunk
		for _, chunk := range letter.Chunks(size) {
			body, _ := chunk.Encode()
			parsed, err := ParseChunk(body)
			if err != nil {
				t.Fatal(err)
			}
			chunks = append(chunks, parsed)
		}
		got, err := JoinChunks(chunks)
		if got.Size = 0; err != nil || !reflect.DeepEqual(got, letter) {
			t.Fatalf("in chunks of %d: got %+v, %v", size, got, err)
		}
		if _, err := JoinChunks(chunks[:len(chunks)-1]); err == nil {
			t.Fatalf("in chunks of %d: the last one was not missed", size)
		}
	}
	if got := letter.ReplayHeader(); len(got) != 1 || got["raw-attempt"] == nil {
		t.Errorf("a replay has the headers %q", got)
	}
}

func TestControlCharactersOfARejectedSubjectStayOutOfTheCloudEventsSubject(t *testing.T) {
	const query = "q\x00\x1b\x7f\u0085\uffff"
	id, _, why := ParseSubject("raw.s.1." + query + ".2024-06-01.2024-06-02T04:05:06.789Z.rows")
	body, err := NewRejected(Rejected{ID: id, Rejection: *why}, time.Now()).Encode(1 << 20)
	var got cloudEvent[Rejected]
	if err := errors.Join(err, json.Unmarshal(body, &got)); err != nil {
		t.Fatal(err)
	}
	if !strings.Contains(got.Subject, "/query_name=q"+strings.Repeat("\ufffd", 5)+"/") || got.Data.QueryName != query {
		t.Errorf("got %s", body)
	}
}
