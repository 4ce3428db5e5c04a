package endtoend

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/sinkworker/sinkworker/internal/testbed"
)

func TestAWorkerKilledAfterTheStreamWasTrimmedWritesEveryRow(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *store) {
		const numbered, unnumbered = part("1"), part("2")
		r := newRig(t, s)
		w := r.start()
		r.send(numbered.numbered(0, 5000), unnumbered.unnumbered(0, 5000))
		r.trimmed()
		r.send(numbered.numbered(7000, 8000), numbered.numbered(5000, 6000), unnumbered.unnumbered(5000, 6000))
		w.Kill()
		w.wipeScratch()

		r.send(numbered.numbered(5500, 7000), unnumbered.unnumbered(6000, 8000), numbered.numberedEnd(8000), unnumbered.end(8000))
		r.start()
		r.wantPartition(numbered, numbered.rows(0, 8000))
		r.wantPartition(unnumbered, unnumbered.rows(0, 8000))
		r.wantNoRejections()
		r.wantNoStaging()
	})
}

func TestWipingARunningWorkersScratchLosesNothing(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *store) {
		const p = part("1")
		r := newRig(t, s, "SINK_CHECKPOINT_INTERVAL="+never)
		w := r.start()
		r.send(p.unnumbered(0, 20_000), p.message("end", "probe"))
		r.rejected(p, "invalid_metadata")
		w.wipeScratch()
		r.send(p.unnumbered(20_000, 20_001), p.end(20_001))
		r.wantPartition(p, p.rows(0, 20_001))
		w.logged("reading a shard again")
	})
}

func TestAFrozenWorkerWakesAfterAnotherHasFinalized(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *store) {
		const p = part("1")
		r := newRig(t, s, "SINK_CHECKPOINT_INTERVAL="+never, "SINK_SHARDS=1")
		a := r.start()
		r.send(p.unnumbered(0, 20))
		a.serves("/metrics", http.StatusOK, "sinkworker_partitions_open 1\n")
		a.Freeze()
		r.start()
		r.send(p.unnumbered(20, 30), p.end(30))
		r.wantPartition(p, p.rows(0, 30))
		metadata := r.file(p.path() + "/metadata.json")

		a.Wake()
		a.logged("lost a shard")
		r.must(a.Stop(r.deadline()))
		r.wantPartition(p, p.rows(0, 30))
		if r.file(p.path()+"/metadata.json") != metadata {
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
			r := newRig(t, onDisk(t), "SINK_SHARDS=1")
			proxy, err := testbed.StartProxy(r.broker.Nodes[0].Addr)
			r.must(err)
			t.Cleanup(proxy.Close)
			a := r.start("NATS_URL=nats://"+proxy.Addr(), "SINK_LEASE_TIMEOUT="+never)
			r.send(p.unnumbered(0, 2))
			r.until(func() error { return wantCount("segments", len(r.files("_staging")), 1) })
			proxy.Block()

			b := r.start()
			r.send(p.unnumbered(2, 4))
			r.trimmed()
			b.Kill()
			staged := len(r.files("_staging"))
			if r.send(p.unnumbered(4, 6)); c.count >= 0 {
				r.send(p.end(c.count))
			}

			proxy.Unblock()
			r.until(func() error {
				r.must(wantCount("events from the former owner", int(r.count("RAW_EVENTS")), 0))
				r.must(wantCount("segments", len(r.files("_staging")), staged))
				return wantCount("lost shards", strings.Count(a.Log(), "lost a shard"), 1)
			})
			a.Kill()
			r.wantNoFolder(p)

			r.start()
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
	r := newRig(t, onDisk(t), "SINK_CHECKPOINT_INTERVAL="+never, "SINK_LEASE_TIMEOUT="+never)
	w := r.start()
	r.send(p.unnumbered(0, 3))
	w.serves("/metrics", http.StatusOK, "sinkworker_partitions_open 1\n")
	r.must(w.Stop(r.deadline()))
	r.must(wantCount("segments", len(r.files("_staging")), 1))
	r.must(wantCount("files of our own", len(r.files("_sinkworker")), 1))

	r.start() // It would wait an hour for a shard that was not released.
	r.send(p.end(3))
	r.wantPartition(p, p.rows(0, 3))
}
