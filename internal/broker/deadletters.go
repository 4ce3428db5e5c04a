package broker

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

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

// PutDeadLetter stores a rejected message in RAW_DLQ.
func (b *Broker) PutDeadLetter(ctx context.Context, letter events.DeadLetter) error {
	// The first chunk goes last, so that a letter that is listed is whole.
	for index, chunk := range slices.Backward(letter.Chunks(int(b.nc.MaxPayload() / 2))) {
		body, err := chunk.Encode()
		if err != nil {
			return err
		}
		if _, err := b.publish(ctx, transferTimeout, &nats.Msg{Subject: chunkSubject(letter.Sequence, index), Data: body}); err != nil {
			return err
		}
	}
	return nil
}

// DeadLetters yields the summary of each dead letter that was stored before the
// call, oldest first.
func (b *Broker) DeadLetters(ctx context.Context) iter.Seq2[events.LetterSummary, error] {
	return func(yield func(events.LetterSummary, error) bool) {
		stream, err := b.js.Stream(ctx, DeadLettersStream)
		if err != nil {
			yield(events.LetterSummary{}, fmt.Errorf("stream %s: %w", DeadLettersStream, err))
			return
		}
		for next := uint64(1); ; {
			stored, err := b.get(ctx, DeadLettersStream, getRequest{Sequence: next, NextFor: deadLetterPrefix + "*.0"})
			if errors.Is(err, ErrNoMessage) || stored.Sequence > stream.CachedInfo().State.LastSeq {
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
	stream, err := b.js.Stream(ctx, DeadLettersStream)
	if err != nil {
		return 0, fmt.Errorf("stream %s: %w", DeadLettersStream, err)
	}
	// A new consumer is told how many messages match its filter.
	consumer, err := stream.CreateConsumer(ctx, jetstream.ConsumerConfig{
		FilterSubject: deadLetterPrefix + "*.0", AckPolicy: jetstream.AckNonePolicy, MemoryStorage: true, Replicas: 1,
	})
	if err != nil {
		return 0, err
	}
	info := consumer.CachedInfo()
	return info.NumPending, stream.DeleteConsumer(ctx, info.Name)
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
