package lease

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sinkworker/sinkworker/internal/rawstate"
	"github.com/sinkworker/sinkworker/internal/retry"
)

// ErrCannotJoin means that this worker's settings differ from those of the running ones.
var ErrCannotJoin = retry.Final(errors.New("cannot join the running workers"))

// Roster is what a worker has seen of RAW_STATE, and for how long each key has
// stood still. It does no I/O, and its only clock is what Observe is told.
type Roster struct {
	self    string
	timeout time.Duration
	shards  map[int]*watched[rawstate.Shard]
	workers map[string]*watched[rawstate.Worker]
}

type watched[State any] struct {
	state State
	// still is for how long the key has had its revision.
	still time.Duration
	// moved means that the key has been seen to change.
	moved bool
}

// NewRoster returns the Roster of the worker self, for a lease timeout.
func NewRoster(self string, timeout time.Duration) *Roster {
	return &Roster{self, timeout, map[int]*watched[rawstate.Shard]{}, map[string]*watched[rawstate.Worker]{}}
}

// Observe takes a listing that includes this worker's latest heartbeat, and the
// time since the last. A long pause counts for little: if this worker could not
// write, others probably could not renew.
func (r *Roster) Observe(listing rawstate.Listing, elapsed time.Duration) {
	elapsed = min(elapsed, r.timeout/3)
	watch(r.shards, listing.Shards, elapsed, func(s rawstate.Shard) uint64 { return s.Revision })
	watch(r.workers, listing.Workers, elapsed, func(w rawstate.Worker) uint64 { return w.Revision })

	now := listing.Workers[r.self].Written
	for id, w := range r.workers {
		// A heartbeat that was old when first seen need not be waited out. If its timestamp
		// misleads, only the quotas are wrong for a moment: leases expire by their own keys.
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
func (r *Roster) live() []*watched[rawstate.Worker] {
	live := slices.DeleteFunc(slices.Collect(maps.Values(r.workers)), func(w *watched[rawstate.Worker]) bool {
		return w.state.Leaving || w.still >= r.timeout
	})
	slices.SortFunc(live, func(a, b *watched[rawstate.Worker]) int {
		return cmp.Or(cmp.Compare(a.state.Joined, b.state.Joined), cmp.Compare(a.state.ID, b.state.ID))
	})
	return live
}

// Workers returns how many want shards.
func (r *Roster) Workers() int { return len(r.live()) }

// AllPark reports whether every worker that wants shards knows of parked partitions.
func (r *Roster) AllPark() bool {
	return !slices.ContainsFunc(r.live(), func(w *watched[rawstate.Worker]) bool { return !w.state.Parks })
}

// Gone returns the heartbeats that no one needs any more.
func (r *Roster) Gone() []rawstate.Worker {
	var gone []rawstate.Worker
	for _, id := range slices.Sorted(maps.Keys(r.workers)) {
		if w := r.workers[id]; w.still >= 2*r.timeout {
			gone = append(gone, w.state)
		}
	}
	return gone
}

// Quota returns how many of n shards this worker should own. Seniors take the
// remainder, so a join only lowers others' quotas and a departure only raises them.
//
// It is 0 while a senior that may be alive writes elsewhere, and an error once
// that senior has been seen to be alive.
func (r *Roster) Quota(n int) (int, error) {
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

func mismatch(self, other rawstate.Worker) error {
	if self.StoreID != other.StoreID {
		return fmt.Errorf("%w: worker %s on %s writes to another store, %s, and this one to %s; give all workers the same bucket or shared volume, or stop the others first",
			ErrCannotJoin, other.ID, other.Host, other.StoreURI, self.StoreURI)
	}
	return fmt.Errorf("%w: worker %s on %s has RAW_SINK_COMPRESSION=%s, and this one %s; use the same, or stop the others first",
		ErrCannotJoin, other.ID, other.Host, other.Compression, self.Compression)
}

// Free reports whether a shard may be taken and, if it has an owner, the revision
// at which its key has stood still.
func (r *Roster) Free(shard int) (expired uint64, ok bool) {
	w := r.shards[shard]
	if w == nil || w.state.Owner == "" {
		return 0, true
	}
	return w.state.Revision, w.still >= r.timeout
}

// LowestCheckpoint returns how far the stream may be trimmed for all of n shards. One that was
// never seen counts as 0, which lets nothing be trimmed.
func (r *Roster) LowestCheckpoint(n int) uint64 {
	all := make([]uint64, n)
	for shard := range all {
		if w := r.shards[shard]; w != nil {
			all[shard] = w.state.Checkpoint
		}
	}
	return slices.Min(all)
}
