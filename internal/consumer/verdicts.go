package consumer

import (
	"fmt"

	"github.com/sinkworker/sinkworker/internal/events"
)

// This file words the rejections that depend on a partition's state. Each names
// the cause and the remedy.

const startOver = "send the whole partition again with a higher " + events.AttemptHeader

func stale(attempt, current int64) *events.Rejection {
	return events.Reject(events.StaleAttempt, "attempt %d has begun, so attempt %d is over; send the same %s on every message of a fetch, the end too",
		current, attempt, events.AttemptHeader)
}

func aborted(attempt int64) *events.Rejection {
	return events.Reject(events.Aborted, "an abort dropped the unfinalized rows of attempt %d and lower ones; to finalize the partition, send it again from its first row", attempt)
}

func alsoSpoils(defect *events.Rejection) *events.Rejection {
	return events.Reject(defect.Reason, "%s. These rows were unnumbered and have lost their place, so %s", defect.Detail, startOver)
}

func lostPlace(attempt int64, cause events.Reason) *events.Rejection {
	return events.Reject(events.SpoiledAttempt, "unnumbered rows of attempt %d were rejected (%s), so the order of its rows is lost; %s", attempt, cause, startOver)
}

func refetched(attempt int64) *events.Rejection {
	return events.Reject(events.SpoiledAttempt, "row 0 of attempt %d came twice and differed, so two fetches share the attempt; %s", attempt, startOver)
}

func mixedStyles(attempt int64, began style) *events.Rejection {
	return events.Reject(events.InvalidHeader, "attempt %d began with %s rows; send %s on all of an attempt's rows or on none", attempt, began, events.OffsetHeader)
}

func lostStaging(attempt, held int64) *events.Rejection {
	return events.Reject(events.MissingRows, "the staged rows of attempt %d from row %d on are missing or damaged in the store; %s", attempt, held, startOver)
}

func superseded(earlier, later input) *events.Rejection {
	const remedy = "only the later one counts, so send no end before its values are known"
	if earlier.count != later.count {
		return events.Reject(events.CountMismatch, "this end has record_count %d and a later one has %d; %s", earlier.count, later.count, remedy)
	}
	return events.Reject(events.DigestMismatch, "a later end has another payload_sha256; %s", remedy)
}

func (a *assembly) gapTimedOut() *events.Rejection {
	return a.missingRows("after " + a.gapTimeout.String())
}

func (a *assembly) gapOverflowed() *events.Rejection {
	return a.missingRows(fmt.Sprintf("after %d later messages", maxWaiting))
}

func (a *assembly) missingRows(when string) *events.Rejection {
	// The gap ends at the first rows that wait or, if none do, at the end's count.
	var gapEnd int64
	if lowest := a.waiting.lowest(); lowest != nil {
		gapEnd = lowest.Offset
	} else {
		gapEnd = a.waiting.end.count
	}
	gap := fmt.Sprintf("rows %d to %d", a.rows, gapEnd-1)
	if gapEnd == a.rows+1 {
		gap = fmt.Sprintf("row %d", a.rows)
	}
	return events.Reject(events.MissingRows, "the partition still lacked %s %s; send the rows from offset %d on, or replay those that are dead letters, and then the end again", gap, when, a.rows)
}

func (a *assembly) wrongCount(end input, beyond *waiter) *events.Rejection {
	held := fmt.Sprintf("the rows of attempt %d number %d", a.attempt, a.rows)
	if beyond != nil {
		held += fmt.Sprintf(", and more from offset %d", beyond.Offset)
	}
	return events.Reject(events.CountMismatch, "record_count is %d, but %s; send any missing rows and a corrected end, or %s", end.count, held, startOver)
}

func wrongDigest(cause error) *events.Rejection {
	return events.Reject(events.DigestMismatch, "%v; hash each row as stored, with one newline after it, and send a corrected end, or %s", cause, startOver)
}

func conflict(cause error) *events.Rejection {
	return events.Reject(events.Conflict, "%v, and is never replaced; use a new run ID", cause)
}

func (s *seal) alreadyFinalized() *events.Rejection {
	if s.damage != nil {
		return events.Reject(events.AlreadyFinalized, "the partition has metadata and cannot change, but %v; use a new run ID", s.damage)
	}
	return events.Reject(events.AlreadyFinalized, "the partition is finalized with record_count %d and payload_sha256 %s, and cannot change; use a new run ID", s.rows, s.digest)
}
