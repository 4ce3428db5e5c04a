package consumer

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/sinkworker/sinkworker/internal/broker"
)

const testLease = 9 * time.Second

func heartbeat(id string, joined, revision uint64) broker.WorkerState {
	return broker.WorkerState{Stamp: broker.Stamp{Revision: revision}, ID: id, Joined: joined, StoreID: "store"}
}

func listing(workers ...broker.WorkerState) broker.State {
	state := broker.State{Workers: map[string]broker.WorkerState{}}
	for _, w := range workers {
		state.Workers[w.ID] = w
	}
	return state
}

func quotas(t *rapid.T, shards int, workers []broker.WorkerState) map[string]int {
	all := map[string]int{}
	for _, w := range workers {
		r := newRoster(w.ID, testLease)
		r.observe(listing(workers...), 0)
		var err error
		if all[w.ID], err = r.quota(shards); err != nil {
			t.Fatal(err)
		}
	}
	return all
}

func TestSharesAreEvenAndADepartureMovesOnlyItsOwnShards(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		shards := rapid.IntRange(1, 70).Draw(t, "shards")
		workers := make([]broker.WorkerState, rapid.IntRange(2, 12).Draw(t, "workers"))
		for i := range workers {
			workers[i] = heartbeat(fmt.Sprint(i), uint64(i+1), 100)
		}
		before, total := quotas(t, shards, workers), 0
		for _, quota := range before {
			if total += quota; quota != shards/len(workers) && quota != shards/len(workers)+1 {
				t.Fatalf("the shares are %v", before)
			}
		}
		if total != shards {
			t.Fatalf("the shares are %v", before)
		}
		leaver := rapid.IntRange(0, len(workers)-1).Draw(t, "leaver")
		for id, quota := range quotas(t, shards, slices.Delete(workers, leaver, leaver+1)) {
			if quota < before[id] {
				t.Fatalf("worker %s had to give up a shard", id)
			}
		}
	})
}

func TestAShardIsFreeOnlyAfterStandingStillWhileThisWorkerCouldWrite(t *testing.T) {
	r := newRoster("self", testLease)
	observe := func(revision uint64, elapsed time.Duration) bool {
		state := listing(heartbeat("self", 1, 1))
		state.Shards = map[int]broker.ShardState{0: {Stamp: broker.Stamp{Revision: revision}, Owner: "other"}}
		r.observe(state, elapsed)
		_, free := r.free(0)
		return free
	}
	if observe(7, 0) || observe(7, time.Hour) || observe(7, testLease/3) {
		t.Fatal("an outage freed the shard")
	}
	for range 3 {
		if observe(8, testLease/3) {
			t.Fatal("a renewal did not restart the wait")
		}
	}
	if !observe(8, testLease/3) {
		t.Fatal("the shard is not free after the timeout")
	}
}

func TestAShardThatWasNeverSeenStopsTrimming(t *testing.T) {
	r := newRoster("self", testLease)
	r.observe(broker.State{Shards: map[int]broker.ShardState{0: {Checkpoint: 70}, 1: {Checkpoint: 50}}}, 0)
	if two, three := r.checkpoints(2), r.checkpoints(3); two != (checkpoints{50, 70}) || three.lowest != 0 {
		t.Errorf("got %v and %v", two, three)
	}
}

func TestASeniorOnAnotherStoreIsWaitedOutIfDeadAndRefusedIfAlive(t *testing.T) {
	for _, alive := range []bool{false, true} {
		r, senior := newRoster("self", testLease), heartbeat("senior", 1, 1)
		senior.StoreID = "elsewhere"
		r.observe(listing(senior, heartbeat("self", 2, 2)), 0)
		if quota, err := r.quota(4); quota != 0 || err != nil {
			t.Fatalf("at first the share is %d, %v", quota, err)
		}
		for i := range uint64(3) {
			if alive {
				senior.Revision++
			}
			r.observe(listing(senior, heartbeat("self", 2, 3+i)), testLease/3)
		}
		if quota, err := r.quota(4); errors.Is(err, errCannotJoin) != alive || !alive && quota != 4 {
			t.Errorf("alive=%t: the share is %d, %v", alive, quota, err)
		}
	}
}
