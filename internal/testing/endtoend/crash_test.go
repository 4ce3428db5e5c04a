package endtoend

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/sinkworker/sinkworker/internal/testing/testbed"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/stores"
)

func TestAWorkerKilledAfterTheStreamWasTrimmedWritesEveryRow(t *testing.T) {
	rig.EachStore(t, func(t *testing.T, s stores.Store) {
		const numbered, unnumbered = part("1"), part("2")
		r := newScene(t, s)
		w := r.StartWorker()
		r.send(numbered.numbered(0, 5000), unnumbered.unnumbered(0, 5000))
		r.AwaitTrimmed()
		r.send(numbered.numbered(7000, 8000), numbered.numbered(5000, 6000), unnumbered.unnumbered(5000, 6000))
		w.Kill()
		r.wipeScratch(w)

		r.send(numbered.numbered(5500, 7000), unnumbered.unnumbered(6000, 8000), numbered.numberedEnd(8000), unnumbered.end(8000))
		r.StartWorker()
		r.wantPartition(numbered, numbered.rows(0, 8000))
		r.wantPartition(unnumbered, unnumbered.rows(0, 8000))
		r.wantNoRejections()
		r.wantNoStaging()
	})
}

func TestWipingARunningWorkersScratchLosesNothing(t *testing.T) {
	rig.EachStore(t, func(t *testing.T, s stores.Store) {
		const p = part("1")
		r := newScene(t, s, "SINK_CHECKPOINT_INTERVAL="+never)
		w := r.StartWorker()
		r.send(p.unnumbered(0, 20_000), p.message("end", "probe"))
		r.rejected(p, "invalid_metadata")
		r.wipeScratch(w)
		r.send(p.unnumbered(20_000, 20_001), p.end(20_001))
		r.wantPartition(p, p.rows(0, 20_001))
		w.AwaitLog("reading a shard again")
	})
}

func TestAFrozenWorkerWakesAfterAnotherHasFinalized(t *testing.T) {
	rig.EachStore(t, func(t *testing.T, s stores.Store) {
		const p = part("1")
		r := newScene(t, s, "SINK_CHECKPOINT_INTERVAL="+never, "SINK_SHARDS=1")
		a := r.StartWorker()
		r.send(p.unnumbered(0, 20))
		a.AwaitRoute("/metrics", http.StatusOK, "sinkworker_partitions_open 1\n")
		a.Freeze()
		r.StartWorker()
		r.send(p.unnumbered(20, 30), p.end(30))
		r.wantPartition(p, p.rows(0, 30))
		metadata := r.File(p.path() + "/metadata.json")

		a.Wake()
		a.AwaitLog("lost a shard")
		r.must(a.Stop(r.deadline()))
		r.wantPartition(p, p.rows(0, 30))
		if r.File(p.path()+"/metadata.json") != metadata {
			t.Error("the metadata changed")
		}
		r.wantNoRejections()
	})
}

// This is what confirming before acting is for. Worker A, which would not renew for
// a long while, reads rows 0 to 1 and 4 to 5 with no gap in its consumer's sequence.
func TestAFormerOwnerThatReadsAcrossTrimmedRowsDoesNothing(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		count  int
		reason string
	}{
		"it would reject a good end":  {6, ""},
		"it would finalize a bad one": {4, "count_mismatch"},
		"it would stage a wrong row":  {-1, ""},
	} {
		t.Run(name, func(t *testing.T) {
			const p = part("1")
			r := newScene(t, onDisk(t), "SINK_SHARDS=1")
			proxy, err := testbed.StartProxy(r.Broker.Nodes[0].Addr)
			r.must(err)
			t.Cleanup(proxy.Close)
			a := r.StartWorker("NATS_URL=nats://"+proxy.Addr(), "SINK_LEASE_TIMEOUT="+never)
			r.send(p.unnumbered(0, 2))
			r.until(func() error { return wantCount("segments", len(r.Files("_staging")), 1) })
			proxy.Block()

			b := r.StartWorker()
			r.send(p.unnumbered(2, 4))
			r.AwaitTrimmed()
			b.Kill()
			staged := len(r.Files("_staging"))
			if r.send(p.unnumbered(4, 6)); c.count >= 0 {
				r.send(p.end(c.count))
			}

			proxy.Unblock()
			r.until(func() error {
				r.must(wantCount("events from the former owner", int(r.Count("RAW_EVENTS")), 0))
				r.must(wantCount("segments", len(r.Files("_staging")), staged))
				return wantCount("lost shards", strings.Count(a.Log(), "lost a shard"), 1)
			})
			a.Kill()
			r.wantNoFolder(p)

			r.StartWorker()
			if c.reason != "" {
				r.rejected(p, c.reason)
			}
			r.send(p.end(6))
			r.wantPartition(p, p.rows(0, 6))
		})
	}
}

func wantCount(what string, got, want int) error {
	if got != want {
		return fmt.Errorf("there are %d %s, want %d", got, what, want)
	}
	return nil
}

func TestAStoppedWorkerStagesAndReleasesAtOnce(t *testing.T) {
	const p = part("1")
	r := newScene(t, onDisk(t), "SINK_CHECKPOINT_INTERVAL="+never, "SINK_LEASE_TIMEOUT="+never)
	w := r.StartWorker()
	r.send(p.unnumbered(0, 3))
	w.AwaitRoute("/metrics", http.StatusOK, "sinkworker_partitions_open 1\n")
	r.must(w.Stop(r.deadline()))
	r.must(wantCount("segments", len(r.Files("_staging")), 1))
	r.must(wantCount("marks", len(r.Files("_sinkworker/history")), 1))
	r.must(wantCount("files of our own", len(r.Files("_sinkworker"))-len(r.Files("_sinkworker/ledger"))-len(r.Files("_sinkworker/index")), 3)) // The ID and the reserve too.

	r.StartWorker() // It would wait an hour for a shard that was not released.
	r.send(p.end(3))
	r.wantPartition(p, p.rows(0, 3))
}
