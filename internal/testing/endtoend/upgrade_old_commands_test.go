//go:build external

package endtoend

import (
	"testing"

	"github.com/sinkworker/sinkworker/internal/testing/testbed"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
)

// Its record of a deletion would lie where workers no longer look.
func TestTheLastReleaseCannotDeleteAfterTheUpgrade(t *testing.T) {
	const p = part("1")
	r := newScene(t, onDisk(t))
	old, _ := rig.Release(t, testbed.LastRelease)
	before := r.Launch(testbed.Command{Path: old})
	r.wantAPartitionToPass(p)
	r.rememberedStore()
	r.must(before.Stop(r.deadline()))
	r.StartWorker()

	r.Launch(testbed.Command{Path: old, Args: []string{"delete", p.path(), "--reason", "asked", "--yes"}}).WantRefusal("upgrade this program")
	r.wantPartition(p, p.rows(0, 3))
}
