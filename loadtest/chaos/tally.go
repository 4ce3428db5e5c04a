package chaos

import (
	"fmt"
	"io"
	"text/tabwriter"

	"github.com/sinkworker/sinkworker/loadtest/check"
)

// FaultCounts says how often each Fault was inflicted.
type FaultCounts [faultKinds]int

// Total returns the number of faults of all kinds.
func (c FaultCounts) Total() (total int) {
	for _, n := range c {
		total += n
	}
	return total
}

// Tally is what happened in one run, or in several.
type Tally struct {
	Seeds      int
	Faults     FaultCounts
	Partitions int
	Rows       int
	// Rejections counts dead letters, deserved or not.
	Rejections int
	check.Result
}

// Add adds the other's numbers, and not its findings.
func (t *Tally) Add(other Tally) {
	t.Seeds += other.Seeds
	for fault, n := range other.Faults {
		t.Faults[fault] += n
	}
	t.Partitions += other.Partitions
	t.Rows += other.Rows
	t.Rejections += other.Rejections
	t.Counts.Add(other.Counts)
}

// Print writes the numbers as a table.
func (t *Tally) Print(w io.Writer) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "seeds\t%d\nfaults\t%d\n", t.Seeds, t.Faults.Total())
	for fault, n := range t.Faults {
		fmt.Fprintf(table, "  %s\t%d\n", Fault(fault), n)
	}
	fmt.Fprintf(table, "partitions\t%d\nrows\t%d\n", t.Partitions, t.Rows)
	fmt.Fprintf(table, "bad or late messages rejected\t%d\n\t\n", t.Rejections-t.Counts[check.GoodMessagesRejected])
	t.Counts.Print(table)
	return table.Flush()
}
