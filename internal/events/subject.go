// Package events is the wire: the subjects, headers and bodies that extractors
// send, the events that loaders get, and dead letters. It does no I/O.
// docs/protocol.md is its manual.
package events

import (
	"strings"

	"github.com/sinkworker/sinkworker/internal/partition"
)

// Kind is what a message from an extractor does: the last token of its subject.
type Kind string

// The kinds of message.
const (
	Rows  Kind = "rows"
	End   Kind = "end"
	Abort Kind = "abort"
)

// Known reports whether k is one of the kinds above.
func (k Kind) Known() bool { return k == Rows || k == End || k == Abort }

const rawPrefix = "raw."

// Subject returns the subject on which to send a partition a message.
func Subject(id partition.ID, kind Kind) string {
	parts := id.Parts()
	return rawPrefix + strings.Join(parts[:], ".") + "." + string(kind)
}

// ParseSubject is the inverse of Subject. With a rejection it still returns the
// identity as the subject spelled it.
func ParseSubject(subject string) (partition.ID, Kind, *Rejection) {
	const form = "raw.<source>.<customer_id>.<query_name>.<logical_date>.<run_id>.rows, .end or .abort"
	rest, ok := strings.CutPrefix(subject, rawPrefix)
	var parts partition.Parts
	copy(parts[:], strings.SplitN(rest, ".", len(parts)))

	// The run ID has a dot of its own.
	var kind Kind
	if tail := parts[partition.Run]; partition.Run.Validate(tail) != nil {
		dot := strings.LastIndexByte(tail, '.')
		parts[partition.Run], kind = tail[:max(dot, 0)], Kind(tail[dot+1:])
	}
	id := parts.ID()
	switch err := id.ValidateStorable(); {
	case !ok:
		return id, kind, Reject(InvalidSubject, "the subject does not start with raw; publish to %s", form)
	case err != nil:
		return id, kind, Reject(InvalidSubject, "%v", err)
	case !kind.Known() && (kind != Withdraw || !id.IsPlan()):
		return id, kind, Reject(InvalidSubject, "the token after the run ID is %s; publish to %s", partition.Quote(string(kind)), form)
	}
	return id, kind, nil
}

// Subject returns the subject of an event of this type about id. An invalid part
// of id, which could add tokens or act as a wildcard, becomes "_".
func (t Type) Subject(id partition.ID) string {
	parts := id.Parts()
	for d, value := range parts {
		if partition.Dimension(d).Validate(value) != nil {
			parts[d] = "_"
		}
	}
	return string(t) + "." + strings.Join(parts[:], ".")
}

// Filter returns the subject filter for events of this type about the
// partitions that sel picks, which must be valid.
func (t Type) Filter(sel partition.Selector) string {
	for d, value := range sel {
		switch {
		case value != "":
		case partition.Dimension(d) == partition.Run:
			sel[d] = ">"
		default:
			sel[d] = "*"
		}
	}
	return string(t) + "." + strings.Join(sel[:], ".")
}

// FilterMatches reports whether a NATS subject filter takes a subject.
func FilterMatches(filter, subject string) bool {
	wanted, tokens := strings.Split(filter, "."), strings.Split(subject, ".")
	for i, want := range wanted {
		switch {
		case i == len(tokens):
			return false
		case want == ">":
			return true
		case want != "*" && want != tokens[i]:
			return false
		}
	}
	return len(wanted) == len(tokens)
}
