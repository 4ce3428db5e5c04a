package consumer

import (
	"time"

	"github.com/sinkworker/sinkworker/internal/events"
)

// input is what an assembly needs to know of a message.
type input struct {
	sequence uint64
	time     time.Time // the broker's
	kind     events.Kind
	events.Header
	// defect is what is wrong with the message in itself, or nil.
	defect *events.Rejection

	// count is the number of rows in the message, or an end's record_count.
	count int64
	// digest is the SHA-256, in hex, of the first row of a numbered message at
	// offset 0, or an end's payload_sha256 if it has one.
	digest string
	// body is the checksum of an end's body, which tells a repeat from a correction.
	body uint64
}

// step is one thing for an assembler to do about the message at a sequence.
type step struct {
	action   action
	sequence uint64
	attempt  int64
	// offset is, for appendRows, how many of the message's rows to skip and, for
	// rejectMessage, the number of gapless rows held.
	offset    int64
	rejection *events.Rejection
}

type action int

const (
	// beginAttempt: forget the rows so far.
	beginAttempt action = iota
	// appendRows: write the message's rows.
	appendRows
	// holdMessage: keep the message for a later step.
	holdMessage
	// dropMessage: forget a held message, for which another has come.
	dropMessage
	// rejectMessage: dead-letter the message, and say so.
	rejectMessage
	// abortAttempt: forget the rows durably, and say so.
	abortAttempt
	// finalizePartition: seal the partition with this end, and announce it.
	// Nothing follows it.
	finalizePartition
	// repeatEvent: announce the finalized partition again.
	repeatEvent
	// finishSeal: a worker sealed the partition with this end, and may have died
	// before it announced it and cleared its staging.
	finishSeal
)
