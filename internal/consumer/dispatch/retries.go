package dispatch

import (
	"cmp"
	"slices"
	"time"
)

// retries paces the tries of parked partitions. While tries fail there is one a tick, however
// many partitions are parked. Each that succeeds allows two more at once, so a store that has
// been mended is soon caught up with.
type retries struct {
	// due are the next to be tried, in order, as of the last tick.
	due []member
	// allowed is how many more may begin before the next tick, and running how many have not
	// ended.
	allowed, running int
}

// maxRetries is how many tries run at once, and maxProbes how many if none has succeeded.
const maxRetries, maxProbes = 16, 4

// tick takes the partitions whose time has come. Those that have failed least go first, so
// that a passing fault does not queue behind thousands of lasting ones.
func (r *retries) tick(due []member) {
	const lasting = 3
	slices.SortStableFunc(due, func(a, b member) int {
		p, q := &a.partition.progress, &b.partition.progress
		return cmp.Or(cmp.Compare(min(p.Failures, lasting), min(q.Failures, lasting)), p.NextTry.Compare(q.NextTry))
	})
	r.due, r.allowed = due, 0
	if r.running < maxProbes {
		r.allowed = 1
	}
}

// next returns a partition whose try may begin now, and counts it as running.
func (r *retries) next(now time.Time) (member, bool) {
	for len(r.due) > 0 && r.allowed > 0 && r.running < maxRetries {
		m := r.due[0]
		r.due = r.due[1:]
		if m.shard.mayTry(m.partition, now) {
			m.partition.trying = true
			r.allowed--
			r.running++
			return m, true
		}
	}
	return member{}, false
}

// end is called when a partition's turn is over, which may not have been a try.
func (r *retries) end(p *partition, succeeded bool) {
	if !p.trying {
		return
	}
	p.trying = false
	r.running--
	if succeeded {
		r.allowed += 2
	}
}
