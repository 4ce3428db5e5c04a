package ops

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/iterate"
	"github.com/sinkworker/sinkworker/internal/lease"
	"github.com/sinkworker/sinkworker/internal/parking"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/query"
	"github.com/sinkworker/sinkworker/internal/sink"
	"github.com/sinkworker/sinkworker/internal/sink/memory"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
)

// idleSystem returns a real broker and an empty store, with no worker.
func idleSystem(t *testing.T) System {
	t.Helper()
	nc, err := broker.Connect(broker.Config{URL: rig.New(t, rig.Options{}).Broker.URL()}, t.Name(), slog.New(slog.DiscardHandler))
	rig.Check(t, err)
	t.Cleanup(nc.Close)
	b, err := broker.New(nc)
	rig.Check(t, err)
	_, err = b.Ensure(t.Context(), broker.Assets{Replicas: 1, MaxBytes: 64 << 20, Shards: 1})
	rig.Check(t, err)
	return System{Broker: b, Sink: sink.NewSite(memory.NewStore(time.Now), sink.Options{})}
}

const newer = "2024-07-02T00:00:00.000Z"

func inRun(run string) partition.ID { return partition.Parts{"ads", "1", "q", "2024-06-01", run}.ID() }

func TestADeletionWaitsForAWorkerThatMayBeFinalizingParkedMessages(t *testing.T) {
	s, id := idleSystem(t), inRun(newer)
	parked, err := parking.Open(t.Context(), s.Sink.Store, id)
	rig.Check(t, err)
	rig.Check(t, parked.Begin(t.Context(), "the store refused it", 1))
	worker := lease.Worker{ID: "busy", LeaseTimeout: time.Hour}
	worker.Revision, err = s.Broker.PutWorker(t.Context(), worker)
	rig.Check(t, err)
	req := DeleteRequest{Selection: query.Exactly(id), By: "me", Reason: "asked"}
	targets := []query.Target{{Location: partition.Locate(id)}}

	briefly, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	if _, err := iterate.Collect(s.Delete(briefly, req, targets)); err == nil {
		t.Fatal("it finished before the worker had handled its abort")
	}
	rig.Check(t, s.Broker.ForgetWorker(t.Context(), worker))
	_, err = iterate.Collect(s.Delete(t.Context(), req, targets))
	rig.Check(t, err)
}
