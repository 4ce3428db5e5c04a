package endtoend

import (
	"slices"
	"testing"

	"github.com/sinkworker/sinkworker/internal/testing/testbed"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
)

// anotherStore returns the root of another deployment's store, which has the partition "1".
func anotherStore(t *testing.T) string {
	other := newScene(t, rig.Disk(t))
	w := other.StartWorker()
	other.wantAPartitionToPass(part("1"))
	other.must(w.Stop(other.deadline()))
	return other.Root()
}

func TestAnExtractorOrALoaderTakesNoOtherStoreForTheWorkers(t *testing.T) {
	t.Parallel()
	const p = part("1")
	wrong, source := inFolder(anotherStore(t)), anotherStore(t)
	r := newSceneWith(t, rig.Options{Shipped: true})
	r.StartWorker()
	r.wantAPartitionToPass("2")
	for _, user := range []testbed.User{testbed.ExtractorUser, testbed.LoaderUser} {
		for _, line := range []string{"wait --timeout 1s " + p.path(), "import " + source} {
			r.launch(line, slices.Concat(r.Broker.Env(user), wrong)...).WantRefusal("is not the workers' store")
		}
		r.launch("wait "+part("2").path(), r.Broker.Env(user)...).Output()
	}
}

func TestImportSendsWhatAStoreHasThatItCannotConfirm(t *testing.T) {
	t.Parallel()
	const p = part("1")
	wrong, source := inFolder(anotherStore(t)), anotherStore(t)
	r := newSceneWith(t, rig.Options{Shipped: true, ServerFiles: map[string]string{"users.conf": rig.Read(t, "deploy/testdata/one-account.conf")}})
	r.StartWorker()
	env := slices.Concat(r.Broker.Env(testbed.ExtractorUser), wrong)
	r.wantInText(r.launch("import "+source, env...).Output(), "is not known to be the workers' store", "1 imported")
	r.wantPartition(p, p.rows(0, 3))

	r.launch("delete "+p.path()+" --reason erasure --yes", r.Broker.Env(testbed.AdminUser)...).Output()
	r.wantInText(r.launch("import "+source, env...).Output(), "0 imported, 0 present, 1 deleted")
}

func TestAnExtractorIsToldAtOnceThatItMayNotCompareRuns(t *testing.T) {
	r := sceneOn(t, rig.Options{Shipped: true, Store: onDisk(t)})
	r.StartWorker()
	r.Launch(testbed.Command{
		Args: []string{"wait", "--run-id", "2024-06-03T00:00:00Z", "--like", "2024-06-02T00:00:00Z"}, Env: r.Broker.Env(testbed.ExtractorUser),
	}).WantRefusal("must be able to read rejections")
}
