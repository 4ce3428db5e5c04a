package broker

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
)

// A writer that gives up on its rows sends an abort next, which they must not follow.
func TestAMessageInAnothersBatchIsNotSentAfterItsCallerHasGivenUp(t *testing.T) {
	t.Parallel()
	b, _ := start(t)
	var q batcher
	var gaveUp atomic.Bool
	rider, giveUp := context.WithCancel(t.Context())
	defer giveUp()
	q.init(b.nc, func(ctx context.Context, msg *nats.Msg) (uint64, error) {
		if msg.Header.Get("Nats-Batch-Commit") == "" {
			return 1, ctx.Err()
		}
		giveUp()
		select {
		case <-ctx.Done():
		case <-time.After(10 * time.Second):
			t.Error("the batch holds up a caller that has given up")
		}
		time.Sleep(100 * time.Millisecond) // The commit is slow to leave.
		if gaveUp.Load() {
			t.Error("a caller returned before the commit of its message")
		}
		return 0, context.Canceled
	})
	q.enabled.Store(true)
	newMsg := func() *nats.Msg { return nats.NewMsg("raw.s.1.q.2024-06-01.2024-06-02T04:05:06.789Z.rows") }

	var riders sync.WaitGroup
	for range batchTurns {
		q.turns <- struct{}{}
	}
	for range minBatch {
		riders.Go(func() {
			if _, err := q.publish(rider, newMsg()); !errors.Is(err, context.Canceled) {
				t.Errorf("got %v", err)
			}
			gaveUp.Store(true)
		})
	}
	for waiting := 0; waiting < minBatch; time.Sleep(time.Millisecond) {
		q.mu.Lock()
		waiting = len(q.waiting)
		q.mu.Unlock()
	}
	leader := &queuedMessage{newMsg(), t.Context(), make(chan uint64, 1)}
	q.add(leader)
	q.send(t.Context(), q.take(leader))
	riders.Wait()
	if sequence := <-leader.stored; sequence != 0 {
		t.Errorf("a message of the failed batch got the sequence %d", sequence)
	}
}
