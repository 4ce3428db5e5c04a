package query

import (
	"time"

	"github.com/sinkworker/sinkworker/internal/ledger"
	"github.com/sinkworker/sinkworker/internal/partition"
)

// State is where a partition stands.
type State string

// The states.
const (
	StateFinalized  State = "finalized"
	StateDeleted    State = "deleted"
	StateParked     State = "parked"
	StateRejected   State = "rejected"
	StateAborted    State = "aborted"
	StateUnfinished State = "unfinished"
	StateMissing    State = "missing"
)

// ReasonParked is the reason of an unfinished partition whose messages the store refuses.
const ReasonParked = "parked"

// Whereabouts is a partition's state, and why.
type Whereabouts struct {
	partition.Location
	State State `json:"state"`
	// Reason is that of a rejection or a deletion, or ReasonParked. Detail is a sentence for a person.
	Reason string `json:"reason"`
	Detail string `json:"detail"`
	// Deleting means that its deletion has begun and is unfinished.
	Deleting bool `json:"deleting,omitempty"`
	// PrunedFor is the run that superseded it, if its deletion was a prune.
	PrunedFor partition.RunID `json:"pruned_for,omitempty"`
}

// Row is what a query has found of one partition.
type Row struct {
	Whereabouts
	// Contents and Time are those of a finalized partition, in the rows of [Query.Described].
	Contents ledger.Contents
	Time     time.Time
	// shown means that the store has just shown it as finalized, where a record only says so.
	shown bool
	// left means that something of it is still held, or ought to be.
	left bool
}
