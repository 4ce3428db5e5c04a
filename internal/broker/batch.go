package broker

import (
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/nats-io/nats.go"
)

const (
	// minBatch is where a batch starts to save syncs, for it takes a few of its own.
	minBatch = 6
	// maxBatch is within the broker's default limit of 1,000.
	maxBatch = 500
	// batchHeaders is more than the bytes that a batch adds to a message.
	batchHeaders = 128
	// batchTurns is how many requests may be under way before callers wait and gather.
	batchTurns = 4
)

// batcher joins concurrent publishes to one stream into atomic batches. A single
// broker syncs after each message, which would cap a program at a few hundred
// partitions a second on a busy disk, but only once after a batch.
//
// It has no goroutine. A caller that gets a turn sends all that is waiting, or else its own message.
type batcher struct {
	nc *nats.Conn
	// request sends one message, and returns the sequence that the stream answers with.
	request func(context.Context, *nats.Msg) (uint64, error)
	// enabled means that the stream is thought to take batches, and has no replicas. One that
	// has shares its syncs by itself.
	enabled atomic.Bool
	turns   chan struct{}

	mu      sync.Mutex
	waiting []*queuedMessage
}

type queuedMessage struct {
	*nats.Msg
	ctx context.Context
	// stored gets its sequence, or 0 if its batch failed.
	stored chan uint64
}

func (q *batcher) init(nc *nats.Conn, request func(context.Context, *nats.Msg) (uint64, error)) {
	q.nc, q.request, q.turns = nc, request, make(chan struct{}, batchTurns)
}

// publish is request, perhaps in a batch with other callers' messages. It leaves nothing to be
// sent after it has returned, which could follow the caller's next message.
func (q *batcher) publish(ctx context.Context, msg *nats.Msg) (uint64, error) {
	// The server may have been replaced by an older one since the stream was looked at.
	if !q.enabled.Load() || !batchesAreSafe(q.nc.ConnectedServerVersion()) {
		return q.request(ctx, msg)
	}
	mine := &queuedMessage{msg, ctx, make(chan uint64, 1)}
	q.add(mine)
	for turns := q.turns; ; {
		select {
		case sequence := <-mine.stored:
			if sequence == 0 {
				// One duplicate or refusal fails a whole batch. Alone, each gets its own answer.
				return q.request(ctx, msg)
			}
			return sequence, nil
		case <-ctx.Done():
			if !q.remove(mine) {
				<-mine.stored // Its batch is being given up too.
			}
			return 0, ctx.Err()
		case turns <- struct{}{}:
			batch := q.take(mine)
			if len(batch) == 1 {
				defer func() { <-q.turns }()
				return q.request(ctx, msg)
			}
			q.send(ctx, batch)
			<-q.turns
			turns = nil // The message has gone, in this batch or another's.
		}
	}
}

func (q *batcher) add(m *queuedMessage) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiting = append(q.waiting, m)
}

// remove reports whether m was still waiting.
func (q *batcher) remove(m *queuedMessage) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	i := slices.Index(q.waiting, m)
	if i >= 0 {
		q.waiting = slices.Delete(q.waiting, i, i+1)
	}
	return i >= 0
}

// take returns mine, and others if they are enough for a batch. If mine has gone it returns none.
func (q *batcher) take(mine *queuedMessage) []*queuedMessage {
	if !q.remove(mine) {
		return nil
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	others := min(len(q.waiting), maxBatch-1)
	if others+1 < minBatch {
		others = 0
	}
	batch := append([]*queuedMessage{mine}, q.waiting[:others]...)
	q.waiting = slices.Delete(q.waiting, 0, others)
	return batch
}

// send gives each message its outcome. The stream checks their numbers, stores all in a row or
// none, and acknowledges the last one alone. The batch fails if any of its callers gives up.
func (q *batcher) send(ctx context.Context, batch []*queuedMessage) {
	ctx, giveUp := context.WithCancel(ctx)
	defer giveUp()
	for _, m := range batch {
		defer context.AfterFunc(m.ctx, giveUp)()
	}
	var last uint64
	var err error
	id := rand.Text()
	for i := 0; i < len(batch) && err == nil; i++ {
		msg := &nats.Msg{Subject: batch[i].Subject, Header: maps.Clone(batch[i].Header), Data: batch[i].Data}
		msg.Header.Set("Nats-Batch-Id", id)
		msg.Header.Set("Nats-Batch-Sequence", strconv.Itoa(i+1))
		if i < len(batch)-1 {
			err = q.nc.PublishMsg(msg)
		} else {
			msg.Header.Set("Nats-Batch-Commit", "1")
			last, err = q.request(ctx, msg)
		}
	}
	if HasCode(err, codeNoBatches) {
		q.enabled.Store(false)
	}
	for i, m := range batch {
		if err == nil {
			m.stored <- last - uint64(len(batch)-1-i)
		} else {
			m.stored <- 0
		}
	}
}

// publishTogether is publish, perhaps in a batch.
func (b *Broker) publishTogether(ctx context.Context, q *batcher, msg *nats.Msg) error {
	publish := q.publish
	if b.acrossLeaf() { // The version of the stream's server does not show.
		publish = q.request
	}
	_, err := publish(ctx, msg)
	return err
}
