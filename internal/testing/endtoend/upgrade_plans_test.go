//go:build external

package endtoend

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/sinkworker/sinkworker/client"
	"github.com/sinkworker/sinkworker/internal/testing/testbed"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
)

func TestAPlanHoldsUpNothingWhileTheLastReleasesUsersForbidItsEvents(t *testing.T) {
	t.Parallel()
	old, source := rig.Release(t, testbed.LastRelease)
	r := newSceneWith(t, withUsersOf(t, source))
	r.must(r.Launch(testbed.Command{Path: old}).AwaitReady().Stop(r.deadline()))
	r.upgradeAs(testbed.AdminUser).Output()
	r.StartWorker()
	p := r.newPlanner(1)
	if err := p.Plan(r.deadline(), plannedRun, slices.Values(p.keys), client.PlanOptions{Pipeline: "nightly"}); !errors.Is(err, nats.ErrPermissionViolation) {
		t.Fatalf("the plan gives %v", err)
	}
	p.extract(plannedRun, p.keys...)
	r.AwaitTrimmed()

	node := r.Broker.Nodes[0]
	r.must(node.Stop(r.deadline()))
	r.must(os.WriteFile(filepath.Join(filepath.Dir(node.LogFile()), "users.conf"), []byte(rig.Read(t, "deploy/nats/users.conf")), 0o644))
	r.must(errors.Join(node.Start(), r.Broker.WaitReady(r.deadline())))
	p.awaitCompletion()
}
