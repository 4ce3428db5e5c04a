package query

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/partition"
)

// Kind is what a fact says of a partition.
type Kind int

// The kinds, in the order in which a partition moves.
const (
	// Queued means that RAW holds messages of it.
	Queued Kind = iota + 1
	// Parked means that its messages wait in the store, and ParkedWhole that they have an end.
	Parked
	ParkedWhole
	// Staged means that it has rows in staging.
	Staged
	// Rejected means that a message of it was, and Aborted that its rows up to there were dropped.
	Rejected
	Aborted
	// Recorded means that the ledger or an event says that it was finalized.
	Recorded
	// Stored means that the store shows it as finalized, and Absent that the store does not.
	Stored
	Absent
	// Deleted means that its deletion is on record, and Deleting that a deletion is unfinished.
	Deleted
	Deleting
)

// Fact is one thing that one source says of a partition.
type Fact struct {
	Kind Kind
	// Sequence and Attempt are those of the message in RAW that it tells of, or of the last of
	// several. They are 0 if the source does not say.
	Sequence uint64
	Attempt  int64
	// Message is the kind of one that was rejected or aborted.
	Message events.Kind
	// Rows is how many were staged, or dropped, or held when a message was rejected.
	Rows int64
	// Reason and Detail are a rejection's. A deletion has a Reason and By, and parking a Detail.
	Reason, Detail, By string
	Time               time.Time
	// PrunedFor is that of a deletion's entry.
	PrunedFor partition.RunID
}

// unknownRows is the Rows of a rejected message that did not say where it belongs.
const unknownRows = -1

// facts are those on one partition, in no order. Some may be repeated.
type facts []Fact

// Judge returns the state that facts, in any order, amount to.
func Judge(id partition.ID, known []Fact) Whereabouts {
	all := facts(known)
	w := Whereabouts{Location: partition.Locate(id)}
	switch {
	case all.have(Deleted):
		all.judgeDeleted(&w)
	case all.have(Stored), all.have(Recorded) && !all.have(Absent):
		w.State = StateFinalized
	case all.have(Recorded):
		w.State, w.Detail = StateMissing, "it was finalized, and its files are gone; see sinkworker verify"
	case all.have(ParkedWhole):
		w.State, w.Detail = StateParked, all.latest(ParkedWhole).since()
	case all.have(Parked):
		all.judgeIncomplete(&w)
		if w.State == StateUnfinished || w.State == StateMissing {
			w.State, w.Reason, w.Detail = StateUnfinished, ReasonParked, "it has no acceptable end"
		}
		w.Detail += "; its messages have been parked " + all.latest(Parked).since()
	default:
		all.judgeIncomplete(&w)
	}
	return w
}

func (all facts) have(kind Kind) bool {
	return slices.ContainsFunc(all, func(f Fact) bool { return f.Kind == kind })
}

// latest returns the fact of a kind that is furthest in RAW, or the zero Fact.
func (all facts) latest(kind Kind) (last Fact) {
	for _, f := range all {
		if f.Kind == kind && f.Sequence >= last.Sequence {
			last = f
		}
	}
	return last
}

func (f Fact) since() string { return fmt.Sprintf("since %s: %s", instant(f.Time), f.Detail) }

func instant(t time.Time) string { return t.UTC().Format(time.RFC3339) }

// judgeDeleted has a partition finalized for as long as the store shows it so.
func (all facts) judgeDeleted(w *Whereabouts) {
	w.State = StateDeleted
	for _, f := range all {
		if f.Kind == Deleted {
			w.Reason, w.PrunedFor = cmp.Or(f.Reason, w.Reason), cmp.Or(f.PrunedFor, w.PrunedFor)
		}
		if f.Kind == Deleted && f.By != "" {
			w.Detail = fmt.Sprintf("by %s at %s", f.By, instant(f.Time))
		}
	}
	if all.have(Stored) {
		w.State = StateFinalized
	}
	if all.have(Stored) || all.have(Deleting) {
		w.Deleting = true
		w.Detail = fmt.Sprintf("its deletion%s is unfinished; finish it with `%s`", strings.TrimRight(" "+w.Detail, " "), finishDeleting(w.ID))
	}
}

func finishDeleting(id partition.ID) string {
	return "sinkworker delete " + id.Path() + " --reason 'finishing an earlier deletion' --yes"
}

// judgeIncomplete goes by the extractor's last try. That is what has come since the last abort
// or, if nothing has, what came before it, so that giving up does not hide a rejection.
func (all facts) judgeIncomplete(w *Whereabouts) {
	abort := all.latest(Aborted).Sequence
	lastTry := all.after(abort)
	gaveUp := abort != 0 && len(lastTry) == 0
	if gaveUp {
		lastTry = all.after(all.abortBeforeLastTry())
	}
	switch cause, rejected := lastTry.ofLatestAttempt().uncured(); {
	case rejected:
		w.State, w.Reason, w.Detail = StateRejected, cause.Reason, cause.Detail
	case gaveUp:
		w.State, w.Reason, w.Detail = StateAborted, string(events.Aborted), "an abort dropped its rows, and nothing has come since"
	case lastTry.have(Staged):
		staged := lastTry.latest(Staged)
		w.State = StateUnfinished
		w.Detail = fmt.Sprintf("attempt %d had %d rows staged at %s, and no acceptable end", staged.Attempt, staged.Rows, instant(staged.Time))
	case all.have(Queued):
		w.State, w.Detail = StateUnfinished, "its messages are queued"
	case len(lastTry) > 0:
		w.State, w.Detail = StateUnfinished, "it has no acceptable end"
	default:
		w.State, w.Detail = StateMissing, "nothing is known of it"
	}
}

// after returns the facts on messages that came after a place in RAW.
func (all facts) after(sequence uint64) facts {
	return slices.DeleteFunc(slices.Clone(all), func(f Fact) bool { return f.Sequence <= sequence })
}

// abortBeforeLastTry returns the place in RAW of the latest abort after which the extractor
// is seen to have sent more, or 0. A new try may have the number of the aborted one.
func (all facts) abortBeforeLastTry() (abort uint64) {
	var lastSign uint64
	for _, f := range all {
		sentRows := f.Kind == Aborted && f.Rows > 0
		if sentRows || (f.Kind == Rejected || f.Kind == Aborted) && f.Message != events.Abort {
			lastSign = max(lastSign, f.Sequence)
		}
	}
	for _, f := range all {
		if f.Kind == Aborted && f.Message == events.Abort && f.Sequence < lastSign {
			abort = max(abort, f.Sequence)
		}
	}
	return abort
}

func (all facts) ofLatestAttempt() facts {
	var latest int64
	for _, f := range all {
		latest = max(latest, f.Attempt)
	}
	return slices.DeleteFunc(slices.Clone(all), func(f Fact) bool { return f.Attempt != latest })
}

// uncured returns the rejection that stands in one attempt's way. Rejected rows come first,
// because an end's rejection follows from theirs.
func (all facts) uncured() (cause Fact, found bool) {
	attempt := slices.DeleteFunc(slices.Clone(all), func(f Fact) bool { return f.Reason == string(events.StaleAttempt) })
	var held int64
	for _, f := range attempt {
		held = max(held, f.Rows)
	}
	// Rejected rows are cured once the attempt has got past the place where it stood.
	standing := slices.DeleteFunc(attempt, func(f Fact) bool {
		return f.Kind != Rejected || f.Message == events.Rows && f.Rows != unknownRows && f.Rows < held
	})
	if len(standing) == 0 {
		return Fact{}, false
	}
	slices.SortFunc(standing, func(a, b Fact) int { return cmp.Compare(a.Sequence, b.Sequence) })
	if i := slices.IndexFunc(standing, func(f Fact) bool { return f.Message != events.End }); i >= 0 {
		return standing[i], true
	}
	return standing[len(standing)-1], true
}
