package consumer

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sinkworker/sinkworker/internal/broker"
)

// roster is what a worker has seen of RAW_STATE, and for how long each key has
// stood still. It does no I/O, and its only clock is what observe is told.
type roster struct {
	self    string
	timeout time.Duration
	shards  map[int]*watched[broker.ShardState]
	workers map[string]*watched[broker.WorkerState]
}

type watched[State any] struct {
	state State
	still time.Duration
	// moved means that the key has been seen to change.
	moved bool
}

func newRoster(self string, timeout time.Duration) *roster {
	return &roster{self, timeout, map[int]*watched[broker.ShardState]{}, map[string]*watched[broker.WorkerState]{}}
}

// observe takes a listing that includes this worker's latest heartbeat, and the
// time since the last. A long pause counts for little: if this worker could not
// write, others probably could not renew.
func (r *roster) observe(listing broker.State, elapsed time.Duration) {
	elapsed = min(elapsed, r.timeout/3)
	watch(r.shards, listing.Shards, elapsed, func(s broker.ShardState) uint64 { return s.Revision })
	watch(r.workers, listing.Workers, elapsed, func(w broker.WorkerState) uint64 { return w.Revision })

	now := listing.Workers[r.self].Written
	for id, w := range r.workers {
		// A heartbeat that was old when first seen need not be waited out. A wrong
		// guess moves shards, but takes none from a live owner.
		if !w.moved {
			w.still = max(w.still, now.Sub(w.state.Written))
		}
		if _, listed := listing.Workers[id]; !listed && w.still >= r.timeout {
			delete(r.workers, id)
		}
	}
}

func watch[Key comparable, State any](seen map[Key]*watched[State], listed map[Key]State, elapsed time.Duration, revision func(State) uint64) {
	for _, w := range seen {
		w.still += elapsed
	}
	for key, state := range listed {
		if w := seen[key]; w == nil || revision(w.state) != revision(state) {
			seen[key] = &watched[State]{state: state, moved: w != nil}
		}
	}
}

// live returns the workers that want shards, the most senior first.
func (r *roster) live() []*watched[broker.WorkerState] {
	live := slices.DeleteFunc(slices.Collect(maps.Values(r.workers)), func(w *watched[broker.WorkerState]) bool {
		return w.state.Leaving || w.still >= r.timeout
	})
	slices.SortFunc(live, func(a, b *watched[broker.WorkerState]) int { return cmp.Compare(a.state.Joined, b.state.Joined) })
	return live
}

// gone returns the heartbeats that no one needs any more.
func (r *roster) gone() []broker.WorkerState {
	var gone []broker.WorkerState
	for _, w := range r.workers {
		if w.still >= 2*r.timeout {
			gone = append(gone, w.state)
		}
	}
	return gone
}

// quota returns how many of n shards this worker should own. Seniors take the
// remainder, so a join only lowers others' quotas and a departure only raises them.
//
// It is 0 while a senior that may be alive writes elsewhere, and an error once
// that senior has been seen to be alive.
func (r *roster) quota(n int) (int, error) {
	self := r.workers[r.self].state
	var rank, peers int
	for _, w := range r.live() {
		senior := w.state.Joined < self.Joined
		switch differs := w.state.StoreID != self.StoreID || w.state.Compression != self.Compression; {
		case differs && senior && w.moved:
			return 0, mismatch(self, w.state)
		case differs && senior:
			return 0, nil
		case differs:
			continue
		case senior:
			rank++
		}
		peers++
	}
	if rank < n%peers {
		return n/peers + 1, nil
	}
	return n / peers, nil
}

func mismatch(self, other broker.WorkerState) error {
	if self.StoreID != other.StoreID {
		return fmt.Errorf("%w: worker %s on %s writes to another store, %s, and this one to %s; give all workers the same bucket or shared volume, or stop the others first",
			errCannotJoin, other.ID, other.Host, other.StoreURI, self.StoreURI)
	}
	return fmt.Errorf("%w: worker %s on %s has RAW_SINK_COMPRESSION=%s, and this one %s; use the same, or stop the others first",
		errCannotJoin, other.ID, other.Host, other.Compression, self.Compression)
}

// free reports whether a shard may be taken and, if it has an owner, the revision
// at which its key has stood still.
func (r *roster) free(shard int) (expired uint64, ok bool) {
	w := r.shards[shard]
	if w == nil || w.state.Owner == "" {
		return 0, true
	}
	return w.state.Revision, w.still >= r.timeout
}

// checkpoints are the extremes of all shards' committed checkpoints.
type checkpoints struct{ lowest, highest uint64 }

// checkpoints takes a shard that it has never seen to be at 0, which trims nothing.
func (r *roster) checkpoints(n int) checkpoints {
	all := make([]uint64, n)
	for shard := range all {
		if w := r.shards[shard]; w != nil {
			all[shard] = w.state.Checkpoint
		}
	}
	return checkpoints{slices.Min(all), slices.Max(all)}
}
