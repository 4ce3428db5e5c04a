package deadletter

import (
	"fmt"
	"hash/crc32"
	"regexp"
	"strings"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/partition"
)

// filing is what a letter's subject in RAW_DLQ, or its file's name, says of its partition: a
// checksum each of the run, source, customer, query and date, with dots between. Unlike the
// parts, those fit any subject and any file system, whatever was rejected. They only narrow
// a search, since two values may share one. In a search, * stands for any.
type filing string

const (
	// unfiled is for letters of format 1, whose names have only a sequence. Every search reads them.
	unfiled   filing = ""
	anyFiling filing = "*.*.*.*.*"
)

var wellFiled = regexp.MustCompile(`^[0-9a-f]{8}(\.[0-9a-f]{8}){4}$`)

// filingOf returns the filing of a message's letter.
func filingOf(subject string) filing {
	return newFiling(PartitionOf(events.LetterSummary{Subject: subject}).Parts(), checksum(""))
}

// searchFor returns the filings of the letters that sel can pick.
func searchFor(sel partition.Selector) filing { return newFiling(partition.Parts(sel), "*") }

// whereIs returns where to look for a listed letter. A broken one may not be where it says.
func whereIs(summary events.LetterSummary) filing {
	if IsBroken(summary) {
		return anyFiling
	}
	return filingOf(summary.Subject)
}

// newFiling puts otherwise for a part that is missing or invalid.
func newFiling(parts partition.Parts, otherwise string) filing {
	var tokens []string
	for _, d := range []partition.Dimension{partition.Run, partition.Source, partition.CustomerID, partition.QueryName, partition.LogicalDate} {
		if d.Validate(parts[d]) == nil {
			tokens = append(tokens, checksum(parts[d]))
		} else {
			tokens = append(tokens, otherwise)
		}
	}
	return filing(strings.Join(tokens, "."))
}

func checksum(part string) string { return fmt.Sprintf("%08x", crc32.ChecksumIEEE([]byte(part))) }

func (f filing) isSearch() bool { return strings.Contains(string(f), "*") }

// takes reports whether a search must look at the letters with another filing.
func (f filing) takes(other filing) bool {
	return other == unfiled || events.FilterMatches(string(f), string(other))
}

// split returns the run's checksum, and the others.
func (f filing) split() (run, key string) {
	run, key, _ = strings.Cut(string(f), ".")
	return run, key
}
