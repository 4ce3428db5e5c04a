//go:build external

package endtoend

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sinkworker/sinkworker/internal/testing/testbed"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/stores"
)

const tooOld = "upgrade this program"

// everything returns what the store and the streams hold, once two looks agree.
func (r *scene) everything() (all map[string]string) {
	r.until(func() error {
		before := all
		all = map[string]string{}
		for _, name := range r.AllFiles() {
			all[name] = r.File(name)
		}
		streams := r.js.ListStreams(r.deadline())
		for info := range streams.Info() {
			// Any write, to a key too, moves the last sequence, and any removal the count.
			all[info.Config.Name] = fmt.Sprintf("%+v %+v", info.Config.Metadata, []any{info.Created, info.Config.MaxBytes, info.State.Msgs, info.State.LastSeq})
		}
		if !maps.Equal(before, all) {
			return errors.New("the store or the streams are still changing")
		}
		return streams.Err()
	})
	return all
}

func (r *scene) wantSame(before, after map[string]string) {
	r.Helper()
	names := maps.Clone(before)
	maps.Copy(names, after)
	for name := range names {
		was, existed := before[name]
		if is, exists := after[name]; was != is || existed != exists {
			r.Errorf("%s was %.200q (%t), and is %.200q (%t)", name, was, existed, is, exists)
		}
	}
}

func TestAnEarlierWorkerExitsBeforeItChangesAnything(t *testing.T) {
	eachRelease(t, func(t *testing.T, old release) {
		rig.EachStore(t, func(t *testing.T, s stores.Store) {
			const queued = part("queued")
			r := newScene(t, s)
			w := r.StartWorker()
			r.wantAPartitionToPass("1")
			r.AwaitTrimmed()
			r.awaitRecorded(1)
			wantHarmless := func() {
				r.Helper()
				before := r.everything()
				old.launch(r).WantRefusal(tooOld)
				r.wantSame(before, r.everything())
			}

			w.Freeze() // It has its leases, and makes no changes of its own.
			r.sendWhole(queued)
			wantHarmless()
			w.Wake()
			r.must(w.Stop(r.deadline()))
			r.sendWhole("2")
			wantHarmless()
			r.must(r.Stream("KV_RAW_STATE").Purge(r.deadline()))
			wantHarmless()

			// Only a bucket that is gone is made again, empty.
			r.must(r.js.DeleteStream(r.deadline(), "KV_RAW_STATE"))
			before := r.everything()
			old.launch(r).WantRefusal(tooOld)
			after := r.everything()
			delete(after, "KV_RAW_STATE")
			r.wantSame(before, after)
			r.must(wantCount("keys", int(r.Count("KV_RAW_STATE")), 0))

			r.StartWorker()
			r.wantPartition(queued, queued.rows(0, 2))
		})
	})
}

// shardKeys returns the values of all four.
func (r *scene) shardKeys() (values string) {
	for shard := range 4 {
		msg, err := r.Stream("KV_RAW_STATE").GetLastMsgForSubject(r.deadline(), fmt.Sprint("$KV.RAW_STATE.shard.", shard))
		r.must(err)
		values += string(msg.Data)
	}
	return values
}

func TestTheKeysAloneKeepAnEarlierWorkerFromTheShards(t *testing.T) {
	eachRelease(t, func(t *testing.T, old release) {
		r := newScene(t, onDisk(t))
		r.must(r.StartWorker().Stop(r.deadline()))
		r.edit("RAW", `"metadata":{"sinkworker.shards":"4"}`)
		r.sendWhole("1")
		before := r.shardKeys()
		old.launch(r).WantRefusal("of RAW_STATE is not in format")
		r.wantNoFolder("1")
		if after := r.shardKeys(); after != before {
			t.Errorf("the keys were %s, and are %s", before, after)
		}
	})
}

func TestAnEarlierWorkerThatIsStillThereIsSeenOffFirst(t *testing.T) {
	eachRelease(t, func(t *testing.T, old release) {
		t.Parallel()
		for name, c := range map[string]struct {
			env    []string
			change func(r *scene, earlier *rig.Worker)
		}{
			"running": {nil, func(r *scene, _ *rig.Worker) { r.StartWorker() }},
			"frozen within its lease": {[]string{"SINK_LEASE_TIMEOUT=10m"}, func(r *scene, earlier *rig.Worker) {
				earlier.Freeze()
				w := r.Launch(testbed.Command{})
				w.AwaitLog("may still be at work")
				w.AwaitRoute("/healthz", http.StatusOK, "ok").AwaitRoute("/readyz", http.StatusServiceUnavailable, "starting")
				r.must(wantCount("shards taken", strings.Count(r.shardKeys(), `"version":3`), 0))
				earlier.Wake()
				earlier.WantRefusal(tooOld)
				// It may exit without releasing a shard. This spares the test the rest of its lease.
				r.must(r.Stream("KV_RAW_STATE").Purge(r.deadline(), jetstream.WithPurgeSubject("$KV.RAW_STATE.worker.>")))
			}},
			"frozen beyond its lease": {nil, func(r *scene, earlier *rig.Worker) {
				earlier.Freeze()
				r.StartWorker()
				r.must(wantCount("shards taken", strings.Count(r.shardKeys(), `"version":3`), 4))
				r.AwaitTrimmed()
			}},
			"frozen while the leases are lost": {nil, func(r *scene, earlier *rig.Worker) {
				earlier.Freeze()
				r.must(r.Stream("KV_RAW_STATE").Purge(r.deadline(), jetstream.WithPurgeSubject("$KV.RAW_STATE.shard.>")))
				r.StartWorker()
			}},
		} {
			t.Run(name, func(t *testing.T) {
				// Unnumbered rows would be stored twice if a message were handled twice.
				parts := []part{"1", "2", "3", "4", "5", "6"}
				r := newScene(t, onDisk(t))
				earlier := old.launch(r, c.env...).AwaitReady()
				for _, p := range parts {
					r.send(p.unnumbered(0, 2))
				}
				c.change(r, earlier)
				for _, p := range parts {
					r.send(p.unnumbered(2, 3), p.end(3))
				}
				earlier.Wake()
				earlier.WantRefusal(tooOld)
				for _, p := range parts {
					r.wantPartition(p, p.rows(0, 3))
				}
				r.wantNoRejections()
			})
		}
	})
}

func TestAWorkerWithAnotherStoreUpgradesNothing(t *testing.T) {
	eachRelease(t, func(t *testing.T, old release) {
		r := newScene(t, onDisk(t))
		old.launch(r).AwaitReady()
		r.launch("run", inFolder(t.TempDir())...).WantRefusal("is not the workers' store")
		r.wantAPartitionToPass("1")
		if shards := r.Stream("RAW").CachedInfo().Config.Metadata["sinkworker.shards"]; shards != "4" {
			t.Errorf("RAW has %q", shards)
		}
	})
}
