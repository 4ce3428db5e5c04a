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
	// due are the next to be tried, as of the last tick. Unless they are sorted, only the first
	// is in its place: sorting thousands at every tick would hold up all other partitions.
	due    []member
	sorted bool
	// allowed is how many more may begin before the next tick, and running how many have not
	// ended.
	allowed, running int
}

// maxRetries is how many tries run at once, and maxProbes how many if none has succeeded.
const maxRetries, maxProbes = 16, 4

// byUrgency puts first those that have failed least, so that a passing fault does not queue
// behind thousands of lasting ones.
func byUrgency(a, b member) int {
	const lasting = 3
	p, q := &a.partition.progress, &b.partition.progress
	return cmp.Or(cmp.Compare(min(p.Failures, lasting), min(q.Failures, lasting)), p.NextTry.Compare(q.NextTry))
}

// tick takes the partitions whose time has come.
func (r *retries) tick(due []member) {
	if len(due) > 0 {
		first := slices.Index(due, slices.MinFunc(due, byUrgency))
		due[0], due[first] = due[first], due[0]
	}
	r.due, r.sorted, r.allowed = due, false, 0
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
	if !succeeded {
		return
	}
	r.allowed += 2
	if !r.sorted {
		slices.SortStableFunc(r.due, byUrgency)
		r.sorted = true
	}
}
