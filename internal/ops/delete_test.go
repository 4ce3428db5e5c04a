package ops

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/iterate"
	"github.com/sinkworker/sinkworker/internal/lease"
	"github.com/sinkworker/sinkworker/internal/parking"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/query"
	"github.com/sinkworker/sinkworker/internal/sink"
	"github.com/sinkworker/sinkworker/internal/sink/memory"
	"github.com/sinkworker/sinkworker/internal/testing/testbed"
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

// send puts a message in RAW.
func send(t *testing.T, s System, subject string) {
	t.Helper()
	_, err := s.Broker.JetStream().Publish(t.Context(), subject, []byte("{}"))
	rig.Check(t, err)
}

func TestDeletionsFreeTheDiskThatHoldsWorkersUpBeforeTheyWaitForThem(t *testing.T) {
	t.Parallel()
	for name, room := range map[string]int64{"RAW is full": 1, "RAW has room": 100} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, ctx := idleSystem(t), t.Context()
			s = s.on(threeNights(t, s, "1"))
			send(t, s, events.Subject(fetch("1", 0, 3), events.Rows))
			info, err := s.Broker.Handle(broker.RawStream).Info(ctx)
			rig.Check(t, err)
			info.Config.MaxMsgs = room
			_, err = s.Broker.JetStream().UpdateStream(ctx, info.Config)
			rig.Check(t, err)
			worker := lease.Worker{ID: "stalled", LeaseTimeout: time.Hour}
			worker.Revision, err = s.Broker.PutWorker(ctx, worker)
			rig.Check(t, err)

			done := make(chan error, 1)
			go func() { done <- deleteAll(ctx, s, partition.Selection{Selector: partition.Selector{"ads", "1"}}) }()
			rig.Check(t, testbed.Poll(rig.Context(t), func() error {
				if runs, err := s.Sink.ListPartitions(ctx, fetch("1", 0, 0).Key); err != nil || len(runs) > 0 {
					return errors.Join(err, errors.New("the files are still there"))
				}
				return nil
			}))
			select {
			case err := <-done:
				t.Fatalf("it did not wait for the worker: %v", err)
			default:
			}
			rig.Check(t, errors.Join(s.Broker.ForgetWorker(ctx, worker), <-done))
			if left, err := s.Broker.Sending(ctx, partition.Selector{}); err != nil || left != nil {
				t.Errorf("RAW still has messages of %v, %v", left, err)
			}
		})
	}
}

func TestAnErasureTakesTheQueuedMessagesThatWereSentWithHyphens(t *testing.T) {
	t.Parallel()
	s, ctx := idleSystem(t), t.Context()
	finalize(t, s, fetch("1_2", 0, 0))
	others := events.Subject(fetch("1-3", 0, 0), events.Rows)
	for _, subject := range []string{events.Subject(fetch("1-2", 0, 0), events.Rows), others, events.Subject(fetch("1_2", 98, 0), events.Rows)} {
		send(t, s, subject)
	}
	rig.Check(t, deleteAll(ctx, s, partition.Selection{Selector: partition.Selector{"ads", "1_2"}}))
	left, err := s.Broker.Handle(broker.RawStream).Subjects(ctx, ">")
	left = slices.DeleteFunc(left, func(subject string) bool { return strings.HasSuffix(subject, ".abort") })
	if err != nil || !slices.Equal(left, []string{"shard.0." + others}) {
		t.Errorf("RAW has %q, %v", left, err)
	}
}
