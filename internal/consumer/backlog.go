package consumer

import (
	"sync"
	"time"

	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/consumer/dispatch"
)

// backlog is how far behind a worker is.
type backlog struct {
	shards, open, parked int
	// messages counts those that are read and not handled, and all that the stream
	// holds beyond the worker's position, other workers' included.
	messages uint64
	// age is that of the oldest of them, and stalled the time since any moved.
	age, stalled time.Duration
}

// backlogMeter keeps the latest backlog, and notices when it stops moving.
type backlogMeter struct {
	mu       sync.Mutex
	current  backlog
	previous dispatch.Summary
	// moved is when the backlog was last empty or made progress.
	moved time.Time
}

func (m *backlogMeter) measure(s dispatch.Summary, raw broker.Raw, now time.Time) {
	b, oldest := backlog{shards: s.Shards, open: s.Open, parked: s.Parked, messages: s.Queued}, s.Oldest
	if read := max(s.Position, raw.First-1); s.Following && read < raw.Last {
		b.messages += raw.Last - read
		if oldest.IsZero() {
			oldest = s.Clock
			if oldest.Before(raw.FirstTime) {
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
	reading := s.Queued == 0 && s.Position != m.previous.Position
	if b.messages == 0 || s.Handled != m.previous.Handled || reading || m.moved.IsZero() {
		m.moved = now
	}
	b.stalled = now.Sub(m.moved)
	m.current, m.previous = b, s
}

func (m *backlogMeter) latest() backlog {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.current
}
