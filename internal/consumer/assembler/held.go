package assembler

import (
	"sync/atomic"

	"github.com/sinkworker/sinkworker/internal/events"
)

// heldBudget is the memory that all assemblers have for messages that wait behind gaps.
type heldBudget struct {
	limit int64
	used  atomic.Int64
}

// heldMessages keeps one partition's waiting messages, as far as the budget allows. The
// others are read from the stream again when they are needed.
type heldMessages struct {
	budget     *heldBudget
	bySequence map[uint64]*events.Message
}

func (h *heldMessages) add(msg events.Message) {
	size := msg.Footprint()
	if h.budget.used.Add(size) > h.budget.limit {
		h.budget.used.Add(-size)
		return
	}
	if h.bySequence == nil {
		h.bySequence = map[uint64]*events.Message{}
	}
	h.bySequence[msg.Sequence] = &msg
}

// remove returns nil if the message was not kept.
func (h *heldMessages) remove(sequence uint64) *events.Message {
	msg := h.bySequence[sequence]
	if msg != nil {
		delete(h.bySequence, sequence)
		h.budget.used.Add(-msg.Footprint())
	}
	return msg
}

func (h *heldMessages) clear() {
	for sequence := range h.bySequence {
		h.remove(sequence)
	}
}
