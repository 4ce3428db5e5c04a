//go:build external

package endtoend

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sinkworker/sinkworker/internal/testing/testbed"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/s3test"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/stores"
)

// release is an earlier release's program.
type release struct{ commit, binary string }

func eachRelease(t *testing.T, test func(*testing.T, release)) {
	t.Parallel()
	for _, commit := range []string{testbed.FirstRelease, testbed.LastRelease} {
		t.Run(commit, func(t *testing.T) {
			binary, _ := rig.Release(t, commit)
			test(t, release{commit, binary})
		})
	}
}

func (old release) launch(r *scene, env ...string) *rig.Worker {
	return r.Launch(testbed.Command{Path: old.binary, Args: []string{"run"}, Env: env})
}

func (r *scene) upgradeAs(user testbed.User, env ...string) *rig.Worker {
	return r.Launch(testbed.Command{Args: []string{"init", "--upgrade"}, Env: append(r.Broker.Env(user), env...)})
}

// What a release leaves, by the state in which it leaves it. The first can neither park nor delete.
const (
	leftStaged, leftUnnumbered, leftAborted, leftRejected, leftGapped part = "staged", "unnumbered", "aborted", "rejected", "gapped"
	leftQueued, leftLoaded, leftInHand                                part = "queued", "loaded", "inhand"
	leftParked, leftDeleted, leftHalfDeleted                          part = "parked", "deleted", "halfdeleted"
)

// leave has a worker of the release die with partitions in every state, and a loader with one
// event acknowledged and one in hand.
func (old release) leave(r *scene) (loader jetstream.Consumer) {
	w := old.launch(r, "SINK_GAP_TIMEOUT=300ms").AwaitReady()
	r.wantAPartitionToPass(leftLoaded)
	r.wantAPartitionToPass(leftInHand)
	loader, err := r.js.CreateConsumer(r.deadline(), "RAW_EVENTS", jetstream.ConsumerConfig{
		Durable: "warehouse", FilterSubject: "partition.finalized.>", AckWait: time.Second,
	})
	r.must(err)
	for _, done := range []bool{true, false} {
		msg, err := loader.Next(jetstream.FetchMaxWait(rig.Patience))
		if r.must(err); done {
			r.must(msg.DoubleAck(r.deadline()))
		}
	}

	r.send(leftStaged.numbered(0, 3), leftUnnumbered.unnumbered(0, 3), leftAborted.unnumbered(0, 9))
	r.AwaitTrimmed()
	r.send(leftAborted.message("abort", ""), leftRejected.numbered(0, 3), leftRejected.at(3, "no JSON\n"), leftGapped.numbered(3, 6), leftGapped.numberedEnd(6))
	r.rejected(leftAborted, "aborted")
	r.rejected(leftRejected, "invalid_row")
	r.rejected(leftGapped, "missing_rows")
	if old.commit == testbed.LastRelease {
		r.wantAPartitionToPass(leftDeleted)
		r.wantAPartitionToPass(leftHalfDeleted)
		r.AwaitTrimmed()
		old.delete(r, leftDeleted).Output()
		mend := r.refuse(leftParked.customerFolder())
		r.sendWhole(leftParked)
		awaitParked(w, 1)
		r.AwaitTrimmed()
		w.Kill()
		mend()
		old.deleteByHalf(r, leftHalfDeleted)
	} else {
		r.AwaitTrimmed()
		w.Kill()
	}
	r.send(leftStaged.numbered(3, 5), leftQueued.numbered(0, 4), leftQueued.numberedEnd(4))
	return loader
}

func (old release) delete(r *scene, p part) *rig.Worker {
	return r.Launch(testbed.Command{Path: old.binary, Args: []string{"delete", p.path(), "--reason", "erasure 81", "--yes"}})
}

// deleteByHalf stops a deletion before the files go or, on a disk, before its event.
func (old release) deleteByHalf(r *scene, p part) {
	if bucket, ok := r.Store.(*stores.Bucket); ok {
		bucket.Proxy.SetScript(s3test.Always(s3test.Deny, s3test.DeleteObject))
		defer bucket.Proxy.SetScript(nil)
	} else {
		r.edit("RAW_EVENTS", `"max_msg_size":10`)
		defer r.edit("RAW_EVENTS", `"max_msg_size":-1`)
	}
	old.delete(r, p).WantRefusal("")
	r.must(wantCount("deletions under way", len(r.Files("_sinkworker/deleting")), 1))
}

// wantAllFinished needs a running worker.
func (old release) wantAllFinished(r *scene, loader jetstream.Consumer) {
	r.wantPartition(leftQueued, leftQueued.rows(0, 4))
	r.send(leftStaged.numberedEnd(5), leftUnnumbered.unnumbered(3, 5), leftUnnumbered.end(5), leftRejected.numbered(3, 5), leftRejected.numberedEnd(5))
	for _, p := range []part{leftStaged, leftUnnumbered, leftRejected} {
		r.wantPartition(p, p.rows(0, 5))
	}
	r.send(leftAborted.unnumbered(0, 2), leftAborted.end(2))
	r.wantPartition(leftAborted, leftAborted.rows(0, 2))
	r.send(leftLoaded.numbered(0, 3), leftLoaded.numberedEnd(3), leftGapped.numbered(0, 3))
	r.Sinkworker("dlq", "replay", "--reason", "missing_rows")
	r.wantPartition(leftGapped, leftGapped.rows(0, 6))
	r.wantPartition(leftLoaded, leftLoaded.rows(0, 3))
	finalized := []part{leftInHand, leftQueued, leftStaged, leftUnnumbered, leftRejected, leftAborted, leftGapped}

	if old.commit == testbed.LastRelease {
		r.wantPartition(leftParked, leftParked.rows(0, 2))
		r.wantInText(r.Sinkworker("delete", leftHalfDeleted.path(), "--reason", "erasure 81", "--yes"), leftHalfDeleted.path())
		r.sendWhole(leftDeleted)
		r.sendWhole(leftHalfDeleted)
		r.AwaitTrimmed()
		r.wantGone(leftDeleted, leftHalfDeleted)
		finalized = append(finalized, leftParked)
	}
	r.AwaitTrimmed()
	r.wantNothingParked()
	r.must(wantCount("unfinished partitions", strings.Count(r.Sinkworker("ls", "--incomplete"), "google_ads/"), 0))
	r.wantInText(r.Sinkworker("dlq", "ls"), "invalid_row")
	r.Sinkworker("verify")

	var heard string
	r.until(func() error {
		batch, err := loader.FetchNoWait(100)
		r.must(err)
		for msg := range batch.Messages() {
			heard += msg.Subject() + "\n"
			r.must(msg.Ack())
		}
		for _, p := range finalized {
			if !strings.Contains(heard, p.tokens()) {
				return fmt.Errorf("the loader has not heard of %s, but of\n%s", p, heard)
			}
		}
		return nil
	})
}

func TestWhatAnEarlierReleaseLeftIsUpgradedAndFinished(t *testing.T) {
	eachRelease(t, func(t *testing.T, old release) {
		rig.EachStore(t, func(t *testing.T, s stores.Store) {
			r := newSceneWith(t, rig.Options{Store: s, Shipped: true, Env: []string{"SINK_GAP_TIMEOUT=" + never}})
			loader := old.leave(r)
			for _, line := range []string{"run", "init", "delete --customer-id loaded --reason asked --yes"} {
				r.launch(line).WantRefusal("init --upgrade")
			}
			r.upgradeAs(testbed.AdminUser).Output()
			r.launch("delete --customer-id loaded --reason asked --yes").WantRefusal("an earlier release still has a shard")
			r.StartWorker()
			old.wantAllFinished(r, loader)
		})
	})
}

func TestAnUpgradeThatIsKilledAtEachStepIsFinishedByTheNextWorker(t *testing.T) {
	eachRelease(t, func(t *testing.T, old release) {
		rig.EachBucket(t, func(t *testing.T, bucket *stores.Bucket) {
			r := newScene(t, bucket, "SINK_GAP_TIMEOUT="+never)
			loader := old.leave(r)

			// A worker is killed at the first change that none before it has attempted.
			var current *rig.Worker
			var mu sync.Mutex
			attempted := map[string]bool{}
			attempt := func(change string) {
				mu.Lock()
				defer mu.Unlock()
				if !attempted[change] && !current.Exited() && !strings.Contains(current.Log(), `"starting"`) {
					attempted[change] = true
					current.Kill()
				}
			}
			relaunch := func() {
				mu.Lock()
				defer mu.Unlock()
				current = r.Launch(testbed.Command{})
			}
			relaunch()
			for _, subject := range []string{"$JS.API.STREAM.UPDATE.>", "$JS.API.STREAM.CREATE.>", "$JS.API.STREAM.PURGE.>", "$KV.RAW_STATE.>"} {
				_, err := r.nc.Subscribe(subject, func(msg *nats.Msg) {
					if len(msg.Data) > 0 {
						attempt(msg.Subject)
					}
				})
				r.must(err)
			}
			bucket.Proxy.SetScript(func(req s3test.Request) s3test.Fault {
				if (req.Op == s3test.PutObject || req.Op == s3test.DeleteObject) && !strings.Contains(req.Key, "/probe-") {
					attempt(fmt.Sprint(req.Op, req.Key))
				}
				return s3test.Pass
			})
			kills := 0
			r.until(func() error {
				mu.Lock()
				exited, started := current.Exited(), strings.Contains(current.Log(), `"starting"`)
				mu.Unlock()
				if exited {
					kills++
					relaunch()
				} else if started {
					return nil
				}
				return fmt.Errorf("after %d kills, no worker has started", kills)
			})
			if kills == 0 || kills > len(attempted) {
				t.Fatalf("%d workers ended, at %v", kills, attempted)
			}
			old.wantAllFinished(r, loader)
		})
	})
}

func TestAWorkerUpgradesItsEmbeddedBroker(t *testing.T) {
	eachRelease(t, func(t *testing.T, old release) {
		const p = part("1")
		addr := rig.FreeAddr(t)
		r := &scene{T: t, Rig: rig.New(t, rig.Options{NoBroker: true, Store: onDisk(t), Env: []string{"NATS_EMBEDDED_ADDR=" + addr}})}
		w := old.launch(r).AwaitReady()
		var err error
		r.nc, err = nats.Connect(addr, nats.MaxReconnects(-1), nats.ReconnectWait(50*time.Millisecond))
		r.must(err)
		defer r.nc.Close()
		r.js, err = jetstream.New(r.nc)
		r.must(err)
		r.send(p.numbered(0, 2))
		r.must(w.Stop(r.deadline()))

		r.StartWorker()
		r.send(p.numbered(2, 3), p.numberedEnd(3))
		r.Sinkworker("wait", p.path())
		if got := r.File(p.path() + "/payload.jsonl"); got != p.rows(0, 3) {
			t.Errorf("the payload is\n%s", got)
		}
	})
}

func TestRecoverWorksOnABrokerThatWasNeverUpgraded(t *testing.T) {
	eachRelease(t, func(t *testing.T, old release) {
		const p = part("1")
		r := newScene(t, onDisk(t))
		w := old.launch(r).AwaitReady()
		r.send(p.unnumbered(0, 2))
		r.AwaitTrimmed()
		r.must(w.Stop(r.deadline()))
		r.send(p.unnumbered(2, 3), p.end(3), part("bad!").unnumbered(0, 1))

		r.wantInText(r.Sinkworker("recover"), "Nothing was changed")
		r.launch("recover --yes", inFolder(t.TempDir())...).WantRefusal("is not the workers' store")
		r.wantInText(r.recoverStream(), "Parked 3 messages")
		r.StartWorker()
		r.wantPartition(p, p.rows(0, 3))
		r.wantInText(r.Sinkworker("dlq", "ls"), "bad!")
	})
}
