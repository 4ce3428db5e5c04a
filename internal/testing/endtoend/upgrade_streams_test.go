//go:build external

package endtoend

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sinkworker/sinkworker/internal/testing/testbed"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
)

// withUsersOf returns the shipped broker with the users of another release's source.
func withUsersOf(t *testing.T, source string) rig.Options {
	users, err := os.ReadFile(filepath.Join(source, "deploy/nats/users.conf"))
	rig.Check(t, err)
	return rig.Options{Shipped: true, ServerFiles: map[string]string{"users.conf": string(users)}}
}

func TestStreamsWithoutSizesAreRefusedUntilOneCommandUpgradesThem(t *testing.T) {
	const disk = 16 << 20
	t.Parallel()
	old, source := rig.Release(t, testbed.FirstRelease)
	opts := withUsersOf(t, source)
	opts.ServerEnv, opts.Env = []string{"BROKER_MAX_STORE=16MB"}, []string{"NATS_MAX_BYTES=4MiB"}
	r := newSceneWith(t, opts)
	oldWorker := r.Launch(testbed.Command{Path: old}).AwaitReady()
	r.wantAPartitionToPass("old")
	for i := range 4 { // More than the default size of RAW_DLQ.
		r.send(part("rejected").at(i, garbage(i, 500<<10)))
	}
	r.AwaitTrimmed()

	r.upgradeAs(testbed.AdminUser, "NATS_DLQ_MAX_BYTES=1MiB").WantRefusal("a size of 1.0 MiB could drop messages")
	r.upgradeAs(testbed.WorkerUser).WantRefusal("this NATS user may not edit streams")
	r.launch("run").WantRefusal("run `sinkworker init --upgrade`")
	r.wantInText(r.Sinkworker("status"), "RAW_EVENTS has no size", "init --upgrade")
	r.wantAPartitionToPass("refused") // What failed has not stopped the earlier worker.

	events, letters := r.Count("RAW_EVENTS"), r.Count("RAW_DLQ")
	r.wantInText(r.upgradeAs(testbed.AdminUser).Output(), "RAW, which", "RAW_STATE, which", "RAW_EVENTS, which", "RAW_DLQ, which")
	oldWorker.WantRefusal(tooOld)
	if again := r.upgradeAs(testbed.AdminUser).Output(); strings.Count(again, "\n") != 1 {
		t.Errorf("the second upgrade says\n%s", again)
	}
	r.wantSizesWithin(disk)
	r.must(wantCount("events", int(r.Count("RAW_EVENTS")), int(events)))
	r.must(wantCount("chunks of dead letters", int(r.Count("RAW_DLQ")), int(letters)))

	r.sendWhole("meanwhile")
	r.StartWorker()
	r.wantPartition("meanwhile", part("meanwhile").rows(0, 2))
}
