package consumer

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/sinkworker/sinkworker/internal/broker"
)

// Ready returns nil if the worker is able to work, and otherwise every reason why
// not. A worker that stands by for lack of shards is ready.
func (w *Worker) Ready(ctx context.Context) error {
	_, brokerErr := w.brokerCalls.trouble()
	if !w.broker.Conn().IsConnected() {
		brokerErr = errors.New("the broker is unreachable")
	}
	_, storageErr := w.storageCalls.trouble()
	if storageErr == nil {
		if err := w.sink.Ping(ctx); err != nil {
			storageErr = fmt.Errorf("storage is failing: %w", err)
		}
	}
	var workErr error
	if b := w.backlog.latest(); !w.joined.Load() {
		workErr = errors.New("the worker is starting or stopping")
	} else if b.stalled > 3*w.LeaseTimeout {
		workErr = fmt.Errorf("a backlog of %d messages has made no progress for %s", b.messages, b.stalled.Round(time.Second))
	}
	return errors.Join(brokerErr, storageErr, workErr)
}

// backlog is how far behind a worker is.
type backlog struct {
	shards, open int
	// messages counts those that are read and not handled, and all that the stream
	// holds beyond the worker's position, other workers' included.
	messages uint64
	// age is that of the oldest of them, and stalled the time since any moved.
	age, stalled time.Duration
}

type backlogMeter struct {
	mu       sync.Mutex
	current  backlog
	previous summary
	moved    time.Time
}

func (m *backlogMeter) measure(s summary, raw broker.Raw) {
	b, oldest := backlog{shards: s.shards, open: s.open, messages: s.queued}, s.oldest
	if read := max(s.position, raw.First-1); s.following && read < raw.Last {
		b.messages += raw.Last - read
		if oldest.IsZero() {
			if oldest = s.clock; oldest.Before(raw.FirstTime) {
				oldest = raw.FirstTime
			}
		}
	}
	if !oldest.IsZero() {
		b.age = max(raw.Now.Sub(oldest), 0)
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	// Reading on is progress only while nothing that was read is stuck.
	reading := s.queued == 0 && s.position != m.previous.position
	if b.messages == 0 || s.handled != m.previous.handled || reading || m.moved.IsZero() {
		m.moved = time.Now()
	}
	b.stalled = time.Since(m.moved)
	m.current, m.previous = b, s
}

func (m *backlogMeter) latest() backlog {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.current
}
