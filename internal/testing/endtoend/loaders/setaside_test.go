package loaders

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sinkworker/sinkworker/client"
	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/testing/testbed"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
)

func TestWhatIsSetAsideIsListedAndCanBeRetriedAfterItHasExpired(t *testing.T) {
	t.Parallel()
	for _, nodes := range []int{1, 3} {
		t.Run(fmt.Sprint(nodes, " nodes"), func(t *testing.T) {
			t.Parallel()
			playSettingAside(newScene(t, rig.Options{Nodes: nodes}))
		})
	}
}

func playSettingAside(s scene) {
	t := s.t
	var mended atomic.Bool
	picky := s.subscribe(client.Subscription{Name: "picky", MaxTries: 3, RetryDelay: time.Millisecond}, func(customer string) error {
		switch {
		case mended.Load() || customer == "good":
			return nil
		case customer == "bad":
			return fmt.Errorf("wrapped: %w", client.Permanent(errors.New("no column\n\x1b[31mclicks")))
		default:
			return errors.New("timed out")
		}
	})
	other := s.subscribe(client.Subscription{Name: "other"}, succeed)
	s.extract("bad", "good", "slow")
	picky.await(t, "bad#1 good#1 slow#1 slow#2 slow#3")
	s.awaitLoader("picky", func(l client.Loader) bool { return l.Pending == 0 && l.SetAside == 2 })
	s.wantOutput(idOf("bad").Path()+`  at delivery 1: wrapped: no column \u001b[31mclicks`, "loaders")
	s.wantOutput("at delivery 3: timed out", "loaders", "show", "picky", "--customer-id", "slow")
	s.wantOutput("2 set aside; see `sinkworker loaders`", "status")
	s.worker.AwaitRoute("/metrics", http.StatusOK, `sinkworker_loader_set_aside{loader="picky"} 2`)

	mended.Store(true)
	s.wantOutput("Retried 1 event.", "loaders", "retry", "picky", "--customer-id", "bad")
	s.awaitLoader("picky", func(l client.Loader) bool { return l.Pending == 0 && l.SetAside == 1 })
	other.await(t, "bad#1 good#1 slow#1")

	s.awaitProof(3, "other", "picky")
	s.purgeEvents()
	folder, away := filepath.Join(s.Root(), "google_ads"), filepath.Join(t.TempDir(), "away")
	rig.Check(t, os.Rename(folder, away))
	s.Launch(testbed.Command{Args: []string{"loaders", "retry", "picky"}}).WantRefusal("kept 1")
	rig.Check(t, os.Rename(away, folder))
	s.wantOutput("Retried 1 event.", "loaders", "retry", "picky")
	picky.await(t, "bad#1 bad#1 good#1 slow#1 slow#1 slow#2 slow#3")
	s.awaitLoader("picky", idle)
	other.await(t, "bad#1 good#1 slow#1")
}

func TestALoaderInAnyLanguageShowsWhatIsFailingAndSetAside(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Options{})
	s.extract("1", "2", "3")
	consumer := s.plainLoader(jetstream.ConsumerConfig{Durable: "plain", FilterSubject: "partition.finalized.>", MaxDeliver: 2})
	rig.Check(t, s.next(consumer).Term())
	rig.Check(t, s.next(consumer).Nak())
	var again jetstream.Msg
	for range 2 {
		if msg := s.next(consumer); msg.Subject() == events.TypeFinalized.Subject(idOf("2")) {
			again = msg
		}
	}
	s.awaitLoader("plain", func(l client.Loader) bool {
		return l.Pending == 2 && l.Failing == 1 && l.SetAside == 1 && l.OldestPartition == idOf("2").Path() && l.OldestAge > 0
	})
	s.worker.AwaitRoute("/metrics", http.StatusOK, `sinkworker_loader_pending{loader="plain"} 2`)
	s.wantOutput(idOf("1").Path(), "loaders", "show", "plain")

	rig.Check(t, again.Nak())
	_, _ = consumer.Next(jetstream.FetchMaxWait(100 * time.Millisecond)) // The broker gives up on it when asked for more.
	s.awaitLoader("plain", func(l client.Loader) bool { return l.SetAside == 2 })
	s.wantOutput("Dropped 1 event", "loaders", "rm", "plain", "--set-aside", "--customer-id", "1")
	s.awaitLoader("plain", func(l client.Loader) bool { return l.SetAside == 1 })

	s.Sinkworker("loaders", "rm", "plain")
	s.wantRefusal("there is no loader", "loaders", "rm", "plain")
	if n := s.Count(broker.SetAsideStream); n != 0 {
		t.Errorf("the removed loader left %d entries", n)
	}
}

func TestAnEventThatKeepsKillingItsLoaderIsSetAside(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Options{})
	s.extract("1", "2")
	died := s.plainLoader(jetstream.ConsumerConfig{Durable: "fragile", FilterSubject: "partition.finalized.*.*.*.*.>"})
	rig.Check(t, s.next(died).Nak())
	restarted := s.subscribe(client.Subscription{Name: "fragile", MaxTries: 1}, succeed)
	s.awaitLoader("fragile", func(l client.Loader) bool { return l.Pending == 0 && l.SetAside == 1 })
	restarted.await(t, "2#1")
}

func TestADeletedPartitionsEventIsPassedOverInAnyLanguage(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Options{})
	s.extract("1", "2", "3")
	plain := s.plainLoader(jetstream.ConsumerConfig{Durable: "plain", FilterSubject: "partition.finalized.>"})
	failing, err := plain.Consume(func(msg jetstream.Msg) { _ = msg.NakWithDelay(100 * time.Millisecond) })
	rig.Check(t, err)
	defer failing.Stop()
	s.awaitLoader("plain", func(l client.Loader) bool { return l.Failing == 3 })

	b, err := broker.New(s.Connect(testbed.WorkerUser))
	rig.Check(t, err)
	rig.Check(t, b.Publish(t.Context(), events.Event{ID: "gone", Deleted: &events.Deleted{ID: idOf("2")}}))
	s.awaitLoader("plain", func(l client.Loader) bool { return l.Pending == 2 && l.SetAside == 0 })

	fresh := s.subscribe(client.Subscription{Name: "fresh"}, succeed)
	fresh.await(t, "1#1 3#1")
	s.awaitLoader("fresh", idle)
}

func TestTheLatestRunOfWhatIsSetAsideIsThatOfEveryOtherCommand(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Options{})
	s.subscribe(client.Subscription{Name: "picky", MaxTries: 1}, func(string) error { return errors.New("no") })
	s.extract("1")
	s.awaitLoader("picky", func(l client.Loader) bool { return l.SetAside == 1 })
	s.wantOutput(idOf("1").Path(), "loaders", "show", "picky", "--run-id", "latest")

	const tonight = "2024-06-03T04:05:06.789Z"
	w, err := s.client(testbed.ExtractorUser).WritePartition(t.Context(), idOf("2").Key, tonight)
	rig.Check(t, err)
	rig.Check(t, w.WriteJSON(t.Context(), []byte(`{"clicks":1}`)))
	_, err = w.Finalize(t.Context(), client.Metadata{SchemaVersion: "v1", APIVersion: "v16", QueryHash: "9f2c"})
	rig.Check(t, err)
	s.awaitLoader("picky", func(l client.Loader) bool { return l.SetAside == 2 })
	s.wantOutput("Dropped 1 event", "loaders", "rm", "picky", "--set-aside", "--run-id", "latest")
	s.wantOutput("Dropped 0 events", "loaders", "rm", "picky", "--set-aside", "--run-id", "latest")

	if _, err := s.client(testbed.WorkerUser).DropSetAside(t.Context(), "picky", client.Selection{RunID: client.LatestRun}); err == nil {
		t.Error("a client without a store took some run for the latest")
	}
}

func TestNothingIsLostWhenThereIsNoRoomToSetItAside(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Options{})
	s.limit(broker.SetAsideStream, func(cfg *jetstream.StreamConfig) { cfg.MaxMsgs = 1024 })
	for range 1022 {
		_, err := s.JetStream().PublishAsync(broker.AdvisorySubject("MSG_TERMINATED", "another"), []byte("{}"))
		rig.Check(t, err)
	}
	<-s.JetStream().PublishAsyncComplete()
	s.subscribe(client.Subscription{Name: "picky", MaxTries: 1, RetryDelay: 10 * time.Millisecond}, func(string) error { return errors.New("no") })
	s.extract("1", "2", "3")
	s.awaitLoader("picky", func(l client.Loader) bool { return l.SetAside == 2 && l.Pending == 1 && l.Missed == 0 })

	refusing, err := s.plainLoader(jetstream.ConsumerConfig{Durable: "plain", FilterSubject: "partition.finalized.*.3.>"}).Consume(func(msg jetstream.Msg) { _ = msg.Term() })
	rig.Check(t, err)
	defer refusing.Stop()
	s.awaitLoader("plain", func(l client.Loader) bool { return l.SetAside == 0 && l.Missed == 1 })

	s.limit(broker.SetAsideStream, func(cfg *jetstream.StreamConfig) { cfg.MaxMsgs = -1 })
	s.awaitLoader("picky", func(l client.Loader) bool { return l.SetAside >= 3 && l.Pending == 0 })
	s.awaitLoader("plain", func(l client.Loader) bool { return l.SetAside == 1 && l.Missed == 0 })
	s.purgeEvents()
	s.wantOutput(idOf("3").Path(), "loaders", "show", "plain")
}

func TestWhatWasSetAsideComesAgainIfItsStreamIsLost(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Options{})
	picky := s.subscribe(client.Subscription{Name: "picky", MaxTries: 1}, func(string) error { return errors.New("no") })
	s.extract("1")
	s.awaitLoader("picky", func(l client.Loader) bool { return l.SetAside == 1 })
	s.awaitLoader("picky", func(l client.Loader) bool { return l.Pending == 0 })
	rig.Check(t, s.JetStream().DeleteStream(t.Context(), broker.SetAsideStream))
	picky.await(t, "1#1 1#1")
	s.awaitLoader("picky", func(l client.Loader) bool { return l.SetAside == 1 })
}

func TestARetryForALoaderThatDiedWithAnEventInHandEndsAndLosesNothing(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Options{})
	s.extract("1", "2")
	died := s.plainLoader(jetstream.ConsumerConfig{Durable: "died", FilterSubject: "partition.finalized.>", AckWait: time.Hour})
	rig.Check(t, s.next(died).Term())
	s.next(died)
	// Until the worker has proof that the first was settled, it would count that as missed too. Each look
	// is a round, and it takes one to book the ledger's entries and one to see the loader stand still.
	s.awaitRecorded(2)
	for range 2 {
		s.awaitLoader("died", func(l client.Loader) bool { return l.SetAside == 1 && !l.Unchecked })
	}
	s.wantOutput("Retried 1 event.", "loaders", "retry", "died")
	s.awaitLoader("died", func(l client.Loader) bool { return l.SetAside == 1 && l.Pending == 2 })
	s.purgeEvents()
	s.awaitLoader("died", func(l client.Loader) bool { return l.SetAside == 1 && l.Missed == 1 })

	s.wantOutput("Retried 1 event.", "loaders", "retry", "died")
	for range 2 {
		rig.Check(t, s.next(died).DoubleAck(t.Context()))
	}
	s.awaitLoader("died", idle)
}

func TestADeletionThatWasSetAsideIsSentByARetry(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Options{})
	var tries atomic.Int32
	s.subscribe(client.Subscription{Name: "picky", MaxTries: 1, OnDeleted: func(context.Context, client.Deletion) error {
		if tries.Add(1) == 1 {
			return errors.New("the table is locked")
		}
		return nil
	}}, succeed)
	s.extract("1")
	s.Sinkworker("delete", "--customer-id", "1", "--reason", "an erasure", "--yes")
	s.awaitLoader("picky", func(l client.Loader) bool { return l.SetAside == 1 })
	s.awaitProof(2, "picky")
	before := tries.Load() // A worker also announces a deletion that is slow, as it would a killed one.
	s.purgeEvents()
	s.wantOutput("Retried 1 event.", "loaders", "retry", "picky")
	s.awaitLoader("picky", idle)
	if since := tries.Load() - before; since != 1 {
		t.Errorf("the retry sent the deletion %d times", since)
	}
}

func TestOneFailingEventCostsAnIdleWorkerNoMoreForAllTheDeletionsAfterIt(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Options{})
	s.extract("1")
	plain := s.plainLoader(jetstream.ConsumerConfig{Durable: "plain", FilterSubject: "partition.finalized.>", AckWait: time.Hour})
	rig.Check(t, s.next(plain).Nak())
	s.next(plain)
	b, err := broker.New(s.Connect(testbed.WorkerUser))
	rig.Check(t, err)
	var deletions []events.Event
	for _, customer := range customers(200) {
		deletions = append(deletions, events.NewDeleted(events.Deleted{ID: idOf(customer)}, time.Now()))
	}
	rig.Check(t, b.Resend(t.Context(), "", deletions))
	s.awaitLoader("plain", func(l client.Loader) bool { return l.Failing == 1 && !l.Unchecked })

	watcher := s.Connect(testbed.AdminUser)
	reads, err := watcher.SubscribeSync("$JS.API.STREAM.MSG.GET.RAW_EVENTS")
	rig.Check(t, errors.Join(err, watcher.Flush()))
	rig.Eventually(t, func() error { // The ledger may be reading them yet.
		before, _, _ := reads.Pending()
		s.awaitLoader("plain", func(l client.Loader) bool { return !l.Unchecked })
		if after, _, _ := reads.Pending(); after == before || after > before+20 {
			return fmt.Errorf("a round of the worker and a listing read %d events", after-before)
		}
		return nil
	})
}
