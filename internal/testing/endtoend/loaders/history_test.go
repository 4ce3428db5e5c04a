package loaders

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sinkworker/sinkworker/client"
	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/testing/testbed"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/stores"
)

func TestAfterAPurgeOneNewLoaderGetsAllHistoryAndAnotherNothing(t *testing.T) {
	rig.EachStore(t, func(t *testing.T, store stores.Store) { playHistory(newScene(t, rig.Options{Store: store})) })
}

func playHistory(s scene) {
	t := s.t
	s.extract("1", "2", "3")
	s.purgeEvents()
	other := s.subscribe(client.Subscription{Name: "other", Start: client.StartNow}, succeed)
	sub := client.Subscription{Name: "new"}
	filled := s.subscribe(sub, succeed)
	filled.await(t, "1#1 2#1 3#1")
	s.awaitLoader("new", idle)
	filled.stop()

	s.wantOutput("to announce 3 partitions", "announce", "--to", "new", "--dry-run")
	s.wantOutput("Announced 0 partitions", "announce", "--to", "new", "--since", "2999-01-01")
	s.wantRefusal(`there is no loader "nwe"`, "announce", "--to", "nwe")
	s.awaitLoader("new", idle)
	s.wantOutput("Announced 3 partitions", "announce", "--to", "new", "--since", "1h")
	s.awaitLoader("new", func(l client.Loader) bool { return l.Pending == 3 && l.OldestPartition == idOf("1").Path() })

	// Events come in order, so once the next one is in, any history would be too.
	restarted := s.subscribe(sub, succeed)
	s.extract("4")
	restarted.await(t, "1#1 2#1 3#1 4#1")
	other.await(t, "4#1")
}

func TestAConsumerThatDeclaresNothingIsServedOnceItAsksAndIsNeverEdited(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Options{})
	s.extract("1", "2")
	s.purgeEvents()
	cfg := jetstream.ConsumerConfig{Durable: "plain", FilterSubject: "partition.finalized.*.2.>"}
	consumer := s.plainLoader(cfg)
	s.awaitLoader("plain", missed(1))
	if n := s.Count(broker.EventsStream); n != 0 {
		t.Fatalf("%d events were sent to a loader that is not asking", n)
	}
	for range 2 {
		msg := s.next(consumer)
		if msg.Subject() != events.TypeFinalized.Subject(idOf("2")) {
			t.Errorf("got %s, want the event of customer 2", msg.Subject())
		}
		rig.Check(t, msg.DoubleAck(t.Context()))
		s.awaitLoader("plain", idle)
		s.wantOutput("other loaders may hear these events as repeats", "announce", "--to", "plain")
	}
	s.plainLoader(cfg) // As a program does that creates its consumer at each start.
}

func TestALoaderThatOnlyDeclaresItsSubjectIsGivenIt(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Options{})
	s.extract("1")
	s.purgeEvents()
	consumer := s.plainLoader(jetstream.ConsumerConfig{Durable: "old", FilterSubject: "partition.finalized.>", Metadata: map[string]string{"sinkworker.loader": "1"}})
	if msg := s.next(consumer); msg.Subject() != "partition.for.old" {
		t.Errorf("its event came on %s", msg.Subject())
	}
}

func TestAPushLoaderIsListedAndCanBeSentHistory(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Options{})
	s.extract("1")
	s.purgeEvents()
	_, err := s.JetStream().CreatePushConsumer(t.Context(), broker.EventsStream,
		jetstream.ConsumerConfig{Durable: "push", DeliverSubject: "pushed", DeliverPolicy: jetstream.DeliverNewPolicy, FilterSubject: "partition.finalized.>"})
	rig.Check(t, err)
	sink, err := client.OpenFolder(t.Context(), s.Root())
	rig.Check(t, err)
	for _, err := range s.client(testbed.WorkerUser).AnnounceTo(t.Context(), sink, "push", client.Selection{RunID: client.LatestRun}, time.Time{}) {
		rig.Check(t, err)
	}
	s.awaitLoader("push", func(l client.Loader) bool { return l.Pending == 1 })
}

func customers(n int) (all []string) {
	for i := range n {
		all = append(all, fmt.Sprint(10+i))
	}
	return all
}

func TestAHistoryLargerThanTheStreamPushesOutNothingOfASlowerLoader(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Options{Env: []string{"NATS_EVENTS_MAX_BYTES=1MiB"}})
	s.extractWithHash(strings.Repeat("f", 40<<10), customers(40)...)
	s.awaitRecorded(40)
	s.awaitScanned()
	s.purgeEvents()
	release := make(chan struct{})
	slow := s.subscribe(client.Subscription{Name: "slow", Start: client.StartNow}, func(string) error {
		select {
		case <-release:
		case <-t.Context().Done():
		}
		return nil
	})
	s.extract("1", "2")
	filled := s.subscribe(client.Subscription{Name: "new"}, succeed)
	s.awaitLoader("new", func(l client.Loader) bool { return l.Pending == 0 && l.Missed > 0 && l.Missed < 25 })
	s.awaitLoader("slow", func(l client.Loader) bool { return l.Pending == 2 && l.Missed == 0 })
	close(release)
	filled.await(t, "1#1 "+strings.Join(customers(10), "#1 ")+"#1 2#1 "+strings.Join(customers(40)[10:], "#1 ")+"#1")
	slow.await(t, "1#1 2#1")
}

func TestThreeAnnouncementsThatOverlapAllArrive(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Options{Env: []string{"NATS_EVENTS_MAX_BYTES=1MiB"}})
	s.extractWithHash(strings.Repeat("f", 20<<10), customers(30)...)
	sub := client.Subscription{Name: "new", Start: client.StartNow}
	s.leave(sub)
	var running []*rig.Worker
	for range 3 {
		running = append(running, s.Launch(testbed.Command{Args: []string{"announce", "--to", "new"}}))
	}
	rig.Eventually(t, func() error {
		if !slices.ContainsFunc(running, func(w *rig.Worker) bool { return strings.Contains(w.Log(), "waiting for it to catch up") }) {
			return errors.New("none waits for the loader")
		}
		return nil
	})
	s.subscribe(sub, succeed).await(t, strings.Join(slices.Sorted(slices.Values(slices.Repeat(customers(30), 3))), "#1 ")+"#1")
	for _, announce := range running {
		announce.Output()
	}
}
