package events

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	jsonv2 "github.com/go-json-experiment/json"

	"github.com/sinkworker/sinkworker/internal/jsonl"
	"github.com/sinkworker/sinkworker/internal/partition"
)

// This file is what is sent and heard about plans.

// The types of event about a run. Each subject goes on with the pipeline and the run ID.
const (
	TypePlanned   Type = "run.planned"
	TypeCompleted Type = "run.completed"
	TypeWithdrawn Type = "run.withdrawn"
	// TypePlanRejected has a Rejected, and "_" for its pipeline. Only subscribers hear it.
	TypePlanRejected Type = "run.rejected"
)

// Withdraw is the kind of message that gives a plan up. Its body is a Withdrawal.
const Withdraw Kind = "withdraw"

// Run is a planned run and where it stands. It is the data of its events, and how it is recorded.
type Run struct {
	RunID partition.RunID `json:"run_id"`
	partition.Terms
	// PlannedAt is when the broker stored the plan's end.
	PlannedAt  time.Time `json:"planned_at"`
	Planned    int       `json:"planned"`
	KeysSHA256 string    `json:"keys_sha256"`
	// Counts is nil until the keys have been compared with what has come.
	*Counts
	// CompletedAt is when the last key was met. At most one of it and Withdrawn is set.
	CompletedAt time.Time   `json:"completed_at,omitzero"`
	Withdrawn   *Withdrawal `json:"withdrawn,omitempty"`
}

// Counts is what has become of a plan's keys.
type Counts struct {
	// Missing are unmet, Repaired are met by a later run, and Deleted by their deletion.
	Missing  int `json:"missing"`
	Repaired int `json:"repaired"`
	Deleted  int `json:"deleted"`
	// Rows are those of the partitions that have met a key.
	Rows int64 `json:"rows"`
	// FirstDate and LastDate span the logical dates of the keys.
	FirstDate string `json:"first_date"`
	LastDate  string `json:"last_date"`
}

// Complete reports whether every key has been met.
func (r Run) Complete() bool { return !r.CompletedAt.IsZero() }

// Open reports whether the run is neither complete nor withdrawn.
func (r Run) Open() bool { return !r.Complete() && r.Withdrawn == nil }

// Overdue reports whether the run is still open when it should be complete.
func (r Run) Overdue(now time.Time) bool { return r.Open() && now.Sub(r.PlannedAt) > r.Due() }

// Ended reports whether r is all that the record of a completion or a withdrawal must be.
func (r Run) Ended() bool {
	return !r.Open() && r.Counts != nil && partition.PlanOf(r.RunID).ValidateStorable() == nil && partition.ValidatePipeline(r.Pipeline) == nil
}

func (r Run) eventType() Type {
	switch {
	case r.Complete():
		return TypeCompleted
	case r.Withdrawn != nil:
		return TypeWithdrawn
	default:
		return TypePlanned
	}
}

// NewRun returns the event that tells where a run stands. It is the same each time.
func NewRun(r Run) Event {
	sum := sha256.Sum256([]byte(string(r.RunID) + "\n" + r.KeysSHA256 + "\n" + string(r.eventType())))
	e := Event{ID: hex.EncodeToString(sum[:16]), Time: r.PlannedAt, Run: &r}
	if r.Complete() {
		e.Time = r.CompletedAt
	} else if r.Withdrawn != nil {
		e.Time = r.Withdrawn.At
	}
	return e
}

// PlanIn returns the plan whose finalizing f describes.
func PlanIn(f Finalized) (Run, error) {
	var stamp struct {
		Received time.Time `json:"extracted_at"`
	}
	terms, err := partition.TermsIn(f.Metadata)
	err = errors.Join(err, json.Unmarshal(f.Metadata, &stamp))
	return Run{RunID: f.RunID, Terms: terms, PlannedAt: stamp.Received, Planned: int(f.RecordCount), KeysSHA256: f.PayloadSHA256}, err
}

// RunFilter returns the subject filter for every event about a run's plan.
func RunFilter(run partition.RunID) string { return "run.*.*." + string(run) }

// CompletedFilter returns the subject filter for a pipeline's completions, or with "" for all.
func CompletedFilter(pipeline string) string {
	if pipeline == "" {
		pipeline = "*"
	}
	return string(TypeCompleted) + "." + pipeline + ".>"
}

// ParseKey reads a row of a plan.
func ParseKey(row []byte) (key partition.Key, err error) {
	if err := jsonv2.Unmarshal(row, &key, jsonv2.RejectUnknownMembers(true)); err != nil {
		return key, errors.New("a plan's row has the strings source, customer_id, query_name and logical_date, and nothing else")
	}
	return key, key.Validate()
}

// CheckKeys rejects rows of a plan that are not keys.
func CheckKeys(rows jsonl.Rows) *Rejection {
	n := 0
	for row := range bytes.Lines(rows.Bytes()) {
		n++
		if _, err := ParseKey(row); err != nil {
			return Reject(InvalidRow, "row %d of the message: %v", n, err)
		}
	}
	return nil
}

// Withdrawal says who gave a plan up, why and when.
type Withdrawal struct {
	By     string    `json:"by"`
	Reason string    `json:"reason"`
	At     time.Time `json:"at,omitzero"`
}

// Validate reports what is wrong with By or Reason.
func (w Withdrawal) Validate() error {
	const longest = 1000
	for _, text := range []string{w.By, w.Reason} {
		if strings.TrimSpace(text) == "" || len(text) > longest || !utf8.ValidString(text) || strings.ContainsFunc(text, unicode.IsControl) {
			return fmt.Errorf("a withdrawal must say by whom it is and give a reason, each in one line of at most %d bytes", longest)
		}
	}
	return nil
}

// ParseWithdrawal reads a message of the kind Withdraw.
func ParseWithdrawal(msg *Message) (Withdrawal, *Rejection) {
	var w Withdrawal
	if json.Unmarshal(msg.Body, &w) != nil {
		w = Withdrawal{}
	}
	w.At = msg.Time.UTC().Truncate(time.Millisecond)
	return w, rejectBody(InvalidMetadata, w.Validate())
}
