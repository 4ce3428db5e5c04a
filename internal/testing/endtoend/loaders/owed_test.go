package loaders

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sinkworker/sinkworker/client"
	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/ledger"
	"github.com/sinkworker/sinkworker/internal/loaders"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sched"
	"github.com/sinkworker/sinkworker/internal/sink"
	"github.com/sinkworker/sinkworker/internal/sink/filesystem"
	"github.com/sinkworker/sinkworker/internal/testing/testbed"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
)

const rerun client.RunID = "2024-06-03T04:05:06.789Z"

func TestALoaderThatIsAwayGetsExactlyWhatItMissedHoweverThatWasLost(t *testing.T) {
	t.Parallel()
	remove := func(s scene, streams ...string) {
		rig.Check(s.t, s.worker.Stop(rig.Context(s.t)))
		for _, name := range streams {
			rig.Check(s.t, s.JetStream().DeleteStream(s.t.Context(), name))
		}
	}
	for name, lose := range map[string]func(scene){
		"purged": scene.purgeEvents,
		"expired": func(s scene) {
			remove(s) // A worker would refuse such an age.
			s.limit(broker.EventsStream, func(cfg *jetstream.StreamConfig) { cfg.MaxAge, cfg.Duplicates = time.Second, time.Second })
			rig.Eventually(s.t, func() error {
				if n := s.Count(broker.EventsStream); n > 0 {
					return fmt.Errorf("%d events are left", n)
				}
				return nil
			})
			s.limit(broker.EventsStream, func(cfg *jetstream.StreamConfig) { cfg.MaxAge = time.Hour })
		},
		"removed from the middle": func(s scene) {
			s.awaitLoader("away", func(l client.Loader) bool { return l.Pending == 2 })
			_, err := s.JetStream().Publish(s.t.Context(), "partition.rejected.last", nil)
			rig.Check(s.t, err)
			rig.Check(s.t, errors.Join(s.Stream(broker.EventsStream).DeleteMsg(s.t.Context(), 2), s.Stream(broker.EventsStream).DeleteMsg(s.t.Context(), 3)))
		},
		"deleted with its consumers and the state": func(s scene) { remove(s, broker.EventsStream, "KV_"+broker.StateBucket) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, sub := newScene(t, rig.Options{}), client.Subscription{Name: "away"}
			s.extract("1")
			s.wantDrained(sub, "1")
			s.awaitProof(1, "away")
			s.extract("2", "3")
			s.AwaitTrimmed()
			if lose(s); s.worker.Exited() {
				s.worker = s.StartWorker("SINK_CHECKPOINT_INTERVAL=1s")
			}
			s.awaitLoader("away", missed(2))
			s.wantOutput("2 events missed", "status")
			s.worker.AwaitRoute("/metrics", http.StatusOK, `sinkworker_loader_missed{loader="away"} 2`)
			s.wantDrained(sub, "2 3")
			s.awaitLoader("away", idle)
		})
	}
}

func TestAnEventThatIsLostInHandOrAfterItWasSentAgainComesOnceMore(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Options{})
	s.extract("1")
	consumer := s.plainLoader(jetstream.ConsumerConfig{Durable: "plain", FilterSubject: "partition.finalized.>", AckWait: time.Hour})
	for range 2 {
		s.next(consumer)
		s.purgeEvents()
		s.awaitLoader("plain", missed(1))
	}
	msg := s.next(consumer)
	s.awaitLoader("plain", missed(1))
	rig.Check(t, msg.DoubleAck(t.Context()))
	s.awaitLoader("plain", idle)
}

func TestANewNameBeginsWithAllOrTheLatestOrNow(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Options{})
	s.extract("1", "2")
	s.purgeEvents()
	s.extractRun(rerun, "9f2c", "2", "3")
	subs := map[client.Start]string{client.StartAll: "1 2 2 3", client.StartLatest: "1 2 3", client.StartNow: ""}
	for start, want := range subs {
		s.wantDrained(client.Subscription{Name: string(start), Start: start}, want)
	}
	s.awaitProof(4, "all", "latest", "now")
	s.extract("4")
	s.purgeEvents()
	for start := range subs {
		s.wantDrained(client.Subscription{Name: string(start), Start: start}, "4")
	}
	s.purgeEvents()
	s.Sinkworker("loaders", "rm", "all")
	s.wantDrained(client.Subscription{Name: "all"}, "1 2 2 3 4")
}

func TestWithoutAWorkerNoOneSaysThatNothingIsOwed(t *testing.T) {
	t.Parallel()
	s, sub := newScene(t, rig.Options{}), client.Subscription{Name: "batch", UntilIdle: true}
	s.extract("1")
	rig.Check(t, s.worker.Stop(rig.Context(t)))
	s.purgeEvents()
	ctx, cancel := context.WithTimeout(t.Context(), 2500*time.Millisecond)
	defer cancel()
	if err := s.client(testbed.LoaderUser).Subscribe(ctx, sub, func(context.Context, client.Finalized) error { return nil }); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("the batch ended with %v", err)
	}
	s.awaitLoader("batch", func(l client.Loader) bool { return l.Unchecked })
	s.StartWorker()
	s.wantDrained(sub, "1")
}

func TestDeletionsAndCompletionsAreOwedEvenToANameThatAsksForThemLater(t *testing.T) {
	t.Parallel()
	s, sub := newScene(t, rig.Options{}), client.Subscription{Name: "late"}
	s.extract("1", "2")
	s.extractRun(rerun, "9f2c", "1")
	s.wantDrained(sub, "1 1 2")
	rig.Check(t, s.client(testbed.ExtractorUser).Plan(rig.Context(t), run, slices.Values([]client.Key{idOf("1").Key}), client.PlanOptions{Pipeline: "nightly"}))
	rig.Eventually(t, func() error {
		_, err := s.Stream(broker.EventsStream).GetLastMsgForSubject(t.Context(), events.CompletedFilter(""))
		return err
	})
	s.Sinkworker("delete", "--run-id", string(rerun), "--reason", "a bad run", "--yes")
	s.Sinkworker("delete", "--customer-id", "2", "--reason", "an erasure", "--yes")
	s.purgeEvents()

	var heard []string
	sub.OnDeleted = func(_ context.Context, d client.Deletion) error {
		left := client.RunID("nothing")
		if d.LatestRunID != nil {
			left = *d.LatestRunID
		}
		heard = append(heard, fmt.Sprintf("%s leaves %s of %s", d.Reason, left, d.CustomerID))
		return nil
	}
	sub.OnCompleted = func(_ context.Context, c client.Completion) error {
		heard = append(heard, fmt.Sprintf("%s has %d", c.Pipeline, c.Planned))
		return nil
	}
	s.wantDrained(sub, "")
	slices.Sort(heard)
	if want := []string{"a bad run leaves " + string(run) + " of 1", "an erasure leaves nothing of 2", "nightly has 1"}; !slices.Equal(heard, want) {
		t.Errorf("heard %q, want %q", heard, want)
	}
	s.wantDrained(client.Subscription{Name: "new"}, "1")

	sub.OnDeleted = nil
	if err := s.client(testbed.LoaderUser).Subscribe(rig.Context(t), sub, nil); err == nil || !strings.Contains(err.Error(), "use a new name") {
		t.Errorf("a name went on without its handlers: %v", err)
	}
}

func TestADamagedPartitionOrAccountHidesNothing(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Options{})
	s.extract("1", "2")
	s.wantDrained(client.Subscription{Name: "first"}, "1 2")
	rig.Check(t, s.worker.Stop(rig.Context(t)))
	s.purgeEvents()
	rig.Check(t, os.Remove(filepath.Join(s.Root(), idOf("1").Path(), "metadata.json")))
	accounts, err := filepath.Glob(filepath.Join(s.Root(), "_sinkworker/loaders/accounts/*"))
	rig.Check(t, err)
	for _, name := range accounts {
		rig.Check(t, errors.Join(os.Remove(name), os.WriteFile(name, []byte(`{"version":1,"loa`), 0o600)))
	}
	s.StartWorker()
	s.wantDrained(client.Subscription{Name: "first"}, "1 2")
}

func TestWorkersThatCannotKeepTheAccountsSaySoInTheirMetrics(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Options{})
	mend, err := s.Store.Refuse("_sinkworker/loaders")
	rig.Check(t, err)
	s.leave(client.Subscription{Name: "away"})
	s.worker.AwaitRoute("/metrics", http.StatusOK, `sinkworker_loader_unchecked{loader="away"} 1`)
	rig.Check(t, mend())
	s.worker.AwaitRoute("/metrics", http.StatusOK, `sinkworker_loader_unchecked{loader="away"} 0`)
}

func TestTheLoaderUserSeesItsOwnLine(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Options{})
	s.subscribe(client.Subscription{Name: "picky", MaxTries: 1}, func(string) error { return errors.New("a row of someone's") })
	s.extract("1")
	s.awaitLoader("picky", func(l client.Loader) bool { return l.SetAside == 1 })
	line := s.Launch(testbed.Command{Args: []string{"loaders", "--json"}, Env: s.Broker.Env(testbed.LoaderUser)}).Output()
	if !strings.Contains(line, `"set_aside":1,"missed":0,"first`) || strings.Contains(line, "someone") {
		t.Errorf("it sees %s", line)
	}
}

// A hub goes on serving a pull whose sender has gone, so this means most through a leaf node.
func TestAStoppedLoaderLeavesNoPullToUseUpADelivery(t *testing.T) {
	t.Parallel()
	s, sub := newScene(t, rig.Options{}), client.Subscription{Name: "once", MaxTries: 1}
	s.leave(sub)
	s.extract("1")
	s.wantDrained(sub, "1")
	s.awaitLoader("once", idle)
}

// killDeletion leaves what a delete of some partitions does that is killed when it has removed the first.
func (s scene) killDeletion(customers ...string) {
	files, err := filesystem.Open(s.Root())
	rig.Check(s.t, err)
	ctx, site := rig.Context(s.t), sink.NewSite(files, sink.Options{})
	var ids []client.ID
	var entries []ledger.Entry
	for _, customer := range customers {
		ids = append(ids, idOf(customer))
		entries = append(entries, ledger.Entry{Action: ledger.Deleted, ID: idOf(customer), Time: time.Now(), By: "someone", Reason: "an erasure"})
	}
	rig.Check(s.t, site.Endings().BeginDeletion(ctx, ids...))
	_, err = ledger.NewWriter(files, sched.System{}).Append(ctx, entries)
	rig.Check(s.t, errors.Join(err, site.Endings().Prune(ctx, ids...), site.RemoveDeleted(ctx, ids[0])))
}

func TestWhatAKilledDeletionHasRemovedIsToldAtOnceToABatchJobAndSoonToOthers(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Options{})
	s.extract("1", "2")
	var heard []string
	sub := client.Subscription{Name: "batch", OnDeleted: func(_ context.Context, d client.Deletion) error {
		heard = append(heard, d.CustomerID)
		return nil
	}}
	s.wantDrained(sub, "1 2")
	waiting := s.plainLoader(jetstream.ConsumerConfig{Durable: "waiting", FilterSubject: "partition.deleted.>"})
	s.killDeletion("1", "2")
	if s.wantDrained(sub, ""); !slices.Equal(heard, []string{"1"}) {
		t.Errorf("heard of %q, and only 1 is gone", heard)
	}
	if got, want := s.next(waiting).Subject(), events.TypeDeleted.Subject(idOf("1")); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestALoaderOfTheLatestRunsHasMissedNoOlderOneUntilThatIsTheLatest(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Options{})
	s.extract("1", "2", "3")
	s.extractRun(rerun, "9f2c", "1", "3")
	s.plainLoader(jetstream.ConsumerConfig{
		Durable: "latest", FilterSubject: events.TypeFinalized.Filter(partition.Selector{}),
		DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: 6,
		Metadata: map[string]string{loaders.StartKey: string(client.StartLatest)},
	})
	s.awaitLoader("latest", missed(3))
	s.Sinkworker("delete", "--customer-id", "1", "--run-id", string(rerun), "--reason", "a bad run", "--yes")
	s.wantDrained(client.Subscription{Name: "latest"}, "1 2 3")
	s.awaitLoader("latest", idle)
}
