package sim

import (
	"slices"
	"time"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/testing/model"
)

// expected is one partition: what the model makes of its messages, and what workers have
// made durable so far.
type expected struct {
	id       partition.ID
	model    *model.Partition
	messages map[uint64]*acknowledged
	// waiting are the messages that the model had waiting when it last took one.
	waiting []uint64
	// last is its latest message, and completedBy the one with which the model finalized it.
	last, completedBy uint64

	// staged is the highest position of a segment or an abort, and aborted that of an abort.
	staged, aborted      uint64
	finalized, announced bool
	payload              string
	// recorded is the last action that the ledger has for it, and doomed means that it is to be deleted.
	recorded string
	doomed   bool
	// toBeDoomed is doomed before its extractor has begun.
	toBeDoomed bool
	// conflicted means that a payload lies in its folder whose end was lost or dropped, so that it
	// needs a new run ID.
	conflicted bool
	// parked are the runs of messages that have been parked.
	parked [][2]uint64

	// unsure means that the model no longer knows what must become of each message. Workers may
	// let a gap wait longer than it does, and an accident may lose or renumber messages. Only
	// a careful extractor's own checks hold then.
	unsure bool
	// lenientUpTo is the last message that workers may let wait longer.
	lenientUpTo uint64
	// setbacks counts the events on which an extractor should send the partition again.
	setbacks int
	// refused means that the store refuses some of its files, and extracting that its extractor
	// is not done.
	refused, extracting bool
}

// acknowledged is a message that the broker has stored.
type acknowledged struct {
	sent model.Message
	// after is the model's state once it had the message.
	after snapshot
	// tookEffect is the message with which this one changed that state, or 0.
	tookEffect uint64

	deadLettered, reported bool
}

type snapshot struct{ Attempt, Rows int }

func newExpected(customer string, gapTimeout time.Duration) *expected {
	id := partition.Parts{"ads", customer, "q", "2024-06-01", "2024-06-02T04:00:00.000Z"}.ID()
	return &expected{id: id, model: model.NewPartition(gapTimeout), messages: map[uint64]*acknowledged{}}
}

func (e *expected) String() string { return e.id.CustomerID }

func (e *expected) snapshot() snapshot { return snapshot{e.model.Attempt, len(e.model.Held)} }

// take gives the model a message that the broker has just stored.
func (e *expected) take(sent model.Message, stored events.Message) {
	m := &acknowledged{sent: sent}
	e.messages[stored.Sequence], e.last = m, stored.Sequence
	if e.id.Validate() != nil {
		return
	}
	before, wasFinalized := e.snapshot(), e.model.Outcome.Finalized
	e.model.Take(sent, stored.Sequence, stored.Time)
	m.after = e.snapshot()
	if m.after != before || e.model.Outcome.Finalized != wasFinalized {
		m.tookEffect = stored.Sequence
	}

	if e.model.Outcome.Finalized != wasFinalized {
		e.completedBy = stored.Sequence
	}

	var waiting []uint64
	for _, sequence := range append(e.waiting, stored.Sequence) {
		if e.model.Waits(sequence) {
			waiting = append(waiting, sequence)
		} else if sequence != stored.Sequence && e.reasonFor(sequence) == "" {
			e.messages[sequence].tookEffect = stored.Sequence
		}
	}
	e.waiting = waiting
}

// isSure reports whether the model knows what must become of each message.
func (e *expected) isSure() bool {
	for sequence, reason := range e.model.Outcome.Rejected {
		e.unsure = e.unsure || reason == events.MissingRows && sequence <= e.lenientUpTo
	}
	return !e.unsure
}

func (e *expected) isParked(sequence uint64) bool {
	return slices.ContainsFunc(e.parked, func(run [2]uint64) bool { return run[0] <= sequence && sequence <= run[1] })
}

// reasonFor returns why a message must be rejected, or "".
func (e *expected) reasonFor(sequence uint64) events.Reason {
	if e.id.Validate() != nil {
		return events.InvalidSubject
	}
	return e.model.Outcome.Rejected[sequence]
}

// lacksFor says what must still happen before the stream may lose a message, or "".
func (e *expected) lacksFor(sequence uint64) string {
	m, rejected := e.messages[sequence], e.reasonFor(sequence) != ""
	switch {
	case rejected && !m.deadLettered:
		return "it is not a dead letter yet"
	case rejected && m.sent.Kind == events.End && !m.reported:
		return "its rejection is not announced"
	case e.model.Waits(sequence):
		return "it waits behind a gap"
	case m.tookEffect > e.staged && !e.finalized:
		return "its effect is neither staged nor finalized"
	case m.sent.Kind == events.End && m.tookEffect != 0 && m.tookEffect == e.completedBy && !e.announced:
		return "the partition is not announced"
	}
	return ""
}

func (e *expected) mayFinalizeAs(payload string) bool {
	return e.model.Outcome.Finalized && payload == model.PayloadOf(e.model.Outcome.Rows)
}

func (e *expected) mayStage(position uint64, s snapshot) bool {
	m := e.messages[position]
	return m != nil && m.after == s
}
