package broker

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sinkworker/sinkworker/internal/events"
)

// A dead letter's chunks have the subjects dlq.<sequence in RAW>.<index>. The
// stream keeps one message a subject, so storing a letter again replaces it.
const deadLetterPrefix = "dlq."

func chunkSubject(sequence uint64, index int) string {
	return fmt.Sprintf("%s%d.%d", deadLetterPrefix, sequence, index)
}

// ErrNoRoom means that RAW_DLQ cannot take a dead letter.
var ErrNoRoom = errors.New(DeadLettersStream + " is full")

// AddDeadLetter stores a rejected message in RAW_DLQ, or returns ErrNoRoom. A stream
// that is known to be full is not sent the letter.
func (b *Broker) AddDeadLetter(ctx context.Context, letter events.DeadLetter) error {
	chunkSize := int(b.nc.MaxPayload() / 2)
	if fits, err := b.letterRoom.take(ctx, int64(letter.ChunkedSize(chunkSize))); err != nil {
		return err
	} else if !fits {
		return ErrNoRoom
	}
	// The first chunk goes last, so that a letter that is listed is whole.
	for index, chunk := range slices.Backward(letter.Chunks(chunkSize)) {
		body, err := chunk.Encode()
		if err != nil {
			return err
		}
		_, err = b.publish(ctx, transferTimeout, &nats.Msg{Subject: chunkSubject(letter.Sequence, index), Data: body})
		if hasCode(err, codeStreamFull, codeServerFull, codeAccountFull) {
			b.letterRoom.exhaust(ctx)
			return fmt.Errorf("%w: %w", ErrNoRoom, err)
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (b *Broker) measureLetterRoom(ctx context.Context) (int64, error) {
	info, err := b.streamInfo(ctx, DeadLettersStream)
	if err != nil {
		return 0, err
	}
	return sizeOr(info, b.standIns.Load().deadLetters) - int64(info.State.Bytes), nil
}

// DeadLetterCutoff returns a time such that dead letters stored before it are past the
// age limit of RAW_DLQ. It is zero if there is no limit.
func (b *Broker) DeadLetterCutoff(ctx context.Context) (time.Time, error) {
	info, err := b.streamInfo(ctx, DeadLettersStream)
	if err != nil || info.Config.MaxAge == 0 {
		return time.Time{}, err
	}
	// Either clock may be wrong, and the earlier one deletes less.
	now := slices.MinFunc([]time.Time{info.TimeStamp, time.Now()}, time.Time.Compare)
	return now.Add(-info.Config.MaxAge), nil
}

// DeadLetters yields the summary of each dead letter that was stored before the
// call, oldest first.
func (b *Broker) DeadLetters(ctx context.Context) iter.Seq2[events.LetterSummary, error] {
	return func(yield func(events.LetterSummary, error) bool) {
		info, err := b.streamInfo(ctx, DeadLettersStream)
		if err != nil {
			yield(events.LetterSummary{}, err)
			return
		}
		for next := uint64(1); ; {
			stored, err := b.get(ctx, DeadLettersStream, getRequest{Sequence: next, NextFor: deadLetterPrefix + "*.0"})
			if errors.Is(err, ErrNoMessage) || stored.Sequence > info.State.LastSeq {
				return
			}
			var chunk events.Chunk
			if err == nil {
				chunk, err = events.ParseChunk(stored.Data)
			}
			if !yield(chunk.LetterSummary, err) || err != nil {
				return
			}
			next = stored.Sequence + 1
		}
	}
}

// CountDeadLetters returns the number of dead letters.
func (b *Broker) CountDeadLetters(ctx context.Context) (uint64, error) {
	return b.count(ctx, DeadLettersStream, 1, deadLetterPrefix+"*.0")
}

// DeadLetter returns the letter of the message that had a sequence in RAW, or
// ErrNoMessage.
func (b *Broker) DeadLetter(ctx context.Context, sequence uint64) (events.DeadLetter, error) {
	var chunks []events.Chunk
	for {
		stored, err := b.get(ctx, DeadLettersStream, getRequest{LastFor: chunkSubject(sequence, len(chunks))})
		if err != nil {
			return events.DeadLetter{}, err
		}
		chunk, err := events.ParseChunk(stored.Data)
		if err != nil {
			return events.DeadLetter{}, err
		}
		if chunks = append(chunks, chunk); chunk.Offset+len(chunk.Part) >= chunk.Size {
			return events.JoinChunks(chunks)
		}
	}
}

// DeleteDeadLetter removes a dead letter.
func (b *Broker) DeleteDeadLetter(ctx context.Context, sequence uint64) error {
	return b.purge(ctx, DeadLettersStream, jetstream.StreamPurgeRequest{Subject: fmt.Sprintf("%s%d.*", deadLetterPrefix, sequence)})
}
