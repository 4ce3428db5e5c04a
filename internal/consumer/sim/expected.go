package sim

import (
	"time"

	"github.com/sinkworker/sinkworker/internal/consumer/model"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/partition"
)

// expected is one partition: what the model makes of its messages, and what workers have
// made durable so far.
type expected struct {
	id       partition.ID
	model    *model.Partition
	messages map[uint64]*acknowledged
	// waiting are the messages that the model had waiting when it last took one.
	waiting []uint64

	// staged is the highest position of a segment or an abort, and abortRemembered that of
	// an abort which has left staging.
	staged, abortRemembered uint64
	finalized, announced    bool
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
	e.messages[stored.Sequence] = m
	if e.id.Validate() != nil {
		return
	}
	before, wasFinalized := e.snapshot(), e.model.Outcome.Finalized
	e.model.Take(sent, stored.Sequence, stored.Time)
	m.after = e.snapshot()
	if m.after != before || e.model.Outcome.Finalized != wasFinalized {
		m.tookEffect = stored.Sequence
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
	case m.tookEffect > e.staged && !e.announced:
		return "its effect is neither staged nor finalized and announced"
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
