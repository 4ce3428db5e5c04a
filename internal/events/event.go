package events

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"strings"
	"time"
	"unicode"

	fastjson "github.com/go-json-experiment/json/v1"

	"github.com/sinkworker/sinkworker/internal/partition"
)

// Type is an event's CloudEvents type, and the start of its subject.
type Type string

// The types of event.
const (
	TypeFinalized Type = "partition.finalized"
	TypeRejected  Type = "partition.rejected"
	TypeDeleted   Type = "partition.deleted"
	// AnyType is for filters.
	AnyType Type = "partition.*"
)

// ContentType is that of an event's body: a structured CloudEvent.
const ContentType = "application/cloudevents+json"

// Finalized is the data of a partition.finalized event.
type Finalized struct {
	partition.ID
	Attempt int64 `json:"attempt"`
	// Path is the partition's folder, relative to the store's root.
	Path        string `json:"path"`
	RecordCount int64  `json:"record_count"`
	// PayloadBytes and PayloadSHA256 are of the uncompressed payload.
	PayloadBytes  int64  `json:"payload_bytes"`
	PayloadSHA256 string `json:"payload_sha256"`
	PayloadURI    string `json:"payload_uri"`
	MetadataURI   string `json:"metadata_uri"`
	// MetadataSHA256 is of metadata.json as it is stored. Earlier releases left it out.
	MetadataSHA256 string `json:"metadata_sha256,omitempty"`
	// Metadata is the content of metadata.json. If that would make the event too
	// large for the broker, it is an empty object and MetadataOmitted is set.
	Metadata        json.RawMessage `json:"metadata"`
	MetadataOmitted bool            `json:"metadata_omitted,omitempty"`
	// ProvenanceSHA256 stands in for omitted metadata, as far as a retry must agree with it.
	// Earlier releases left it out.
	ProvenanceSHA256 map[string]string `json:"provenance_sha256,omitempty"`
}

// RefuseRetry returns nil if the finalized partition has a retry's provenance, or if its
// event does not say.
func RefuseRetry(stored *Finalized, retry partition.Provenance) *Rejection {
	provenance := stored.ProvenanceSHA256
	if !stored.MetadataOmitted {
		provenance = partition.ProvenanceIn(stored.Metadata)
	}
	difference := partition.Difference(provenance, retry)
	if provenance == nil || difference == "" {
		return nil
	}
	return Reject(AlreadyFinalized, "the partition is finalized with %s, and cannot change; use a new run ID", difference)
}

// Rejected is the data of a partition.rejected event.
type Rejected struct {
	// ID is as the subject spelled it, so it may be invalid.
	partition.ID
	Attempt int64 `json:"attempt"`
	Rejection
	// NextOffset is the number of gapless rows held.
	NextOffset int64 `json:"next_offset"`
	// DroppedRows is the number of gapless rows that an aborted attempt had. Earlier
	// releases left it out.
	DroppedRows int64 `json:"dropped_rows,omitempty"`
	// Message is the kind of the message that was rejected, if it had one, and
	// Sequence its place in the stream, which names its dead letter.
	Message  Kind   `json:"message,omitempty"`
	Sequence uint64 `json:"sequence"`
}

// Deleted is the data of a partition.deleted event.
type Deleted struct {
	partition.ID
	// Path is the folder that the partition had, relative to the store's root.
	Path   string    `json:"path"`
	Reason string    `json:"reason"`
	By     string    `json:"deleted_by"`
	At     time.Time `json:"deleted_at"`
	// PrunedFor is set if the deletion was a prune. It is the run that superseded the partition.
	PrunedFor partition.RunID `json:"pruned_for,omitempty"`
	// LatestRunID is the key's latest remaining run, or nil if it has none.
	LatestRunID *partition.RunID `json:"latest_run_id"`
}

// Event is one event. Exactly one of Finalized, Rejected, Deleted and Run is set.
type Event struct {
	// ID is the same each time the same thing is announced.
	ID        string
	Time      time.Time
	Finalized *Finalized
	Rejected  *Rejected
	Deleted   *Deleted
	Run       *Run
}

// NewFinalized returns the event that announces a partition.
func NewFinalized(data Finalized, now time.Time) Event {
	sum := sha256.Sum256([]byte(data.Path + "\n" + data.PayloadSHA256))
	return Event{ID: hex.EncodeToString(sum[:16]), Time: now, Finalized: &data}
}

// NewRejected returns the event that announces a rejection.
func NewRejected(data Rejected, now time.Time) Event {
	return Event{ID: fmt.Sprintf("%d-%s", data.Sequence, data.Reason), Time: now, Rejected: &data}
}

// NewDeleted returns the event that announces a deletion.
func NewDeleted(data Deleted, now time.Time) Event {
	sum := sha256.Sum256([]byte(data.Path + "\ndeleted"))
	return Event{ID: hex.EncodeToString(sum[:16]), Time: now, Deleted: &data}
}

// Type returns the event's type.
func (e Event) Type() Type {
	switch {
	case e.Finalized != nil:
		return TypeFinalized
	case e.Deleted != nil:
		return TypeDeleted
	case e.Run != nil:
		return e.Run.eventType()
	case e.Rejected.IsPlan():
		return TypePlanRejected
	default:
		return TypeRejected
	}
}

// Partition returns the partition or the plan that the event is about.
func (e Event) Partition() partition.ID {
	switch {
	case e.Finalized != nil:
		return e.Finalized.ID
	case e.Deleted != nil:
		return e.Deleted.ID
	case e.Run != nil:
		return partition.PlanOf(e.Run.RunID)
	default:
		return e.Rejected.ID
	}
}

// Subject returns the subject on which the event is published.
func (e Event) Subject() string {
	switch id := e.Partition(); {
	case e.Run != nil:
		return string(e.Type()) + "." + e.Run.Pipeline + "." + string(id.RunID)
	case id.IsPlan() && id.ValidateStorable() != nil:
		return string(e.Type()) + "._._"
	case id.IsPlan():
		return string(e.Type()) + "._." + string(id.RunID)
	default:
		return e.Type().Subject(id)
	}
}

// about returns the CloudEvents subject: a partition's path, or a run ID.
func (e Event) about() string {
	if id := e.Partition(); id.IsPlan() {
		return string(id.RunID)
	}
	return e.Partition().Path()
}

// cloudEvent is the JSON form of CloudEvents 1.0.
type cloudEvent[Data any] struct {
	SpecVersion     string    `json:"specversion"`
	ID              string    `json:"id"`
	Source          string    `json:"source"`
	Type            Type      `json:"type"`
	Subject         string    `json:"subject"`
	Time            time.Time `json:"time"`
	DataContentType string    `json:"datacontenttype"`
	Data            Data      `json:"data"`
}

// Encode returns the event's body, leaving out the metadata if the body would
// otherwise pass maxSize.
func (e Event) Encode(maxSize int) ([]byte, error) {
	if e.Rejected != nil {
		return encodeEvent(e, e.Rejected)
	}
	if e.Deleted != nil {
		return encodeEvent(e, e.Deleted)
	}
	if e.Run != nil {
		return encodeEvent(e, e.Run)
	}
	body, err := encodeEvent(e, e.Finalized)
	if err != nil || len(body) <= maxSize || e.Finalized.MetadataOmitted {
		return body, err
	}
	brief := *e.Finalized
	brief.ProvenanceSHA256 = partition.ProvenanceIn(brief.Metadata)
	brief.Metadata, brief.MetadataOmitted = json.RawMessage("{}"), true
	return encodeEvent(e, &brief)
}

func encodeEvent[Data Finalized | Rejected | Deleted | Run](e Event, data *Data) ([]byte, error) {
	line, err := marshalLine(cloudEvent[*Data]{
		SpecVersion: "1.0", ID: e.ID, Source: "/sinkworker", Type: e.Type(), Subject: cloudString(e.about()),
		Time: e.Time.UTC().Truncate(time.Millisecond), DataContentType: "application/json", Data: data,
	})
	return bytes.TrimSuffix(line, []byte{'\n'}), err
}

// cloudString replaces what CloudEvents forbids in an attribute: control characters and
// Unicode's noncharacters. A rejected subject can hold any.
func cloudString(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.In(r, unicode.Cc, unicode.Noncharacter_Code_Point) {
			return unicode.ReplacementChar
		}
		return r
	}, text)
}

// marshalLine leaves <, > and & as they were written, unlike json.Marshal.
func marshalLine[T any](value T) ([]byte, error) {
	var buf bytes.Buffer
	enc := json.NewEncoder(&buf)
	enc.SetEscapeHTML(false)
	err := enc.Encode(value)
	return buf.Bytes(), err
}

// ParseEvent is the inverse of Event.Encode. Workers read every event back for the ledger, so
// it uses a decoder that follows the rules of encoding/json in under half the time.
func ParseEvent(body []byte) (Event, error) {
	var wire cloudEvent[json.RawMessage]
	if err := fastjson.Unmarshal(body, &wire); err != nil {
		return Event{}, fmt.Errorf("not an event: %w", err)
	}
	e := Event{ID: wire.ID, Time: wire.Time}
	var err error
	switch wire.Type {
	case TypeFinalized:
		e.Finalized = new(Finalized)
		err = fastjson.Unmarshal(wire.Data, e.Finalized)
	case TypePlanned, TypeCompleted, TypeWithdrawn:
		e.Run = new(Run)
		err = fastjson.Unmarshal(wire.Data, e.Run)
	case TypeRejected, TypePlanRejected:
		e.Rejected = new(Rejected)
		err = fastjson.Unmarshal(wire.Data, e.Rejected)
	case TypeDeleted:
		e.Deleted = new(Deleted)
		err = fastjson.Unmarshal(wire.Data, e.Deleted)
	default:
		err = fmt.Errorf("its type is %s", partition.Quote(string(wire.Type)))
	}
	if err != nil {
		return Event{}, fmt.Errorf("not a partition event: %w", err)
	}
	return e, nil
}
