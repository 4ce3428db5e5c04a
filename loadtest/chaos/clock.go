package chaos

import (
	"context"
	"sync"
	"time"
)

// clock tells a schedule's time. It stands still while the broker recovers, and for
// the accident, so that neither swallows the rest of the traffic and the faults.
type clock struct {
	mu       sync.Mutex
	zero     time.Time
	pausedAt time.Time
	pauses   int
}

func startClock() *clock { return &clock{zero: time.Now()} }

func (c *clock) now() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.pauses == 0 {
		return time.Since(c.zero)
	}
	return c.pausedAt.Sub(c.zero)
}

// pause stops the clock until resume is called. Pauses may overlap.
func (c *clock) pause() (resume func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.pauses == 0 {
		c.pausedAt = time.Now()
	}
	c.pauses++
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.pauses--
		if c.pauses == 0 {
			c.zero = c.zero.Add(time.Since(c.pausedAt))
		}
	}
}

// await returns nil once the clock has reached t.
func (c *clock) await(ctx context.Context, t time.Duration) error {
	for ctx.Err() == nil && c.now() < t {
		sleep(ctx, max(t-c.now(), 5*time.Millisecond))
	}
	return context.Cause(ctx)
}

// sleep returns after d of real time, or when ctx ends.
func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

// outages knows when a worker had a reason to find the broker or storage
// unreachable.
type outages struct {
	mu      sync.Mutex
	open    int
	lastEnd time.Time
}

func (o *outages) begin() (end func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.open++
	return func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.open--
		o.lastEnd = time.Now()
	}
}

// since reports whether there has been an outage at any moment since t.
func (o *outages) since(t time.Time) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.open > 0 || o.lastEnd.After(t)
}
