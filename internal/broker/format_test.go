package broker

import (
	"errors"
	"os"
	"reflect"
	"testing"
	"time"

	"github.com/sinkworker/sinkworker/internal/lease"
)

// The samples are what a release stored. They never change; a new format adds its own.

func publishSample(t *testing.T, b *Broker, subject, file string) {
	t.Helper()
	sample, err := os.ReadFile("testdata/" + file)
	must(t, err)
	_, err = b.js.Publish(t.Context(), subject, sample)
	must(t, err)
}

func TestStateOfFormat1IsRead(t *testing.T) {
	b, _ := start(t)
	publishSample(t, b, "$KV.RAW_STATE.shard.3", "v1/shard.json")
	publishSample(t, b, "$KV.RAW_STATE.worker.am3lwgfvsd", "v1/worker.json")
	state, err := b.State(t.Context())
	must(t, err)

	shard, worker := state.Shards[3], state.Workers["am3lwgfvsd"]
	if want := (lease.Shard{Stamp: shard.Stamp, Owner: "N5XW4ZDPNVXW4ZDPNVXW4ZDPNV", Worker: "am3lwgfvsd", Checkpoint: 1798171448258545}); shard != want || shard.Revision == 0 {
		t.Errorf("the shard is %+v", shard)
	}
	want := lease.Worker{
		Stamp: worker.Stamp, ID: "am3lwgfvsd", Host: "worker-1", Joined: 1798171448258001, StoreID: "MFRGGZDFMZTWQ2LKNNWG23TPOB",
		StoreURI: "s3://ads/raw", Compression: "none", LeaseTimeout: 10 * time.Second, Open: 2, Backlog: 40, BacklogAge: time.Second,
	}
	if !reflect.DeepEqual(worker, want) {
		t.Errorf("the worker is %+v", worker)
	}
}

func TestStateOfALaterFormatIsRefused(t *testing.T) {
	b, _ := start(t)
	_, err := b.js.Publish(t.Context(), "$KV.RAW_STATE.shard.0", []byte(`{"version":4}`))
	must(t, err)
	if _, err := b.Shard(t.Context(), 0); !errors.Is(err, ErrUnusable) {
		t.Errorf("got %v", err)
	}
}

func TestAShardOfFormat2IsRead(t *testing.T) {
	b, _ := start(t)
	publishSample(t, b, "$KV.RAW_STATE.shard.3", "v2/shard.json")
	shard, err := b.Shard(t.Context(), 3)
	must(t, err)
	if shard.Checkpoint != 1798171448258545 || shard.Parked != 3 || !shard.Blocked.Equal(time.Date(2024, 6, 2, 4, 5, 7, 0, time.UTC)) {
		t.Errorf("the shard is %+v", shard)
	}
	if !shard.Outdated {
		t.Error("it is taken for today's format")
	}
}

func TestStateOfFormat3IsReadAndWrittenAsItIs(t *testing.T) {
	b, _ := start(t)
	samples := map[string]string{"shard.3": "v3/shard.json", "worker.am3lwgfvsd": "v3/worker.json", storeKey: "v3/store.json"}
	for key, file := range samples {
		publishSample(t, b, stateSubject(key), file)
	}
	work, err := b.Work(t.Context())
	must(t, err)
	shard, worker := work.State.Shards[3], work.State.Workers["am3lwgfvsd"]
	if shard.Outdated || worker.Outdated {
		t.Errorf("got %+v and %+v", shard, worker)
	}
	_, shardErr := b.SwapShard(t.Context(), 3, shard)
	_, workerErr := b.PutWorker(t.Context(), worker)
	_, storeErr := b.SwapStore(t.Context(), work.Store)
	must(t, errors.Join(shardErr, workerErr, storeErr))
	for key, file := range samples {
		sample, err := os.ReadFile("testdata/" + file)
		must(t, err)
		if stored, err := b.get(t.Context(), stateStream, getRequest{LastFor: stateSubject(key)}); string(stored.Data) != string(sample) {
			t.Errorf("%s is written as %s, %v", key, stored.Data, err)
		}
	}
}

func TestTheStoreKeyOfFormat1IsRead(t *testing.T) {
	b, _ := start(t)
	publishSample(t, b, "$KV.RAW_STATE.store", "v1/store.json")
	want := StoreRecord{ID: "MFRGGZDFMZTWQ2LKNNWG23TPOB", URI: "s3://ads/raw", Fingerprint: "s3://ads/raw/_sinkworker/store.json 1717301107", Outdated: true}
	got, err := b.Store(t.Context())
	if want.Revision = got.Revision; got != want {
		t.Errorf("got %+v, %v", got, err)
	}
}
