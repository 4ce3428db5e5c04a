package endtoend

import (
	"context"
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/stores"
)

const (
	leaseTimeout = 2 * time.Second
	// never is for timeouts that a test does not want to fire.
	never = "1h"
)

func TestMain(m *testing.M) { rig.Main(m) }

// scene is a rig with short timeouts, and what these tests send and expect.
type scene struct {
	*testing.T
	*rig.Rig
	nc *nats.Conn
	js jetstream.JetStream
}

// newScene gives the variables to every worker.
func newScene(t *testing.T, s stores.Store, env ...string) *scene {
	return newClusterScene(t, s, 1, env...)
}

func newClusterScene(t *testing.T, s stores.Store, nodes int, env ...string) *scene {
	return sceneOn(t, rig.Options{Nodes: nodes, Store: s, Env: env})
}

func sceneOn(t *testing.T, opts rig.Options) *scene {
	opts.Env = append([]string{"SINK_CHECKPOINT_INTERVAL=200ms", fmt.Sprint("SINK_LEASE_TIMEOUT=", leaseTimeout)}, opts.Env...)
	r := rig.New(t, opts)
	return &scene{T: t, Rig: r, nc: r.JetStream().Conn(), js: r.JetStream()}
}

// onDisk also has the test run in parallel with others.
func onDisk(t *testing.T) *stores.Disk {
	t.Parallel()
	return rig.Disk(t)
}

func (r *scene) must(err error) {
	r.Helper()
	rig.Check(r.T, err)
}

func (r *scene) deadline() context.Context { return rig.Context(r.T) }

// until polls check until it returns nil.
func (r *scene) until(check func() error) {
	r.Helper()
	rig.Eventually(r.T, check)
}

// wipeScratch deletes every spool of a worker, wherever the back end has them.
func (r *scene) wipeScratch(w *rig.Worker) {
	r.must(errors.Join(os.RemoveAll(w.TempDir), os.Mkdir(w.TempDir, 0o777)))
	if disk, ok := r.Store.(*stores.Disk); ok {
		r.must(disk.Root.RemoveAll("_sinkworker/scratch"))
	}
}

// wantNoRejections holds for all that has been sent.
func (r *scene) wantNoRejections() {
	r.Helper()
	r.AwaitTrimmed()
	if n := r.Count("RAW_DLQ"); n > 0 {
		msg, err := r.Stream("RAW_DLQ").GetLastMsgForSubject(r.Context(), "dlq.>")
		r.must(err)
		r.Fatalf("there are %d dead letters, such as %.400s", n, msg.Data)
	}
}
