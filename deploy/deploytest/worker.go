package deploytest

import (
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"github.com/sinkworker/sinkworker/internal/testbed"
)

// Sinkworker starts the program in dir. Unless env says otherwise it has no broker,
// listens nowhere, and creates a stream of few shards.
func Sinkworker(t *testing.T, dir string, env []string, args ...string) *testbed.Process {
	t.Helper()
	binary, err := testbed.WorkerBinary()
	Check(t, err)
	light := []string{"NATS_EMBEDDED_ADDR=off", "SINK_HTTP_ADDR=off", "SINK_SHARDS=4", "AWS_EC2_METADATA_DISABLED=true", "TMPDIR=" + dir}
	return Start(t, testbed.Command{Path: binary, Args: args, Dir: dir, Env: slices.Concat(light, env)})
}

// Worker is a running worker.
type Worker struct {
	*testbed.Process
	// Dir is its working directory, and URL where it serves HTTP.
	Dir, URL string
}

// StartWorker returns a worker that is ready.
func StartWorker(t *testing.T, env ...string) *Worker {
	t.Helper()
	addr := FreeAddr(t)
	w := &Worker{Dir: t.TempDir(), URL: "http://" + addr}
	w.Process = Sinkworker(t, w.Dir, slices.Concat(env, []string{"SINK_HTTP_ADDR=" + addr}), "run")
	AwaitServing(t, w.Process, w.URL+"/readyz")
	return w
}

// StartWorker returns a ready worker of this broker, with a replica on each server.
func (b *Broker) StartWorker(t *testing.T, env ...string) *Worker {
	t.Helper()
	return StartWorker(t, slices.Concat(b.Env(WorkerUser), []string{fmt.Sprint("NATS_REPLICAS=", len(b.URLs))}, env)...)
}

// Root returns the root of its store, if that is the default one.
func (w *Worker) Root() string { return filepath.Join(w.Dir, "data", "raw") }
