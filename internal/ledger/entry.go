// Package ledger is the record, in the store, of each partition that was finalized or
// deleted. docs/7-audit-and-delete.md says what it proves, and docs/storage.md gives its format.
//
// The record is a chain of numbered, create-only files, each of which names the SHA-256
// of the one before. Creating the next number is the only way to add to it, so any number
// of writers need no lock, and the chain cannot fork.
//
// An index holds the same entries sorted by run, so that a question about one run does
// not read all history. It is derived from the chain, and is rebuilt if it is deleted.
//
// The package waits only in the store, in [Events] and in a scheduler, and so runs
// unchanged in a simulation.
package ledger

import (
	"time"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/partition"
)

// Action is what happened to a partition.
type Action string

// The actions. The chain has at most one of each for a partition, and nothing after Deleted.
const (
	Finalized Action = "finalized"
	Deleted   Action = "deleted"
)

// Entry is one line of the ledger.
type Entry struct {
	Action Action `json:"action"`
	partition.ID
	Time time.Time `json:"time"`
	// Contents is zero for a partition that was deleted before it was finalized.
	Contents
	// By and Reason are those of a deletion.
	By     string `json:"by,omitempty"`
	Reason string `json:"reason,omitempty"`
	// PrunedFor is set if the deletion was a prune. It is the key's latest run at the time.
	PrunedFor partition.RunID `json:"pruned_for,omitempty"`
}

// Contents identifies what a finalized partition's two files hold.
type Contents struct {
	RecordCount int64 `json:"record_count"`
	// PayloadBytes and PayloadSHA256 are of the uncompressed payload.
	PayloadBytes   int64  `json:"payload_bytes"`
	PayloadSHA256  string `json:"payload_sha256,omitempty"`
	MetadataSHA256 string `json:"metadata_sha256,omitempty"`
}

// EntryOf returns what an event says, unless it is neither a finalized nor a deleted one.
func EntryOf(event events.Event) (Entry, bool) {
	var e Entry
	if f := event.Finalized; f != nil {
		e = Entry{Action: Finalized, ID: f.ID, Time: event.Time, Contents: Contents{f.RecordCount, f.PayloadBytes, f.PayloadSHA256, f.MetadataSHA256}}
	} else if d := event.Deleted; d != nil {
		e = Entry{Action: Deleted, ID: d.ID, Time: d.At, By: d.By, Reason: d.Reason, PrunedFor: d.PrunedFor}
	}
	return e, e.Validate() == nil
}

// Tally sums up the partitions of one run.
type Tally struct {
	Run       partition.RunID `json:"run_id"`
	Finalized int64           `json:"finalized"`
	Deleted   int64           `json:"deleted"`
	// The rest are of the finalized partitions alone.
	Rows  int64     `json:"rows"`
	Bytes int64     `json:"bytes"`
	First time.Time `json:"first_finalized_at,omitzero"`
	Last  time.Time `json:"last_finalized_at,omitzero"`
}

// Count adds a partition, given its latest entry.
func (t *Tally) Count(e Entry) {
	if e.Action == Deleted {
		t.Deleted++
		return
	}
	t.add(Tally{Finalized: 1, Rows: e.RecordCount, Bytes: e.PayloadBytes, First: e.Time, Last: e.Time})
}

func (t *Tally) add(other Tally) {
	t.Finalized += other.Finalized
	t.Deleted += other.Deleted
	t.Rows += other.Rows
	t.Bytes += other.Bytes
	if t.First.IsZero() || !other.First.IsZero() && other.First.Before(t.First) {
		t.First = other.First
	}
	if other.Last.After(t.Last) {
		t.Last = other.Last
	}
}
