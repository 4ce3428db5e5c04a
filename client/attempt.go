package client

import (
	"maps"
	"sync"
	"time"
)

// attemptClock numbers attempts by Unix milliseconds. It never goes back, and never gives one
// partition a number twice.
type attemptClock struct {
	mu  sync.Mutex
	now int64
	// given holds the numbers that are not yet in the past.
	given map[ID]int64
}

var attempts = attemptClock{given: map[ID]int64{}}

func (c *attemptClock) next(id ID) int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	if now := time.Now().UnixMilli(); now > c.now {
		c.now = now
		maps.DeleteFunc(c.given, func(_ ID, attempt int64) bool { return attempt < now })
	}
	c.given[id] = max(c.now, c.given[id]+1)
	return c.given[id]
}
