package client

import (
	"errors"
	"fmt"
	"time"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/jsonl"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink"
)

type (
	// Key names a logical partition by the strings Source, CustomerID, QueryName
	// and LogicalDate (YYYY-MM-DD).
	Key = partition.Key

	// RunID names one execution of a pipeline: a UTC instant with milliseconds,
	// such as 2024-06-02T04:05:06.789Z.
	RunID = partition.RunID

	// ID names one partition. It has a Key and a RunID.
	ID = partition.ID

	// Metadata is the content of metadata.json. An extractor sets SchemaVersion,
	// APIVersion, and QueryHash or QuerySignature, and may set ExtractedAt (RFC 3339,
	// in UTC) and Extra. A reader also gets ID, RecordCount, PayloadSHA256 and
	// PayloadBytes.
	Metadata = partition.Metadata

	// Field is a further field of the metadata: a Name, and a Value in JSON.
	Field = partition.Field

	// Finalized announces a partition. It has the partition's ID, its Attempt, Path,
	// RecordCount, PayloadBytes and PayloadSHA256, the PayloadURI and MetadataURI of
	// its files, and its Metadata in JSON.
	Finalized = events.Finalized

	// Reason says why a worker rejected a message.
	Reason = events.Reason

	// Rows is any number of rows that have been checked. Len says how many.
	Rows = jsonl.Rows
)

// ParseRows checks that text is one or more JSON objects with white space between them, such as
// JSON Lines. The result may refer to text.
func ParseRows(text []byte) (Rows, error) { return jsonl.ParseRows(text) }

// NewRunID returns the run ID for the instant t.
func NewRunID(t time.Time) RunID { return partition.NewRunID(t) }

// The reasons with which Finalize can be rejected.
const (
	MissingRows      = events.MissingRows
	CountMismatch    = events.CountMismatch
	DigestMismatch   = events.DigestMismatch
	StaleAttempt     = events.StaleAttempt
	SpoiledAttempt   = events.SpoiledAttempt
	Aborted          = events.Aborted
	AlreadyFinalized = events.AlreadyFinalized
	Conflict         = events.Conflict
	Deleted          = events.PartitionDeleted
)

// RejectedError is a worker's refusal to finalize a partition, or to take or withdraw a plan.
type RejectedError struct {
	ID     ID
	Reason Reason
	// Detail names the cause and the remedy.
	Detail string
	// NextOffset is the number of gapless rows that the worker holds.
	NextOffset int64
}

func (e *RejectedError) Error() string {
	if e.ID.IsPlan() {
		return fmt.Sprintf("refused for run %s: %s", e.ID.RunID, e.Detail)
	}
	return fmt.Sprintf("partition %s was rejected (%s): %s", e.ID, e.Reason, e.Detail)
}

var (
	// ErrClosed means that a writer has been finalized or aborted.
	ErrClosed = errors.New("the partition writer is closed")
	// ErrTooLarge means that a row or the metadata is past a limit.
	ErrTooLarge = jsonl.ErrTooLarge
	// ErrNoVerdict means that the whole partition is queued, and that the wait for a
	// worker ended first. A worker will still take it up. If the store refuses the
	// partition, it is parked until that is cured.
	ErrNoVerdict = errors.New("the partition is queued, but no worker has answered")
	// ErrNotFound means that a partition is missing or unfinished.
	ErrNotFound = sink.ErrNotFound
	// ErrDamaged means that a partition's files disagree with its metadata.
	ErrDamaged = sink.ErrDamaged
)
