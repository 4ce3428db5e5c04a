package endtoend

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/sinkworker/sinkworker/internal/testing/testbed"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/s3test"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/stores"
)

const firstRun, secondRun = "2024-06-02T04:05:06.789Z", "2024-06-03T04:05:06.789Z"

func inSecondRun(msg *nats.Msg) *nats.Msg {
	msg.Subject = strings.Replace(msg.Subject, firstRun, secondRun, 1)
	return msg
}

// twoNights has so many customers fetched twice, and one more only on the first night.
func (r *scene) twoNights(customers int) (twice []part, once part) {
	for n := range customers {
		p := part(fmt.Sprint(100 + n))
		r.send(p.unnumbered(0, 1), p.end(1), inSecondRun(p.unnumbered(0, 2)), inSecondRun(p.end(2)))
		twice = append(twice, p)
	}
	once = "7"
	r.send(once.unnumbered(0, 1), once.end(1))
	r.AwaitTrimmed()
	return twice, once
}

func TestAPruneListsThenDeletesSupersededRunsWhichNoRetryBringsBack(t *testing.T) {
	rig.EachStore(t, func(t *testing.T, store stores.Store) {
		r := sceneOn(t, rig.Options{Store: store, Shipped: true, Env: []string{"SINK_SHARDS=1"}})
		r.StartWorker()
		twice, once := r.twoNights(12)
		asOperator := func(args ...string) *rig.Worker {
			return r.Launch(testbed.Command{Args: args, Env: r.Broker.Env(testbed.OperatorUser)})
		}
		for _, line := range []string{"prune --yes", "prune --keep 0 --yes", "prune --keep 1 --run-id latest --yes"} {
			if status, output := r.command(strings.Fields(line)...); status != 2 {
				t.Errorf("%s exits with %d: %s", line, status, output)
			}
		}
		asOperator("prune", "--keep", "1", "--yes").WantRefusal("may only look")
		r.wantInText(asOperator("prune", "--keep", "1").Output(),
			twice[0].path()+"  superseded by "+secondRun, once.path()+"  the latest run", "Add --yes to prune 12 partitions for good and free ")
		log := r.Sinkworker("prune", "--keep", "1", "--older-than", "7d", "--yes")
		r.wantInText(log, "Kept 12 partitions: finalized too recently", "Kept 13 partitions: the latest run", "nothing to prune")
		if strings.Contains(log, "run_id=") {
			t.Errorf("a prune that took nothing says:\n%s", log)
		}
		r.wantPartition(twice[0], twice[0].rows(0, 1))

		bucket, inBucket := store.(*stores.Bucket)
		if inBucket {
			bucket.Proxy.ResetCounts()
		}
		r.wantInText(r.Sinkworker("prune", "--keep", "1", "--yes", "--json"), `"action":"pruned","why":"superseded","pruned_for":"`+secondRun, "Pruned 12 partitions")
		if inBucket && (bucket.Proxy.Requests(s3test.DeleteObjects) != 2 || bucket.Proxy.Requests(s3test.DeleteObject) >= len(twice)) {
			t.Errorf("it made these requests: %v", bucket.Proxy.Counts())
		}
		// The worker has had one abort for them all, and had looked at their run before.
		for _, p := range twice {
			r.send(p.unnumbered(0, 1), p.end(1))
			r.rejected(p, "deleted")
			r.wantNoFolder(p)
		}
		r.wantInText(r.Sinkworker("ledger", "ls", twice[0].path()), "superseded; prune --keep 1 (pruned for "+secondRun+")")
		r.wantInText(r.Sinkworker("where", twice[0].path(), "--json"), `"state":"deleted"`, `"pruned_for":"`+secondRun)
		r.wantInText(r.Sinkworker("verify"), "Verified 13 partitions")
	})
}

func TestAPruneExitsWith1AndLeavesAKeyWhoseLatestRunIsDamaged(t *testing.T) {
	r := newScene(t, onDisk(t))
	r.StartWorker()
	twice, _ := r.twoNights(2)
	damaged := strings.Replace(twice[0].path(), firstRun, secondRun, 1)
	r.must(os.Truncate(filepath.Join(r.Root(), damaged, "payload.jsonl"), 5))
	prune := r.launch("prune --keep 1 --yes")
	prune.WantRefusal(damaged + "  the partition is damaged")
	r.wantInText(prune.Log(), twice[0].path()+"  another run of its key has failed", "Pruned 1 partition")
	r.wantPartition(twice[0], twice[0].rows(0, 1))
}

func TestDeletingAnOldRunSaysFirstThatItTakesAKeysOnlyData(t *testing.T) {
	r := newScene(t, onDisk(t))
	r.StartWorker()
	twice, once := r.twoNights(2)
	output := r.Sinkworker("delete", "--run-id", firstRun, "--reason", "old", "--json", "--yes")
	if !strings.HasPrefix(output, "This takes the latest run of 1 key, and leaves 1 key with no run at all.") || strings.Count(output, `"latest":true`) != 1 {
		t.Errorf("delete says:\n%s", output)
	}
	for p, latest := range map[part]string{twice[0]: `"` + secondRun + `"`, once: "null"} {
		event, err := r.Stream("RAW_EVENTS").GetLastMsgForSubject(r.Context(), "partition.deleted."+p.tokens())
		r.must(err)
		r.wantInText(string(event.Data), `"latest_run_id":`+latest)
	}
}
