package check

import (
	"fmt"
	"io"
)

// Damage is one way in which the outcome differs from what was sent.
type Damage int

// The kinds of damage, in the order in which they are printed.
const (
	RowsLost Damage = iota
	RowsDuplicated
	RowsReordered
	RowsForeign // never sent in the attempt that was completed
	NeverFinalized
	ChangedAfterFinalization
	MetadataWrong
	StrayFiles
	EventsMissing
	EventsWrong // ahead of the files, at odds with them, or under a second ID
	GoodMessagesRejected
	DeadLettersMissing
	LedgerWrong // a broken chain, or a partition that is missing, repeated or misrecorded
	DeletedReturned
	damageKinds
)

var damageNames = [damageKinds]string{
	RowsLost:                 "rows lost",
	RowsDuplicated:           "rows duplicated",
	RowsReordered:            "rows reordered",
	RowsForeign:              "rows foreign",
	NeverFinalized:           "partitions never finalized",
	ChangedAfterFinalization: "partitions changed after finalization",
	MetadataWrong:            "metadata wrong",
	StrayFiles:               "stray files",
	EventsMissing:            "events missing",
	EventsWrong:              "events wrong",
	GoodMessagesRejected:     "good messages rejected",
	DeadLettersMissing:       "dead letters missing",
	LedgerWrong:              "ledger wrong",
	DeletedReturned:          "deleted partitions returned",
}

func (d Damage) String() string { return damageNames[d] }

// Counts says how much there is of each Damage.
type Counts [damageKinds]int

// Add adds other to c.
func (c *Counts) Add(other Counts) {
	for damage, n := range other {
		c[damage] += n
	}
}

// Print writes one line for each Damage: its name, a tab and its count.
func (c Counts) Print(w io.Writer) {
	for damage, n := range c {
		fmt.Fprintf(w, "%s\t%d\n", Damage(damage), n)
	}
}

// Result is the checker's verdict.
type Result struct {
	Counts Counts
	// Findings says where the damage is, a line each.
	Findings []string
}

// Clean reports whether every count is zero.
func (r Result) Clean() bool { return r.Counts == Counts{} }

func (r *Result) note(damage Damage, n int, where string) {
	if n > 0 {
		r.Counts[damage] += n
		r.Findings = append(r.Findings, fmt.Sprintf("%s (%d): %s", damage, n, where))
	}
}
