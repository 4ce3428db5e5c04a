package consumer

import (
	"slices"
	"time"

	"github.com/sinkworker/sinkworker/internal/events"
)

// style is how an attempt's rows say where they belong.
type style string

const (
	numbered   style = "numbered"
	unnumbered style = "unnumbered"
)

// maxWaiting is how many rows messages of one partition may wait behind gaps.
const maxWaiting = 100_000

// assembly is the state of one partition: a function of its messages and their
// timestamps alone, so that whoever reads them reaches the same decisions.
type assembly struct {
	gapTimeout time.Duration

	attemptState
	// applied is the sequence of the latest message.
	applied uint64
	waiting waitlist
	// rejoining are the messages up to applied that were waiting when the state was
	// staged, in order. They wait again as they are read again.
	rejoining []uint64
	// unstaged is the first message whose effect on this state is not yet durable,
	// or 0.
	unstaged uint64
	// sealed is set once the partition is finalized.
	sealed *seal

	steps []step
}

type attemptState struct {
	attempt int64
	rows    int64
	style   style // empty until the attempt has a rows message
	// firstRow is the digest of a numbered attempt's row 0.
	firstRow string
	// spoiled is the answer to every further message of the attempt, or nil.
	spoiled *events.Rejection
}

// holdsBack returns the first message that the stream must keep for this
// partition, or 0.
func (a *assembly) holdsBack() uint64 {
	if oldest := a.waiting.oldest(); oldest != nil {
		return earliest(a.unstaged, oldest.sequence)
	}
	return a.unstaged
}

// earliest returns the lower of two sequences, of which 0 is none.
func earliest(a, b uint64) uint64 {
	if a == 0 || b != 0 && b < a {
		return b
	}
	return a
}

// deadline returns the broker's time after which expire has work, if any.
func (a *assembly) deadline() time.Time {
	if oldest := a.waiting.oldest(); oldest != nil {
		return oldest.time.Add(a.gapTimeout)
	}
	return time.Time{}
}

// apply takes the partition's next message. The steps are valid until the next
// call.
func (a *assembly) apply(m input) []step {
	a.steps = a.steps[:0]
	switch {
	case a.sealed != nil:
		a.applySealed(m)
	case m.sequence <= a.applied:
		a.replay(m)
	default:
		a.expireBefore(m.time)
		a.applied, a.rejoining = m.sequence, nil
		a.applyNew(m)
	}
	return a.steps
}

// expire takes the news that every message up to the broker's time now has been
// applied.
func (a *assembly) expire(now time.Time) []step {
	a.steps = a.steps[:0]
	a.expireBefore(now)
	return a.steps
}

func (a *assembly) expireBefore(now time.Time) {
	for m := a.waiting.oldest(); m != nil && now.After(a.deadline()); m = a.waiting.oldest() {
		a.rejectWaiting(m, a.gapTimedOut())
	}
}

// replay takes a message whose effect is part of the resumed state.
func (a *assembly) replay(m input) {
	i, wasWaiting := slices.BinarySearch(a.rejoining, m.sequence)
	if wasWaiting {
		a.wait(m)
		i++
	}
	a.rejoining = a.rejoining[i:]
}

func (a *assembly) applyNew(m input) {
	switch {
	case m.defect != nil:
		a.applyDefective(m)
	case m.kind == events.Abort:
		a.applyAbort(m)
	case m.Attempt < a.attempt:
		a.reject(m, stale(m.Attempt, a.attempt))
	default:
		a.advanceTo(m)
		switch {
		case a.spoiled != nil:
			a.reject(m, a.spoiled)
		case m.kind == events.Rows:
			a.applyRows(m)
		default:
			a.applyEnd(m)
		}
	}
}

// advanceTo begins the message's attempt if it is a higher one.
func (a *assembly) advanceTo(m input) {
	if m.Attempt <= a.attempt {
		return
	}
	a.rejectAllWaiting(stale(a.attempt, m.Attempt))
	a.attemptState = attemptState{attempt: m.Attempt}
	a.changed(m.sequence)
	a.steps = append(a.steps, step{action: beginAttempt, sequence: m.sequence, attempt: m.Attempt})
}

func (a *assembly) applyDefective(m input) {
	lostItsPlace := m.kind == events.Rows && !m.Numbered
	switch {
	case !lostItsPlace:
		a.reject(m, m.defect) // It can be sent again, so it changes nothing.
	case m.BadAttempt && a.style != unnumbered, !m.BadAttempt && m.Attempt < a.attempt:
		a.reject(m, m.defect) // Its place was not in this attempt.
	default:
		a.advanceTo(m)
		a.reject(m, alsoSpoils(m.defect))
		a.spoil(m, lostPlace(a.attempt, m.defect.Reason))
	}
}

func (a *assembly) applyAbort(m input) {
	if m.Attempt < a.attempt {
		return // Its rows are gone already.
	}
	a.rejectAllWaiting(aborted(m.Attempt))
	// The step makes this state durable.
	a.attemptState, a.unstaged = attemptState{}, 0
	a.steps = append(a.steps, step{action: abortAttempt, sequence: m.sequence, attempt: m.Attempt, rejection: aborted(m.Attempt)})
}

func (a *assembly) applyRows(m input) {
	if a.style == "" {
		a.style = styleOf(m)
		a.changed(m.sequence)
	}
	switch {
	case a.style != styleOf(m):
		m.defect = mixedStyles(a.attempt, a.style)
		a.applyDefective(m)
	case m.Numbered && m.Offset > a.rows && len(a.waiting.byOffset) >= maxWaiting:
		a.reject(m, a.gapOverflowed())
	case m.Numbered && m.Offset > a.rows:
		a.wait(m)
	case m.digest != "" && a.firstRow != "" && m.digest != a.firstRow:
		a.reject(m, refetched(a.attempt))
		a.spoil(m, refetched(a.attempt))
	default:
		if m.digest != "" {
			a.firstRow = m.digest
		}
		a.append(m)
		for next := a.waiting.lowest(); next != nil && next.Offset <= a.rows; next = a.waiting.lowest() {
			a.stopWaiting(next)
			if !a.append(next.input) {
				a.steps = append(a.steps, step{action: dropMessage, sequence: next.sequence})
			}
		}
		if end := a.waiting.end; end != nil && end.count <= a.rows {
			a.stopWaiting(end)
			a.judge(end.input)
		}
	}
}

func styleOf(m input) style {
	if m.Numbered {
		return numbered
	}
	return unnumbered
}

// append takes those of the message's rows that are new, and reports whether
// there were any.
func (a *assembly) append(m input) bool {
	var skip int64
	if m.Numbered {
		skip = a.rows - m.Offset
	}
	if skip >= m.count {
		return false
	}
	a.rows += m.count - skip
	a.changed(m.sequence)
	a.steps = append(a.steps, step{action: appendRows, sequence: m.sequence, offset: skip})
	return true
}

func (a *assembly) applyEnd(m input) {
	switch earlier := a.waiting.end; {
	case earlier == nil:
	case earlier.count != m.count || earlier.digest != m.digest:
		a.rejectWaiting(earlier, superseded(earlier.input, m))
	case !m.HasAttempt: // It cannot wait, so it replaces nothing.
	case earlier.body == m.body:
		return // A repeat must not put off the verdict.
	default:
		a.stopWaiting(earlier)
		a.steps = append(a.steps, step{action: dropMessage, sequence: earlier.sequence})
	}
	if m.HasAttempt && m.count > a.rows {
		a.wait(m)
	} else {
		a.judge(m)
	}
}

// judge decides on an end that waits for nothing. The sink checks its digest.
func (a *assembly) judge(end input) {
	if beyond := a.waiting.lowest(); end.count != a.rows || beyond != nil {
		a.reject(end, a.wrongCount(end, beyond))
		return
	}
	a.steps = append(a.steps, step{action: finalizePartition, sequence: end.sequence, attempt: a.attempt})
}

func (a *assembly) spoil(m input, answer *events.Rejection) {
	if a.spoiled == nil {
		a.spoiled = answer
		a.changed(m.sequence)
		a.rejectAllWaiting(answer)
	}
}

func (a *assembly) wait(m input) {
	a.waiting.add(m)
	a.steps = append(a.steps, step{action: holdMessage, sequence: m.sequence})
}

// stopWaiting goes on holding the message back until the state is staged. Later
// messages were judged in its presence, and must never be replayed without it.
func (a *assembly) stopWaiting(m *waiter) {
	a.waiting.remove(m)
	a.changed(m.sequence)
}

func (a *assembly) rejectWaiting(m *waiter, why *events.Rejection) {
	a.stopWaiting(m)
	a.reject(m.input, why)
}

func (a *assembly) rejectAllWaiting(why *events.Rejection) {
	for m := a.waiting.oldest(); m != nil; m = a.waiting.oldest() {
		a.rejectWaiting(m, why)
	}
}

func (a *assembly) reject(m input, why *events.Rejection) {
	held := a.rows
	if m.Attempt > a.attempt && a.sealed == nil {
		held = 0 // The rows are an earlier attempt's.
	}
	a.steps = append(a.steps, step{action: rejectMessage, sequence: m.sequence, attempt: m.Attempt, offset: held, rejection: why})
}

func (a *assembly) changed(sequence uint64) { a.unstaged = earliest(a.unstaged, sequence) }
