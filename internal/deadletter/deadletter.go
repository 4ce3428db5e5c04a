// Package deadletter keeps rejected messages whole: in RAW_DLQ while that has room, and
// otherwise in the store. A flood of them so takes a bounded part of the broker's disk.
package deadletter

import (
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/retry"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// ErrNotFound means that no dead letter has the sequence.
var ErrNotFound = retry.Final(errors.New("no such dead letter"))

// concurrentPuts bounds the copies of letters in memory, and the descriptors and
// connections to the store that a flood can keep from partitions.
const concurrentPuts = 8

// Letters is all dead letters, wherever they are. A letter is named by the sequence that
// its message had in RAW. It is safe for concurrent use, and its calls try once.
type Letters struct {
	broker *broker.Broker
	files  files
	puts   chan struct{}
}

// New returns the dead letters of a broker and of its workers' store.
// With a nil store they are only those in RAW_DLQ, and none may be put.
func New(b *broker.Broker, s store.Store) *Letters {
	return &Letters{broker: b, files: files{s}, puts: make(chan struct{}, concurrentPuts)}
}

// PutDeadLetter returns nil once the letter is durable. It may be repeated.
func (l *Letters) PutDeadLetter(ctx context.Context, letter events.DeadLetter) error {
	select {
	case l.puts <- struct{}{}:
		defer func() { <-l.puts }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if err := l.broker.AddDeadLetter(ctx, letter); !errors.Is(err, broker.ErrNoRoom) {
		return err
	}
	if err := l.files.put(ctx, letter); err != nil {
		return fmt.Errorf("%w, and the store did not take the letter: %w", broker.ErrNoRoom, err)
	}
	return nil
}

// Get returns a letter, or ErrNotFound.
func (l *Letters) Get(ctx context.Context, sequence uint64) (events.DeadLetter, error) {
	letter, err := l.broker.DeadLetter(ctx, sequence)
	if errors.Is(err, broker.ErrNoMessage) {
		return l.files.get(ctx, sequence)
	}
	return letter, err
}

// List yields each letter's summary once: first those in RAW_DLQ, in the order of their
// rejection, and then those in the store, by sequence. An error ends it.
func (l *Letters) List(ctx context.Context) iter.Seq2[events.LetterSummary, error] {
	return func(yield func(events.LetterSummary, error) bool) {
		// A worker that repeats another's work can put a letter in the other place.
		listed := map[uint64]bool{}
		for summary, err := range l.broker.DeadLetters(ctx) {
			if !yield(summary, err) || err != nil {
				return
			}
			listed[summary.Sequence] = true
		}
		for summary, err := range l.files.summaries(ctx) {
			if (err != nil || !listed[summary.Sequence]) && !yield(summary, err) {
				return
			}
		}
	}
}

// CountInStore returns how many letters did not fit RAW_DLQ, and their size.
func (l *Letters) CountInStore(ctx context.Context) (letters uint64, bytes int64, err error) {
	for file, err := range l.files.list(ctx) {
		if err != nil {
			return 0, 0, err
		}
		letters++
		bytes += file.Size
	}
	return letters, bytes, nil
}

// Delete removes a letter. A missing one is no error.
func (l *Letters) Delete(ctx context.Context, sequence uint64) error {
	if err := l.broker.DeleteDeadLetter(ctx, sequence); err != nil {
		return err
	}
	return l.files.delete(ctx, sequence)
}

// Expire deletes the store's letters that are past the age limit of RAW_DLQ.
func (l *Letters) Expire(ctx context.Context) error {
	cutoff, err := l.broker.DeadLetterCutoff(ctx)
	if err != nil {
		return err
	}
	return l.files.deleteBefore(ctx, cutoff)
}
