package admin

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/ledger"
	"github.com/sinkworker/sinkworker/internal/parking"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink"
)

// State is where a partition stands.
type State string

// The states. docs/commands.md defines them.
const (
	StateFinalized  State = "finalized"
	StateDeleted    State = "deleted"
	StateParked     State = "parked"
	StateRejected   State = "rejected"
	StateAborted    State = "aborted"
	StateUnfinished State = "unfinished"
	StateMissing    State = "missing"
)

// ReasonParked is the reason of an unfinished partition whose messages the store refuses.
const ReasonParked = "parked"

// Whereabouts is a partition's state, and why.
type Whereabouts struct {
	Location
	State State `json:"state"`
	// Reason is that of a rejection or a deletion, or ReasonParked. Detail is a sentence for a person.
	Reason string `json:"reason"`
	Detail string `json:"detail"`
	// Deleting means that its deletion has begun and is unfinished.
	Deleting bool `json:"deleting,omitempty"`
}

// settledAs returns the whereabouts of a partition that is finalized or deleted.
func settledAs(e ledger.Entry) Whereabouts {
	if e.Action == ledger.Finalized {
		return Whereabouts{Location: Locate(e.ID), State: StateFinalized}
	}
	w := Whereabouts{Location: Locate(e.ID), State: StateDeleted, Reason: e.Reason}
	if e.By != "" {
		w.Detail = fmt.Sprintf("by %s at %s", e.By, e.Time.UTC().Format(time.RFC3339))
	}
	return w
}

// halfDeleted returns the whereabouts of a partition whose deletion has stopped short or is
// under way. It is finalized for as long as the store has it so.
func halfDeleted(e ledger.Entry, stored bool) Whereabouts {
	w := settledAs(e)
	w.Deleting = true
	if stored {
		w.State = StateFinalized
	}
	w.Detail = fmt.Sprintf("its deletion%s is unfinished; finish it with `%s`", strings.TrimRight(" "+w.Detail, " "), finishDeleting(e.ID))
	return w
}

func finishDeleting(id partition.ID) string {
	return "sinkworker delete " + id.Path() + " --reason 'finishing an earlier deletion' --yes"
}

// evidence is all that is known of a partition, apart from whether it is finalized.
type evidence struct {
	trace sink.Trace
	// rejections are in no order, and include aborts.
	rejections []events.Rejected
	// queued means that RAW holds messages of it, and last is the latest of those, if known.
	queued bool
	last   activity
	// parked is set if its messages are, and why is the reason that was noted. ended means
	// that they have an end, and gaveUp that the last is an abort.
	parked        *parking.Log
	why           string
	ended, gaveUp bool
	// deleting means that a deletion may have left something of it to remove or to announce.
	deleting bool
}

// activity is a sign of an attempt at a place in RAW.
type activity struct {
	sequence uint64
	attempt  int64
}

// judge returns the state of a partition that is neither finalized nor deleted.
func (e *evidence) judge(id partition.ID) Whereabouts {
	if e.parked == nil || e.parked.Describe().Dropped {
		return e.judgeIncomplete(id)
	}
	since := fmt.Sprintf("since %s: %s", e.parked.Describe().Since.UTC().Format(time.RFC3339), e.why)
	if e.ended {
		return Whereabouts{Location: Locate(id), State: StateParked, Detail: since}
	}
	w := e.judgeIncomplete(id)
	if w.State == StateUnfinished || w.State == StateMissing {
		w.State, w.Reason, w.Detail = StateUnfinished, ReasonParked, "it has no acceptable end"
	}
	w.Detail += "; its messages have been parked " + since
	return w
}

func (e *evidence) judgeIncomplete(id partition.ID) Whereabouts {
	w := Whereabouts{Location: Locate(id)}
	abort := e.lastAbort()
	attempt, activeSinceAbort := e.latestAttempt(abort)
	since := abort
	if !activeSinceAbort {
		since = e.abortBeforeLastTry()
	}
	switch cause := e.uncured(attempt, since); {
	case cause != nil:
		w.State, w.Reason, w.Detail = StateRejected, string(cause.Reason), cause.Detail
	case abort != 0 && !activeSinceAbort:
		w.State, w.Reason, w.Detail = StateAborted, string(events.Aborted), "an abort dropped its rows, and nothing has come since"
	case e.trace.Staged != nil:
		staged := e.trace.Staged
		w.State = StateUnfinished
		w.Detail = fmt.Sprintf("attempt %d had %d rows staged at %s, and no acceptable end", staged.Attempt, staged.Rows, staged.LastStaged.UTC().Format(time.RFC3339))
	case e.queued:
		w.State, w.Detail = StateUnfinished, "its messages are queued"
	case activeSinceAbort:
		w.State, w.Detail = StateUnfinished, "it has no acceptable end"
	default:
		w.State, w.Detail = StateMissing, "nothing is known of it"
	}
	return w
}

// lastAbort returns the place in RAW of the latest abort that took effect, or 0.
func (e *evidence) lastAbort() uint64 {
	last := e.trace.Aborted
	if e.parked != nil {
		last = max(last, e.parked.DroppedAt())
	}
	if e.gaveUp {
		last = max(last, e.parked.Describe().Last)
	}
	for _, r := range e.rejections {
		if r.Reason == events.Aborted {
			last = max(last, r.Sequence)
		}
	}
	return last
}

// abortBeforeLastTry returns the place in RAW of the latest abort after which the extractor
// is seen to have tried again, or 0. A new try may have the number of the aborted one.
func (e *evidence) abortBeforeLastTry() (abort uint64) {
	var lastSign uint64
	for _, r := range e.rejections {
		if r.Message != events.Abort || r.DroppedRows > 0 {
			lastSign = max(lastSign, r.Sequence)
		}
	}
	for _, r := range e.rejections {
		if r.Message == events.Abort && r.Reason == events.Aborted && r.Sequence < lastSign {
			abort = max(abort, r.Sequence)
		}
	}
	return abort
}

// latestAttempt returns the highest attempt since an abort, if anything has come since.
// Otherwise it is the highest before, so that an extractor that gave up on a rejection
// is still seen to have been rejected.
func (e *evidence) latestAttempt(abort uint64) (attempt int64, sinceAbort bool) {
	signs := []activity{e.last}
	if e.trace.Staged != nil {
		signs = append(signs, activity{e.trace.Position, e.trace.Staged.Attempt})
	}
	if e.parked != nil {
		signs = append(signs, activity{e.parked.Describe().Last, e.parked.Describe().Attempt})
	}
	for _, r := range e.rejections {
		signs = append(signs, activity{r.Sequence, r.Attempt})
	}
	sinceAbort = slices.ContainsFunc(signs, func(a activity) bool { return a.sequence > abort })
	for _, a := range signs {
		if !sinceAbort || a.sequence > abort {
			attempt = max(attempt, a.attempt)
		}
	}
	return attempt, sinceAbort
}

// uncured returns the rejection that stands in an attempt's way, if one came after a place
// in RAW. Rejected rows come first, because an end's rejection follows from theirs.
func (e *evidence) uncured(attempt int64, after uint64) *events.Rejected {
	held := int64(0)
	if staged := e.trace.Staged; staged != nil && staged.Attempt == attempt {
		held = staged.Rows
	}
	var standing []events.Rejected
	for _, r := range e.rejections {
		if r.Attempt != attempt || r.Sequence <= after || r.Reason == events.StaleAttempt {
			continue
		}
		if r.Reason == events.Aborted {
			held = max(held, r.DroppedRows)
			continue
		}
		standing = append(standing, r)
		held = max(held, r.NextOffset)
	}
	slices.SortFunc(standing, func(a, b events.Rejected) int { return cmp.Compare(a.Sequence, b.Sequence) })
	// Rejected rows are cured once the attempt has got past the place where it stood.
	standing = slices.DeleteFunc(standing, func(r events.Rejected) bool {
		return r.Message == events.Rows && r.NextOffset != unknownOffset && r.NextOffset < held
	})
	if len(standing) == 0 {
		return nil
	}
	if i := slices.IndexFunc(standing, func(r events.Rejected) bool { return r.Message != events.End }); i >= 0 {
		return &standing[i]
	}
	return &standing[len(standing)-1]
}

// unknownOffset is the NextOffset of a rejection that is known only by its dead letter.
const unknownOffset = -1
