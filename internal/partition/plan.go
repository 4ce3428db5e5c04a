package partition

import (
	"encoding/json"
	"fmt"
	"time"
)

// A run's plan travels and is stored as a partition is, under a key that no partition can have.
// So its ID is invalid to all but those who ask for ValidateStorable.

// PlanKey is the key of every plan.
var PlanKey = Key{Source: "_plan", CustomerID: "_", QueryName: "_", LogicalDate: "_"}

// PlansDir has a folder for each plan, named for its run.
const PlansDir = "_sinkworker/plans/v1"

// MaxPlanned is the most keys in a plan.
const MaxPlanned = 1_000_000

// PlanOf returns the ID of a run's plan.
func PlanOf(run RunID) ID { return ID{PlanKey, run} }

// IsPlan reports whether k is PlanKey.
func (k Key) IsPlan() bool { return k == PlanKey }

// ValidateStorable is Validate, but also accepts the plan of a valid run.
func (id ID) ValidateStorable() error {
	if id.IsPlan() {
		return Run.Validate(string(id.RunID))
	}
	return id.Validate()
}

// Terms are what a plan says besides its keys. They stand in the place of a partition's provenance.
type Terms struct {
	Pipeline string `json:"pipeline"`
	// DueSeconds is how long after its plan the run should be complete.
	DueSeconds float64 `json:"due_seconds"`
	// EverySeconds is the longest time until the pipeline's next plan, or 0 if there is no such time.
	EverySeconds float64 `json:"every_seconds,omitempty"`
}

// The terms of a plan whose sender names none.
const (
	DefaultPipeline = "default"
	DefaultDue      = 6 * time.Hour
)

// Due returns DueSeconds as a duration.
func (t Terms) Due() time.Duration { return time.Duration(t.DueSeconds * float64(time.Second)) }

// Every returns EverySeconds as a duration.
func (t Terms) Every() time.Duration { return time.Duration(t.EverySeconds * float64(time.Second)) }

// ValidatePipeline reports why a name cannot be a pipeline's.
func ValidatePipeline(name string) error {
	if Source.Validate(name) != nil {
		return fmt.Errorf("pipeline %s is invalid; use 1 to 128 letters, digits, _ and -, starting with a letter or digit", Quote(name))
	}
	return nil
}

// Validate reports the first term that is wrong.
func (t Terms) Validate() error {
	const tenYears = 3650 * 24 * 60 * 60
	switch {
	case t.DueSeconds <= 0 || t.DueSeconds > tenYears:
		return fmt.Errorf("the plan is due after %g seconds; give more than 0, and at most ten years", t.DueSeconds)
	case t.EverySeconds < 0 || t.EverySeconds > tenYears:
		return fmt.Errorf("a plan is to come every %g seconds; give more than 0, and at most ten years", t.EverySeconds)
	}
	return ValidatePipeline(t.Pipeline)
}

// Metadata returns that of a plan with these terms.
func (t Terms) Metadata() Metadata {
	object, _ := json.Marshal(t) // Valid terms can be written, and others are refused as absent.
	fields, _ := ParseFields(object)
	return Metadata{Extra: fields}
}

// TermsIn returns the terms in a plan's metadata.
func TermsIn(metadata []byte) (t Terms, err error) {
	if err := json.Unmarshal(metadata, &t); err != nil {
		return t, fmt.Errorf("a plan's pipeline must be a string, and its due_seconds and every_seconds numbers: %w", err)
	}
	return t, t.Validate()
}

// checkPlan takes the place of the fields that a partition's metadata requires.
func checkPlan(m Metadata, object []byte) error {
	if m.RecordCount < 1 || m.RecordCount > MaxPlanned {
		return fmt.Errorf("a plan's record_count must be from 1 to %d", MaxPlanned)
	}
	_, err := TermsIn(object)
	return err
}
