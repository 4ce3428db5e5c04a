package events

import (
	"strings"

	"github.com/sinkworker/sinkworker/internal/partition"
)

// The subjects of events that are for one loader alone end in its name. They have too few
// tokens to match any filter from Type.Filter.
const (
	DirectPrefix = "partition.for."
	// oldDirectPrefix serves on a RAW_EVENTS that has not been upgraded to keep DirectPrefix.
	oldDirectPrefix = string(TypeRejected) + ".for."
)

// DirectSubjects returns the subjects that can carry events for one loader, the better first.
func DirectSubjects(loader string) []string {
	return []string{DirectPrefix + loader, oldDirectPrefix + loader}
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

// SetAsideReason is what a loader tells the broker when it gives up on an event. It names
// the partition, since the record of that outlives the event.
func SetAsideReason(id partition.ID, cause error) string {
	const longest = 500
	text := strings.Join(strings.Fields(cause.Error()), " ")
	return id.Path() + ": " + strings.ToValidUTF8(text[:min(len(text), longest)], "")
}

// ParseSetAsideReason is the inverse of SetAsideReason. Any other reason is all cause, with
// a zero ID.
func ParseSetAsideReason(reason string) (id partition.ID, cause string) {
	path, cause, _ := strings.Cut(reason, ": ")
	id, err := partition.ParsePath(path)
	if err != nil {
		return partition.ID{}, reason
	}
	return id, cause
}
