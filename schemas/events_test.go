package schemas_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/s3test"
)

const row = `{"campaign_name":"Brand"}`

func TestFinalizedEvents(t *testing.T) {
	t.Parallel()
	store := s3test.Get(t, s3test.Fake)
	for name, env := range map[string][]string{
		"on disk":                 nil,
		"compressed, in a bucket": append(store.Env(store.Bucket(t)), "RAW_SINK_COMPRESSION=zstd"),
	} {
		t.Run(name, func(t *testing.T) {
			r, id := newExtractor(t, env...), example(0)
			attempt := fmt.Sprint(events.MaxNumber)
			r.send(t, events.Subject(id, events.Rows), row, events.AttemptHeader, attempt, events.OffsetHeader, "0")
			r.send(t, events.Subject(id, events.End), swap(":0", ":1"), events.AttemptHeader, attempt)
			event, body := r.verdict(t, id)
			if event.Finalized == nil {
				t.Fatalf("the worker says %s", body)
			}
			wantValidEvent(t, event, body)

			brief, err := event.Encode(len(body) - 1)
			if err != nil || !bytes.Contains(brief, []byte("metadata_omitted")) {
				t.Fatalf("an event that is too large became %s (%v)", brief, err)
			}
			wantValidEvent(t, event, brief)
		})
	}
}

func TestRejectedEventsOfEveryReason(t *testing.T) {
	t.Parallel()
	r := newExtractor(t, "SINK_GAP_TIMEOUT=100ms", "SINK_CHECKPOINT_INTERVAL=1s") // A deletion waits for a checkpoint.
	var id partition.ID
	send := func(kind events.Kind, body string, headers ...string) {
		r.send(t, events.Subject(id, kind), body, headers...)
	}
	provoke := map[events.Reason]func(){
		events.InvalidSubject: func() {
			id.CustomerID = "123-456-7890"
			send("unknown", row)
		},
		events.InvalidHeader:   func() { send(events.Rows, row, events.AttemptHeader, "first") },
		events.InvalidRow:      func() { send(events.Rows, `{"clicks":NaN}`) },
		events.InvalidMetadata: func() { send(events.End, "{}") },
		events.TooLarge:        func() { send(events.End, beyondTheSchema["too many bytes"]) },
		events.CountMismatch:   func() { send(events.End, beyondTheSchema["a wrong count"]) },
		events.DigestMismatch:  func() { send(events.End, beyondTheSchema["a wrong digest"]) },
		events.MissingRows:     func() { send(events.Rows, row, events.AttemptHeader, "1", events.OffsetHeader, "1") },
		events.StaleAttempt: func() {
			send(events.Rows, row, events.AttemptHeader, "2")
			send(events.End, plainEnd, events.AttemptHeader, "1")
		},
		events.SpoiledAttempt: func() {
			send(events.Rows, "not JSON")
			r.verdict(t, id)
			send(events.End, plainEnd)
		},
		events.Aborted: func() {
			send(events.Rows, row)
			send(events.Abort, "")
		},
		events.AlreadyFinalized: func() {
			send(events.End, plainEnd)
			r.verdict(t, id)
			send(events.Rows, row)
		},
		events.PartitionDeleted: func() {
			send(events.End, plainEnd)
			r.verdict(t, id)
			r.Sinkworker("delete", id.Path(), "--reason", "asked", "--yes")
			event, body := r.verdict(t, id)
			if event.Deleted == nil {
				t.Fatalf("delete published %s", body)
			}
			wantValidEvent(t, event, body)
			send(events.Rows, row)
		},
		events.Conflict: func() {
			folder := filepath.Join(r.Root(), id.Path())
			rig.Check(t, os.MkdirAll(folder, 0o700))
			rig.Check(t, os.WriteFile(filepath.Join(folder, "payload.jsonl"), []byte(row+"\n"), 0o600))
			send(events.End, plainEnd)
		},
	}

	var listed []events.Reason
	for _, reason := range compile(t, "partition-rejected.schema.json").Properties["data"].Properties["reason"].Enum.Values {
		listed = append(listed, events.Reason(fmt.Sprint(reason)))
	}
	if !slices.Equal(listed, events.Reasons) || len(provoke) != len(listed) {
		t.Fatalf("the schema lists %v and this test provokes %d; want %v", listed, len(provoke), events.Reasons)
	}
	for n, reason := range events.Reasons {
		id = example(n)
		provoke[reason]()
		event, body := r.verdict(t, id)
		if event.Rejected == nil || event.Rejected.Reason != reason {
			t.Errorf("the worker says %s, want %s", body, reason)
		}
		wantValidEvent(t, event, body)
	}
}

// wantValidEvent checks that the event's schema passes its body, describes each of
// its data's fields, and requires all that are always there.
func wantValidEvent(t *testing.T, event events.Event, body []byte) {
	t.Helper()
	schema := compile(t, strings.ReplaceAll(string(event.Type()), ".", "-")+".schema.json")
	rig.Check(t, validate(schema, body))
	for name, lacking := range withoutEach(t, body) {
		if validate(schema, lacking) == nil {
			t.Errorf("an event without %s is valid", name)
		}
	}

	dataSchema := schema.Properties["data"]
	for name, lacking := range withoutEach(t, fields(t, body)["data"]) {
		if dataSchema.Properties[name] == nil {
			t.Errorf("the schema does not describe data.%s", name)
		}
		if optional := slices.Contains([]string{"message", "metadata_sha256", "provenance_sha256", "dropped_rows", "latest_run_id"}, name); (validate(dataSchema, lacking) == nil) != optional {
			t.Errorf("an event without data.%s is valid: %t, want %t", name, !optional, optional)
		}
	}
}

func fields(t *testing.T, object []byte) map[string]json.RawMessage {
	t.Helper()
	var all map[string]json.RawMessage
	rig.Check(t, json.Unmarshal(object, &all))
	return all
}

// withoutEach returns, for each field of an object, the object without it.
func withoutEach(t *testing.T, object []byte) map[string][]byte {
	t.Helper()
	all, variants := fields(t, object), map[string][]byte{}
	for name := range all {
		rest := maps.Clone(all)
		delete(rest, name)
		variant, err := json.Marshal(rest)
		rig.Check(t, err)
		variants[name] = variant
	}
	return variants
}
