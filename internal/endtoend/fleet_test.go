package endtoend

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/sinkworker/sinkworker/internal/testbed"
)

// balanced waits until the shards' owners have the given shares, in ascending order,
// and returns each shard's token.
func (r *rig) balanced(shares ...int) (tokens []string) {
	r.Helper()
	state, shards := r.stream("KV_RAW_STATE"), 0
	for _, share := range shares {
		shards += share
	}
	r.until(func() error {
		owned := map[string]int{}
		tokens = nil
		for shard := range shards {
			var lease struct{ Owner, Worker string }
			msg, err := state.GetLastMsgForSubject(r.Context(), fmt.Sprint("$KV.RAW_STATE.shard.", shard))
			if err != nil {
				return err
			}
			r.must(json.Unmarshal(msg.Data, &lease))
			owned[lease.Worker]++
			tokens = append(tokens, lease.Owner)
		}
		if got := slices.Sorted(maps.Values(owned)); owned[""] > 0 || !slices.Equal(got, shares) {
			return fmt.Errorf("the shares are %v, want %v", owned, shares)
		}
		return nil
	})
	return tokens
}

func moved(before, after []string) (n int) {
	for shard := range before {
		if before[shard] != after[shard] {
			n++
		}
	}
	return n
}

// It runs before the parallel tests, since it holds the workers to a time.
func TestWorkersShareEvenlyAndTakeOverInTime(t *testing.T) {
	r := newRig(t, newDisk(t), "SINK_SHARDS=16", "SINK_LEASE_TIMEOUT=3s")
	const lease = 3 * time.Second
	workers := []*worker{r.start(), r.start(), r.start()}
	three := r.balanced(5, 5, 6)
	workers = append(workers, r.start())
	four := r.balanced(4, 4, 4, 4)
	r.must(wantCount("shards that moved for a fourth worker", moved(three, four), 4))

	// Enough partitions to reach every shard.
	working := func(round int, since time.Time, limit time.Duration) {
		t.Helper()
		for i := range 100 {
			r.send(part(fmt.Sprint(round, "_", i)).end(0))
		}
		r.until(func() error { return wantCount("events", int(r.count("RAW_EVENTS")), 100*round) })
		if took := time.Since(since); took > limit {
			t.Errorf("in round %d the shards were working elsewhere after %s, want %s", round, took, limit)
		} else {
			t.Logf("round %d took %s", round, took)
		}
	}
	began := time.Now()
	r.must(workers[0].Stop(r.deadline()))
	working(1, began, 2*time.Second)
	r.must(wantCount("shards that moved when it left", moved(four, r.balanced(5, 5, 6)), 4))

	began = time.Now()
	workers[1].Kill()
	workers[2].Freeze()
	working(2, began, lease+5*time.Second)
	r.balanced(16)

	workers[2].Wake()
	r.balanced(8, 8)
}

func TestWorkersThatStartTogetherOnAnEmptyClusterAllWork(t *testing.T) {
	r := newClusterRig(t, onDisk(t), 3, "SINK_SHARDS=3")
	var workers []*worker
	for range 4 {
		workers = append(workers, r.launch(testbed.Command{}))
	}
	for _, w := range workers {
		w.ready() // The one beyond the shards stands by.
	}
	r.balanced(1, 1, 1)
	for i := range 10 {
		p := part(fmt.Sprint(i))
		r.send(p.numbered(0, 2), p.numberedEnd(2))
		r.wantPartition(p, p.rows(0, 2))
	}
	r.wantNoRejections()
}

func TestAWorkerRefusesToJoinOthersThatWriteDifferently(t *testing.T) {
	r := newRig(t, onDisk(t))
	first, elsewhere := r.start(), "RAW_SINK_ROOT="+t.TempDir()
	r.launch(testbed.Command{Env: []string{elsewhere}}).wantRefusal("writes to another store")
	r.launch(testbed.Command{Env: []string{"RAW_SINK_COMPRESSION=zstd"}}).wantRefusal("RAW_SINK_COMPRESSION=none")
	first.ready()

	first.Kill()
	r.start(elsewhere).serves("/metrics", http.StatusOK, "sinkworker_shards_owned 4\n").logged("the last worker had another store")
}

func TestWorkersThatStartTogetherWithNoBrokerShareOneEmbedded(t *testing.T) {
	r := &rig{T: t, store: onDisk(t)}
	var addrs [2]string
	for i := range addrs {
		var err error
		addrs[i], err = testbed.FreeAddr()
		r.must(err)
	}
	r.env = []string{"RAW_SINK_ROOT=" + r.root, "NATS_EMBEDDED_ADDR=" + addrs[0], "NATS_EMBEDDED_DIR=" + t.TempDir(), "SINK_HTTP_ADDR=127.0.0.1:0", "SINK_SHARDS=3"}
	for _, w := range []*worker{r.launch(testbed.Command{}), r.launch(testbed.Command{}), r.launch(testbed.Command{})} {
		w.serves("/metrics", http.StatusOK, "sinkworker_shards_owned 1\n")
	}
	r.launch(testbed.Command{Env: []string{"NATS_EMBEDDED_ADDR=" + addrs[1]}}).wantRefusal("another embedded broker has the folder")
}
