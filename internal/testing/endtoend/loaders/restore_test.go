package loaders

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sinkworker/sinkworker/client"
	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/testing/testbed"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
)

func TestALoaderThatIsMadeDuringARestoreGetsAllItsReplicas(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Options{Nodes: 3})
	s.extract("1")
	ctx, js := rig.Context(t), s.JetStream()
	rig.Check(t, s.worker.Stop(ctx))
	backup, err := testbed.TakeBackup(ctx, js.Conn(), broker.EventsStream)
	rig.Check(t, errors.Join(err, js.DeleteStream(ctx, broker.EventsStream)))
	rig.Check(t, backup.Restore(ctx, js.Conn(), func() {
		// The server that takes the backup has no stream yet, and refuses. The other two may answer first.
		_, err := js.CreateConsumer(ctx, broker.EventsStream, jetstream.ConsumerConfig{Durable: "early", FilterSubject: allFinalized})
		if !errors.Is(err, jetstream.ErrStreamNotFound) {
			rig.Check(t, err)
		}
	}))
	s.StartWorker("SINK_CHECKPOINT_INTERVAL=1s")
	rig.Check(t, s.Broker.WaitReady(ctx))
	s.awaitLoader("early", func(l client.Loader) bool { return l.Pending == 1 })
}

func TestEventsThatAreRestoredUnannouncedToWhereTheLedgerStandsAreStillOwed(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{Shipped: true})
	s, sub := scene{r, t, r.StartWorker("SINK_CHECKPOINT_INTERVAL=1h")}, client.Subscription{Name: "batch"}
	s.wantDrained(sub, "")
	node, backup := s.Broker.Nodes[0], t.TempDir()
	folders, err := filepath.Glob(filepath.Join(filepath.Dir(node.LogFile()), "jetstream/*/streams", broker.EventsStream))
	if len(folders) != 1 {
		t.Fatalf("the stream is in %q (%v)", folders, err)
	}
	copyWhileStopped := func(to, from string) {
		rig.Check(t, errors.Join(node.Stop(rig.Context(t)), os.RemoveAll(to), os.CopyFS(to, os.DirFS(from)), node.Start(), s.Broker.WaitReady(rig.Context(t))))
	}
	copyWhileStopped(backup, folders[0])
	s.wantDrained(sub, "")
	s.extract("1")
	copyWhileStopped(folders[0], backup)
	s.extract("2")
	s.wantDrained(sub, "1 2")
}
