package endtoend

import (
	"fmt"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/sinkworker/sinkworker/internal/testing/testbed"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
)

// flood sends a message to each of n partitions without waiting for each reply.
func (r *scene) flood(n int, message func(part) *nats.Msg) {
	r.Helper()
	want := r.Stream("RAW").CachedInfo().State.LastSeq + uint64(n)
	for i := range n {
		r.must(r.nc.PublishMsg(message(part(fmt.Sprint(i)))))
		if i%1000 == 999 {
			r.must(r.nc.Flush())
		}
	}
	r.until(func() error {
		return wantCount("messages to come", int(want-r.Stream("RAW").CachedInfo().State.LastSeq), 0)
	})
}

func TestTenThousandOpenPartitionsWithFewDescriptorsAndARestart(t *testing.T) {
	rig.OfSize(t)
	const partitions, memory = 10_000, 256 << 20
	r := newScene(t, onDisk(t), "SINK_SHARDS=64", "SINK_CHECKPOINT_INTERVAL=30s", "SINK_LEASE_TIMEOUT=10s", "LOG_LEVEL=info")
	first := r.Launch(testbed.Command{MaxFiles: 256}).AwaitReady()
	r.flood(partitions, func(p part) *nats.Msg { return p.unnumbered(0, 5) })
	first.AwaitRoute("/metrics", 200, "sinkworker_partitions_open 10000\n")
	r.must(first.Stop(r.deadline()))

	second := r.Launch(testbed.Command{MaxFiles: 256}).AwaitReady()
	r.flood(partitions, func(p part) *nats.Msg { return p.unnumbered(5, 10) })
	r.flood(partitions, func(p part) *nats.Msg { return p.end(10) })
	r.until(func() error { return wantCount("events", int(r.Count("RAW_EVENTS")), partitions) })
	for i := range partitions {
		if p := part(fmt.Sprint(i)); r.File(p.path()+"/payload.jsonl") != p.rows(0, 10) {
			t.Fatalf("partition %s is wrong", p)
		}
	}
	r.wantNoRejections()
	r.must(second.Stop(r.deadline()))
	for _, w := range []*rig.Worker{first, second} {
		if peak := w.Usage().PeakRSS; peak > memory || strings.Contains(w.Log(), "too many open files") {
			t.Errorf("a worker took %d MiB, or ran out of descriptors", peak>>20)
		}
	}
}

func TestAPartitionTenTimesTheStreamsLimitBehindTwentyThatNeverEnd(t *testing.T) {
	const p, batch, limit = part("large"), 2000, 1 << 20
	// Only the stream's filling up can cause staging here.
	r := newScene(t, onDisk(t), fmt.Sprint("NATS_MAX_BYTES=", limit), "SINK_CHECKPOINT_INTERVAL="+never, "SINK_LEASE_TIMEOUT=1s")
	r.StartWorker()
	for i := range 20 {
		r.send(part(fmt.Sprint(i)).unnumbered(0, 1))
	}
	rows := 0
	for size := 0; size < 10*limit; rows += batch {
		msg := p.numbered(rows, rows+batch)
		r.send(msg)
		size += len(msg.Data)
	}
	r.send(p.numberedEnd(rows))
	r.wantPartition(p, p.rows(0, rows))
	r.must(wantCount("dead letters", int(r.Count("RAW_DLQ")), 0))
}

func TestWaitingRowsBeyondTheMemoryBudgetAreReadAgain(t *testing.T) {
	const p, batches = part("1"), 40
	r := newScene(t, onDisk(t))
	r.StartWorker()
	rows := make([]string, batches)
	for i := batches - 1; i >= 0; i-- {
		rows[i] = fmt.Sprintf("{\"n\":%d,\"pad\":%q}\n", i, strings.Repeat("x", 500<<10))
		r.send(p.at(i, rows[i]))
	}
	r.send(p.numberedEnd(batches))
	r.wantPartition(p, strings.Join(rows, ""))
}
