package endtoend

import (
	"errors"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/s3test"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/stores"
)

func (p part) customerFolder() string { return "google_ads/customer_id=" + string(p) }

// refuse has the store refuse everything below some folders: a bucket with 403, and a disk
// with a plain file in each one's place.
func (r *scene) refuse(folders ...string) (mend func()) {
	if disk, ok := r.Store.(*stores.Disk); ok {
		for _, folder := range folders {
			r.must(errors.Join(disk.Root.MkdirAll(path.Dir(folder), 0o777), disk.Root.WriteFile(folder, nil, 0o666)))
		}
		return func() {
			for _, folder := range folders {
				r.must(disk.Root.Remove(folder))
			}
		}
	}
	proxy := r.Store.(*stores.Bucket).Proxy
	proxy.SetScript(func(req s3test.Request) s3test.Fault {
		if slices.ContainsFunc(folders, func(folder string) bool { return strings.Contains(req.Key, folder+"/") }) {
			return s3test.Deny
		}
		return s3test.Pass
	})
	return func() { proxy.SetScript(nil) }
}

func awaitParked(w *rig.Worker, n int) {
	w.AwaitRoute("/metrics", http.StatusOK, fmt.Sprintf("\nsinkworker_partitions_parked %d\n", n))
}

func TestAPartitionThatTheStoreRefusesWaitsAloneIsNamedAndCanBeDiscarded(t *testing.T) {
	rig.EachStore(t, func(t *testing.T, s stores.Store) {
		const mended, givenUp = part("1"), part("2")
		r := newScene(t, s, "SINK_SHARDS=1")
		w := r.StartWorker()
		wrongEnd := r.send(givenUp.numbered(0, 2), givenUp.numberedEnd(0))
		r.send(givenUp.message("rows", givenUp.rows(0, 2), "Raw-Attempt", "7"))
		r.AwaitTrimmed()
		r.must(w.Stop(r.deadline()))
		mend := r.refuse(mended.customerFolder(), givenUp.customerFolder())
		w = r.StartWorker()
		// The abort must be for the staged attempt, which is higher than the parked one.
		r.send(mended.unnumbered(0, 3), mended.end(3), givenUp.numbered(2, 3))
		awaitParked(w, 2)
		r.wantAPartitionToPass("3")
		r.AwaitTrimmed()

		w.Kill()
		r.wantInText(r.Sinkworker("status"), "2 partitions, the oldest for", "the store refuses the partition")
		r.wantInText(r.Sinkworker("ls", "--incomplete"), mended.path(), givenUp.path(), "parked: the store refuses the partition")
		r.wantInText(r.Sinkworker("runs", "--json"), `"parked":1`, `"unfinished":1`)
		r.wantInText(r.Sinkworker("where", "--customer-id", string(givenUp)), "unfinished", "parked: it has no acceptable end", "the store refuses the partition")
		r.wantInText(r.Sinkworker("where", "--customer-id", string(mended)), "parked", "the store refuses the partition")
		_, waited := r.command("wait", mended.path(), "--timeout", "1ms")
		r.wantInText(waited, "parked")
		w = r.StartWorker()
		awaitParked(w, 2)
		w.AwaitReady()

		r.until(func() error { // A store's clock may be a second ahead.
			return wantCount("notes", strings.Count(r.Sinkworker("discard", "--older-than", "0s", "--yes"), "Left 2 partitions parked"), 1)
		})
		r.until(func() error {
			return wantCount("aborts", strings.Count(r.Sinkworker("discard", givenUp.path(), "--older-than", "0s", "--yes"), "attempt 7, parked"), 1)
		})
		r.AwaitTrimmed()
		r.wantInText(r.Sinkworker("runs", "--json"), `"parked":1`, `"aborted":1`)
		if listed := "\n" + r.Sinkworker("ls", "--incomplete"); strings.Contains(listed, "\n"+givenUp.path()) {
			t.Errorf("the discarded partition is listed:\n%s", listed)
		}
		_, replayed := r.command("dlq", "replay", fmt.Sprint(wrongEnd))
		r.wantInText(replayed, "its partition was aborted after it was sent")

		r.until(func() error { // The ledger may still be scanning the store.
			if answer := r.Sinkworker("where", "--customer-id", string(givenUp)); !strings.Contains(answer, "aborted") || strings.Contains(answer, "Could not check") {
				return fmt.Errorf("where says of the discarded partition:\n%s", answer)
			}
			return nil
		})

		mend()
		r.wantPartition(mended, mended.rows(0, 3))
		r.wantNothingParked()
		r.wantNoStaging()
		r.wantNoFolder(givenUp)
	})
}

func TestAThousandPartitionsThatTheStoreRefusesStopNoOther(t *testing.T) {
	rig.OfSize(t)
	rig.EachStore(t, func(t *testing.T, s stores.Store) {
		const refused = 1024
		r := newScene(t, s, "SINK_CHECKPOINT_INTERVAL=1s", "SINK_LEASE_TIMEOUT=10s")
		w := r.StartWorker()
		mend := r.refuse("other_ads")
		r.flood(refused, func(p part) *nats.Msg {
			end := p.end(0)
			end.Subject = strings.Replace(end.Subject, "google_ads", "other_ads", 1)
			return end
		})
		r.wantAPartitionToPass("good")
		awaitParked(w, refused)
		r.AwaitTrimmed()
		r.wantInText(r.Sinkworker("status", "--json"), fmt.Sprintf(`"parked":{"partitions":%d,`, refused))

		mend()
		awaitParked(w, 0)
		r.must(wantCount("files", len(r.Files("other_ads")), 2*refused))
		r.wantNoRejections()
	})
}
