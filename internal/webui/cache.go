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
	// lasting is added to the life of an answer, and not to that of a failure.
	lasting time.Duration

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
		a.get = sync.OnceValues(func() (_ Value, err error) {
			defer func() { c.setExpiry(a, now, err) }()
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
// the time. A failure is not kept so, or it would outlast its cause.
func (c *cache[Key, Value]) setExpiry(a *answer[Value], began time.Time, failure error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	good := time.Now()
	if failure == nil {
		good = began.Add(5*time.Since(began) + c.lasting)
	}
	a.expires = good.Truncate(period).Add(period)
}
