package assembly

import (
	"time"

	"github.com/sinkworker/sinkworker/internal/events"
)

// Input is what an Assembly needs to know of a message.
type Input struct {
	Sequence uint64
	Time     time.Time // the broker's
	Kind     events.Kind
	events.Header
	// Defect is what is wrong with the message in itself, or nil.
	Defect *events.Rejection

	// Count is the number of rows in the message, or an end's record_count.
	Count int64
	// Digest is the SHA-256, in hex, of the first row of a numbered message at
	// offset 0, or an end's payload_sha256 if it has one.
	Digest string
	// Body is the checksum of an end's body, which tells a repeat from a correction.
	Body uint64
}

func (m Input) mark() events.Mark { return events.Mark{Sequence: m.Sequence, Time: m.Time} }

// Step is one thing to do about the message at a sequence.
type Step struct {
	Action   Action
	Sequence uint64
	Attempt  int64
	// Offset is, for AppendRows, how many of the message's rows to skip and, for
	// RejectMessage, the number of gapless rows held.
	Offset int64
	// Dropped is, for AbortAttempt, the number of gapless rows that the attempt had.
	Dropped   int64
	Rejection *events.Rejection
}

// Action is the kind of a Step.
type Action int

const (
	// BeginAttempt means: forget the rows so far.
	BeginAttempt Action = iota + 1
	// AppendRows means: write the message's rows.
	AppendRows
	// HoldMessage means: keep the message for a later step.
	HoldMessage
	// DropMessage means: forget a held message, which others have made needless.
	DropMessage
	// RejectMessage means: store the message as a dead letter, and say so.
	RejectMessage
	// AbortAttempt means: forget the rows durably, and say so.
	AbortAttempt
	// FinalizePartition means: finalize the partition with this end, and announce it.
	// It is the last step of its message.
	FinalizePartition
	// CompareRows means: reject the message as RejectMessage does, unless the finalized
	// partition has its rows already.
	CompareRows
	// RepeatEvent means: announce the finalized partition again.
	RepeatEvent
	// FinishSeal means: announce the partition and delete its staging. A worker
	// finalized it with this very end, and may have died before doing either.
	FinishSeal
)
