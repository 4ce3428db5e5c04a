package history

import (
	"context"
	"maps"
	"slices"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/parking"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// mover parks messages in bulk, within a bound on memory.
type mover struct {
	store store.Store
	// copiesAfter is the stream's last sequence if there has been a rescue since it began, and otherwise 0.
	copiesAfter uint64

	pending map[string][]events.Message
	bytes   int64
	seen    map[string]bool
}

func (m *mover) add(ctx context.Context, msg events.Message) error {
	const budget = 32 << 20
	m.pending[msg.Partition()] = append(m.pending[msg.Partition()], msg)
	m.bytes += msg.Footprint()
	if m.bytes < budget {
		return nil
	}
	return m.flush(ctx)
}

func (m *mover) flush(ctx context.Context) error {
	for _, subject := range slices.Sorted(maps.Keys(m.pending)) {
		id, _, _ := events.ParseSubject(m.pending[subject][0].Subject) // Run has checked it.
		log, err := parking.Open(ctx, m.store, id)
		if err != nil {
			return err
		}
		messages, err := m.withoutCopies(ctx, log, m.pending[subject])
		if err == nil && len(messages) > 0 {
			err = log.Adopt(ctx, "its messages were rescued from a stream that had to be replaced", messages)
		}
		if err != nil {
			return err
		}
		m.seen[subject] = true
	}
	clear(m.pending)
	m.bytes = 0
	return nil
}

// withoutCopies drops the messages that the log has under the sequences of an earlier rescue.
func (m *mover) withoutCopies(ctx context.Context, log *parking.Log, messages []events.Message) ([]events.Message, error) {
	if m.copiesAfter == 0 || messages[0].Sequence > m.copiesAfter {
		return messages, nil
	}
	parked := map[int64]bool{} // By timestamp, which a message keeps.
	for after := m.copiesAfter; ; {
		copies, err := log.After(ctx, after)
		if err != nil || len(copies) == 0 {
			return slices.DeleteFunc(messages, func(msg events.Message) bool { return parked[msg.Time.UnixNano()] }), err
		}
		for _, msg := range copies {
			after, parked[msg.Time.UnixNano()] = msg.Sequence, true
		}
	}
}
