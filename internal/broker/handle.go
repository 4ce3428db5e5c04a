package broker

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"math"
	"slices"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/iterate"
)

// Handle makes requests of one stream's leader. Features build their own requests on it.
// It is not for RAW, whose messages may be too large for a reply.
type Handle struct {
	b    *Broker
	name string
}

// Handle returns the handle of a stream, which need not exist.
func (b *Broker) Handle(stream string) Handle { return Handle{b, stream} }

// Info returns the stream's settings and state.
func (h Handle) Info(ctx context.Context) (*jetstream.StreamInfo, error) {
	return h.b.streamInfo(ctx, h.name)
}

func (h Handle) get(ctx context.Context, req getRequest) (events.Stored, error) {
	m, err := h.b.get(ctx, h.name, req)
	return events.Stored{Sequence: m.Sequence, Time: m.Time, Subject: m.Subject, Body: m.Data}, err
}

// At returns the message at a sequence, or ErrNoMessage.
func (h Handle) At(ctx context.Context, sequence uint64) (events.Stored, error) {
	return h.get(ctx, getRequest{Sequence: sequence})
}

// Last returns the last message that a filter takes, or ErrNoMessage.
func (h Handle) Last(ctx context.Context, filter string) (events.Stored, error) {
	return h.get(ctx, getRequest{LastFor: filter})
}

// End is the last sequence of a Scan that goes on for as long as there are messages.
const End = math.MaxUint64

// Scan yields, in order, the messages from first to last that a filter takes. It makes a
// request for each, and no consumer, so any user who may look can call it.
func (h Handle) Scan(ctx context.Context, filter string, first, last uint64) iter.Seq2[events.Stored, error] {
	return func(yield func(events.Stored, error) bool) {
		for next := max(first, 1); next <= last; {
			m, err := h.get(ctx, getRequest{Sequence: next, NextFor: filter})
			if errors.Is(err, ErrNoMessage) || m.Sequence > last || !yield(m, err) || err != nil {
				return
			}
			next = m.Sequence + 1
		}
	}
}

// Subjects returns the subjects that a filter takes, in no order. It reads no message, unless
// their list is too long for a leaf node.
func (h Handle) Subjects(ctx context.Context, filter string) ([]string, error) {
	listed, err := h.b.listSubjects(ctx, h.name, filter)
	if errors.Is(err, errNeedsConsumer) {
		return iterate.Collect(iterate.OneByOne(h.Scan(ctx, filter, 1, End), func(m events.Stored) (string, error) { return m.Subject, nil }))
	}
	return slices.Collect(maps.Keys(listed)), err
}

// Count returns how many messages the filters take. No two of them may overlap.
func (h Handle) Count(ctx context.Context, filters ...string) (uint64, error) {
	return h.b.count(ctx, h.name, 1, filters...)
}

// Delete removes the message at a sequence, unless it is gone.
func (h Handle) Delete(ctx context.Context, sequence uint64) error {
	_, err := request(ctx, h.b, TransferTimeout, "STREAM.MSG.DELETE."+h.name, getRequest{Sequence: sequence})
	if err == nil {
		return nil
	}
	if _, lookErr := h.At(ctx, sequence); errors.Is(lookErr, ErrNoMessage) {
		return nil
	}
	return fmt.Errorf("removing a message of %s, which takes the right to STREAM.MSG.DELETE.%[1]s: %w", h.name, err)
}

// Purge removes messages.
func (h Handle) Purge(ctx context.Context, req jetstream.StreamPurgeRequest) error {
	return h.b.purge(ctx, h.name, req)
}
