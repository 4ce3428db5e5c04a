package loaders

import (
	"context"
	"iter"
	"time"

	"github.com/sinkworker/sinkworker/internal/events"
)

// Stream is a way to read RAW_EVENTS. Its calls try once.
type Stream interface {
	EventStream(ctx context.Context) (events.Stream, error)
	// Events yields, in order, the messages from first to last that a filter takes.
	Events(ctx context.Context, filter string, first, last uint64) iter.Seq2[events.Stored, error]
}

// mark is the end of RAW_EVENTS at some moment. A stream that was deleted or restored gives its
// sequences out again, so one means something only while the stream continues a mark.
type mark struct {
	Created  time.Time `json:"stream_created_at"`
	Sequence uint64    `json:"sequence"`
	Stored   time.Time `json:"stored_at,omitzero"`
}

func markOf(state events.Stream) mark { return mark{state.Created, state.Last, state.LastStored.UTC()} }

// continuesIn reports whether the stream, which has a state, has had no other history since the mark.
func (m mark) continuesIn(ctx context.Context, stream Stream, state events.Stream) (bool, error) {
	switch {
	case !m.Created.Equal(state.Created) || state.Last < m.Sequence:
		return false, nil
	case m.Stored.IsZero() || m.Stored.Equal(state.LastStored):
		return true, nil
	}
	for event, err := range stream.Events(ctx, ">", m.Sequence, m.Sequence) {
		return event.Time.Equal(m.Stored), err
	}
	return true, nil // That event is gone, and nothing is concluded from one that is.
}
