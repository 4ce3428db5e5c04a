// Package deadletter keeps rejected messages whole: in RAW_DLQ while that has room and would
// keep them, and otherwise in the store. A flood of them so takes a bounded part of the broker's disk.
package deadletter

import (
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/iterate"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/retry"
	"github.com/sinkworker/sinkworker/internal/sched"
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
	stream stream
	files  files
	puts   sched.Limiter
}

// New returns the dead letters of a broker and of its workers' store.
// With a nil store they are only those in RAW_DLQ, and none may be put.
func New(b *broker.Broker, s store.Store) *Letters {
	return &Letters{broker: b, stream: stream{chunks{b}}, files: files{s}, puts: sched.NewLimiter(sched.System{}, concurrentPuts)}
}

// PutDeadLetter returns nil once the letter is durable. It may be repeated.
func (l *Letters) PutDeadLetter(ctx context.Context, letter events.DeadLetter) error {
	if err := l.puts.Acquire(ctx); err != nil {
		return err
	}
	defer l.puts.Release()
	if err := l.stream.put(ctx, letter); !errors.Is(err, broker.ErrNoRoom) {
		return err
	}
	if err := l.files.put(ctx, letter); err != nil {
		return fmt.Errorf("%w, and the store did not take the letter: %w", broker.ErrNoRoom, err)
	}
	return nil
}

// Get returns a letter, or ErrNotFound. With ErrBroken it returns the summary that says why.
// It may have to list the name of every letter in the store.
func (l *Letters) Get(ctx context.Context, sequence uint64) (events.DeadLetter, error) {
	return l.get(ctx, anyFiling, sequence)
}

// Read is Get for a letter that was listed, and goes straight to it.
func (l *Letters) Read(ctx context.Context, listed events.LetterSummary) (events.DeadLetter, error) {
	return l.get(ctx, whereIs(listed), listed.Sequence)
}

func (l *Letters) get(ctx context.Context, f filing, sequence uint64) (events.DeadLetter, error) {
	letter, err := l.stream.get(ctx, f, sequence)
	switch {
	case errors.Is(err, ErrNotFound):
		letter, err = l.files.get(ctx, f, sequence)
	case err == nil:
		letter, err = l.wholeIfStored(ctx, f, letter)
	}
	if err == nil && IsBroken(letter.LetterSummary) {
		err = fmt.Errorf("%w: %s", ErrBroken, letter.Detail)
	}
	return letter, err
}

// wholeIfStored returns the store's copy in place of a broken letter of RAW_DLQ, if it has more of it.
// A stream that fills up in the middle of a letter keeps the chunks that it has taken.
func (l *Letters) wholeIfStored(ctx context.Context, f filing, letter events.DeadLetter) (events.DeadLetter, error) {
	if !IsBroken(letter.LetterSummary) {
		return letter, nil
	}
	stored, err := l.files.get(ctx, f, letter.Sequence)
	switch {
	case errors.Is(err, ErrNotFound), stored.Reason == Damaged && stored.Size <= letter.Size:
		return letter, nil
	case stored.Reason == Unreadable:
		letter.Rejection = stored.Rejection // The file may be whole.
		return letter, nil
	default:
		return stored, err
	}
}

// List yields the summary of each letter that sel picks, and of each broken one that it may, once:
// first those in RAW_DLQ, in the order of their rejection, and then those in the store, by
// sequence. Of the other letters it reads only those of format 1, and those that a range of
// dates alone rules out. An error ends it.
func (l *Letters) List(ctx context.Context, sel partition.Selection) iter.Seq2[events.LetterSummary, error] {
	return iterate.Only(l.search(ctx, searchFor(sel.Selector)), func(summary events.LetterSummary) bool {
		return sel.Matches(PartitionOf(summary)) || IsBroken(summary) && summary.Subject == ""
	})
}

func (l *Letters) search(ctx context.Context, search filing) iter.Seq2[events.LetterSummary, error] {
	return func(yield func(events.LetterSummary, error) bool) {
		// A worker that repeats another's work can put a letter in the other place.
		listed := map[uint64]bool{}
		for letter, err := range l.stream.all(ctx, search) {
			if err == nil {
				letter, err = l.wholeIfStored(ctx, search, letter)
			}
			if err == nil && listed[letter.Sequence] {
				continue
			}
			if !yield(letter.LetterSummary, err) || err != nil {
				return
			}
			listed[letter.Sequence] = true
		}
		for at, err := range l.files.search(ctx, search) {
			var summary events.LetterSummary
			if err == nil && listed[at.sequence] {
				continue
			} else if err == nil {
				summary, err = l.files.summary(ctx, at)
			}
			if errors.Is(err, ErrNotFound) {
				continue // It was replayed, or expired, since the listing.
			}
			if !yield(summary, err) || err != nil {
				return
			}
			listed[at.sequence] = true
		}
	}
}

// CountInStore returns how many letters are in the store, and their size.
func (l *Letters) CountInStore(ctx context.Context) (letters uint64, bytes int64, err error) {
	for file, err := range l.files.listBelow(ctx, unfiledDir, filedDir) {
		if err != nil {
			return 0, 0, err
		}
		letters++
		bytes += file.size
	}
	return letters, bytes, nil
}

// Delete removes a letter that was listed or got. A missing one is no error.
func (l *Letters) Delete(ctx context.Context, letter events.LetterSummary) error {
	f := whereIs(letter)
	if err := l.stream.delete(ctx, f, letter.Sequence); err != nil {
		return err
	}
	return l.files.delete(ctx, f, letter.Sequence)
}
