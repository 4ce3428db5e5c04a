package ops

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/sinkworker/sinkworker/internal/claim"
	"github.com/sinkworker/sinkworker/internal/deadletter"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/iterate"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/query"
)

// ErrNoLetter means that no dead letter has the sequence that was asked for.
var ErrNoLetter = errors.New("there is no dead letter")

// LetterFilter picks dead letters. Its zero value picks all.
type LetterFilter struct {
	Selection partition.Selection
	Reason    events.Reason
	// Before, unless zero, picks those that were received before it.
	Before time.Time
}

func (f LetterFilter) matches(summary events.LetterSummary) bool {
	return f.Selection.Matches(deadletter.PartitionOf(summary)) && (f.Reason == "" || f.Reason == summary.Reason) &&
		(f.Before.IsZero() || summary.Received.Before(f.Before))
}

// DeadLetters is the dead letters that an operator can reach.
type DeadLetters struct {
	// NoStore, unless nil, says why the workers' store is out of reach. The letters are
	// then only those in RAW_DLQ.
	NoStore error
	// PassedOver, unless nil, is told of each broken letter that is left out of a listing or a
	// replay. No filter can tell for sure that it was not meant.
	PassedOver func(events.LetterSummary)

	system  System
	letters *deadletter.Letters
}

// DeadLetters finds out where to look for dead letters. Listing them needs only the
// broker, so it may be done on a machine that lacks the store.
func (s System) DeadLetters(ctx context.Context) DeadLetters {
	if err := s.checkWorkersStore(ctx); err != nil {
		return DeadLetters{NoStore: err, system: s, letters: deadletter.New(s.Broker, nil)}
	}
	return DeadLetters{system: s, letters: deadletter.New(s.Broker, s.Sink.Store)}
}

func (s System) checkWorkersStore(ctx context.Context) error {
	if s.Sink == nil {
		return errors.New("the store does not answer")
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	if err := claim.Check(ctx, s.Broker, s.Sink); err != nil {
		return err
	}
	return s.Sink.CheckPresent(ctx)
}

// ResolveLatest is [query.System.LatestOnRecord], without the store if the letters must do without it.
func (d DeadLetters) ResolveLatest(ctx context.Context, sel partition.Selection) (partition.Selection, error) {
	system := query.System{Broker: d.system.Broker}
	if d.NoStore == nil {
		system.Sink = d.system.Sink
	}
	return system.LatestOnRecord(ctx, sel)
}

// List yields the dead letters that filter picks, oldest first, and those in RAW_DLQ
// before those in the store.
func (d DeadLetters) List(ctx context.Context, filter LetterFilter) iter.Seq2[events.LetterSummary, error] {
	return iterate.Only(d.letters.List(ctx, filter.Selection), func(summary events.LetterSummary) bool {
		picked := filter.matches(summary)
		if !picked && deadletter.IsBroken(summary) {
			d.passOver(summary)
		}
		return picked
	})
}

func (d DeadLetters) passOver(summary events.LetterSummary) {
	if d.PassedOver != nil {
		d.PassedOver(summary)
	}
}

// Get returns a dead letter whole, or ErrNoLetter. With deadletter.ErrBroken it returns the summary.
func (d DeadLetters) Get(ctx context.Context, sequence uint64) (events.DeadLetter, error) {
	letter, err := d.letters.Get(ctx, sequence)
	return letter, explainLetter(sequence, err)
}

func explainLetter(sequence uint64, err error) error {
	if errors.Is(err, deadletter.ErrNotFound) {
		return fmt.Errorf("%w %d; it may have been replayed or have expired, and `sinkworker dlq ls` lists the rest", ErrNoLetter, sequence)
	} else if err != nil {
		return fmt.Errorf("dead letter %d: %w", sequence, err)
	}
	return nil
}

// Drop removes letters for good, from RAW_DLQ and from the store, and yields each once it is gone.
// They are those with the sequences or, without any, those that filter picks.
func (d DeadLetters) Drop(ctx context.Context, sequences []uint64, filter LetterFilter) iter.Seq2[events.LetterSummary, error] {
	if err := d.system.Broker.CheckMayChange(ctx); err != nil {
		return iterate.Failure[events.LetterSummary](err)
	}
	return iterate.OneByOne(d.pick(ctx, sequences, filter), func(letter events.LetterSummary) (events.LetterSummary, error) {
		return letter, explainLetter(letter.Sequence, d.letters.Delete(ctx, letter))
	})
}

// pick yields the letters with some sequences, broken or not, once it has found them all. Without
// any sequence it is List.
func (d DeadLetters) pick(ctx context.Context, sequences []uint64, filter LetterFilter) iter.Seq2[events.LetterSummary, error] {
	if len(sequences) == 0 {
		return d.List(ctx, filter)
	}
	var picked []events.LetterSummary
	for _, sequence := range sequences {
		letter, err := d.Get(ctx, sequence)
		if err != nil && !errors.Is(err, deadletter.ErrBroken) {
			return iterate.Failure[events.LetterSummary](err)
		}
		picked = append(picked, letter.LetterSummary)
	}
	return iterate.Each(inSendingOrder(picked))
}
