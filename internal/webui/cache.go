package webui

import (
	"maps"
	"sync"
	"time"
)

// period is how often an answer is renewed. Answers expire on its multiples and tabs ask
// more often than that, so one tab and ten cause the same renewals.
const period = 5 * time.Second

// cache shares each answer, or failure, among all who ask for it until it expires. It does
// nothing while no one asks.
type cache[Key comparable, Value any] struct {
	mu      sync.Mutex
	answers map[Key]*answer[Value]
}

type answer[Value any] struct {
	get func() (Value, error)
	// expires is zero until the answer is there.
	expires time.Time
}

func (c *cache[Key, Value]) get(key Key, find func() (Value, error)) (Value, error) {
	c.mu.Lock()
	now := time.Now()
	maps.DeleteFunc(c.answers, func(_ Key, a *answer[Value]) bool { return !a.expires.IsZero() && !now.Before(a.expires) })
	a := c.answers[key]
	if a == nil {
		a = new(answer[Value])
		a.get = sync.OnceValues(func() (Value, error) {
			defer c.setExpiry(a, now)
			return find()
		})
		if c.answers == nil {
			c.answers = map[Key]*answer[Value]{}
		}
		c.answers[key] = a
	}
	c.mu.Unlock()
	return a.get()
}

// setExpiry keeps a costly answer for longer, so that finding it takes at most a fifth of
// the time.
func (c *cache[Key, Value]) setExpiry(a *answer[Value], began time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	a.expires = began.Add(5 * time.Since(began)).Truncate(period).Add(period)
}
