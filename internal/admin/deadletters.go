package admin

import (
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/codec"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/partition"
)

// ErrNoLetter means that no dead letter has the sequence that was asked for.
var ErrNoLetter = errors.New("there is no dead letter")

// LetterFilter picks dead letters. Its zero value picks all.
type LetterFilter struct {
	Selector partition.Selector
	Reason   events.Reason
}

func (f LetterFilter) matches(summary events.LetterSummary) bool {
	id, _, _ := events.ParseSubject(summary.Subject) // It spells out even an invalid identity.
	id.CustomerID = partition.BareCustomerID(id.CustomerID)
	return f.Selector.Matches(id) && (f.Reason == "" || f.Reason == summary.Reason)
}

// Letters yields the dead letters that filter picks, in the order of their rejection.
// So that a caller can show progress, it calls examined for each one that it looks at.
func Letters(ctx context.Context, b *broker.Broker, filter LetterFilter, examined func()) iter.Seq2[events.LetterSummary, error] {
	return only(b.DeadLetters(ctx), func(summary events.LetterSummary) bool {
		examined()
		return filter.matches(summary)
	})
}

// Letter returns a dead letter whole, or ErrNoLetter.
func Letter(ctx context.Context, b *broker.Broker, sequence uint64) (events.DeadLetter, error) {
	letter, err := b.DeadLetter(ctx, sequence)
	if errors.Is(err, broker.ErrNoMessage) {
		return letter, fmt.Errorf("%w %d; it may have been replayed or have expired, and `sinkworker dlq ls` lists the rest", ErrNoLetter, sequence)
	} else if err != nil {
		return letter, fmt.Errorf("dead letter %d: %w", sequence, err)
	}
	return letter, nil
}

// ReadableBody returns a letter's body with its Content-Encoding undone, if it has one
// and that works, and otherwise as it was sent.
func ReadableBody(letter events.DeadLetter) (body []byte, decompressed bool) {
	header, _ := events.ParseHeader(events.Rows, letter.Header)
	if !header.Encoding.Compresses() {
		return letter.Body, false
	}
	plain, bad := events.Inflate(new(codec.Inflater), header.Encoding, letter.Body)
	if bad != nil {
		return letter.Body, false
	}
	return plain, true
}
