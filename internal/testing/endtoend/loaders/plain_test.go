package loaders

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sinkworker/sinkworker/client"
	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/ledger"
	"github.com/sinkworker/sinkworker/internal/testing/testbed"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/s3test"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/stores"
)

const allFinalized = "partition.finalized.>"

// patient replaces the worker by one that does its chores at the default intervals, which no test waits for.
func (s scene) patient() scene {
	rig.Check(s.t, s.worker.Stop(rig.Context(s.t)))
	s.worker = s.StartWorker().AwaitReady()
	return s
}

func TestABatchJobThatNeverWaitsForAnEventIsServedWhenItAsksHowItStands(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Options{})
	s.extract("1")
	s.purgeEvents()
	s.plainLoader(jetstream.ConsumerConfig{Durable: "cron", FilterSubject: allFinalized})
	s.awaitLoader("cron", missed(1))
	_, err := s.Connect(testbed.LoaderUser).RequestWithContext(rig.Context(t), "loaders.check", []byte("cron"))
	rig.Check(t, err)
	s.awaitLoader("cron", func(l client.Loader) bool { return l.Pending == 1 })
}

func TestAConsumerIsOwedWhatItsDeliverPolicyPassesOverOnlyIfItDeclaresThat(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Options{})
	s.extract("1")
	s.awaitRecorded(1) // So its time is not the next one's too.
	s.extract("2", "3")
	s.plainLoader(jetstream.ConsumerConfig{Durable: "new", FilterSubject: allFinalized, DeliverPolicy: jetstream.DeliverNewPolicy})
	s.plainLoader(jetstream.ConsumerConfig{Durable: "all", FilterSubject: allFinalized, DeliverPolicy: jetstream.DeliverNewPolicy, Metadata: map[string]string{"sinkworker.start": "all"}})
	s.plainLoader(jetstream.ConsumerConfig{Durable: "second", FilterSubject: allFinalized, DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: 2})
	s.awaitLoader("all", missed(3))
	s.awaitLoader("second", missed(0))
	s.purgeEvents()
	s.awaitLoader("second", missed(2))
	s.awaitLoader("new", idle)
}

func TestALoadersTroubleDoesNotSlowAnothersHistory(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Options{Env: []string{"NATS_EVENTS_MAX_BYTES=1MiB"}})
	s.extractWithHash(strings.Repeat("f", 40<<10), customers(16)...) // A round has room for one of these.
	s = s.patient()
	s.purgeEvents()
	_, err := s.JetStream().Publish(t.Context(), broker.AdvisorySubject("MSG_TERMINATED", "another"), []byte("{}"))
	retries := filepath.Join(s.Root(), "_sinkworker/loaders/retries")
	rig.Check(t, errors.Join(err, os.MkdirAll(retries, 0o750), os.WriteFile(filepath.Join(retries, "a.json"), []byte(`{"version":2}`), 0o600)))
	s.subscribe(client.Subscription{Name: "new"}, succeed).await(t, strings.Join(customers(16), "#1 ")+"#1")
	s.worker.AwaitLog("newer release")
}

func TestALoaderThatIsRemovedAndMadeAgainSetsTheSameEventAsideAgain(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Options{})
	s.extract("1")
	for range 2 {
		picky := s.subscribe(client.Subscription{Name: "picky", MaxTries: 1}, func(string) error { return errors.New("no") })
		s.awaitLoader("picky", func(l client.Loader) bool { return l.SetAside == 1 && l.Pending == 0 })
		picky.stop()
		s.Sinkworker("loaders", "rm", "picky")
	}
}

func TestWhatIsSetAsideWhileThereIsNoRoomIsOwedThoughNoWorkerSawThat(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Options{})
	s.limit(broker.SetAsideStream, func(cfg *jetstream.StreamConfig) { cfg.MaxMsgs = 1024 })
	s.extract("1")
	plain := s.plainLoader(jetstream.ConsumerConfig{Durable: "plain", FilterSubject: allFinalized})
	s.awaitLoader("plain", missed(0))
	rig.Check(t, s.worker.Stop(rig.Context(t)))
	for range 1024 {
		_, err := s.JetStream().PublishAsync(broker.AdvisorySubject("MSG_TERMINATED", "another"), []byte("{}"))
		rig.Check(t, err)
	}
	<-s.JetStream().PublishAsyncComplete()
	admin := s.Connect(testbed.AdminUser)
	advisories, err := admin.SubscribeSync(broker.AdvisorySubject("MSG_TERMINATED", "plain"))
	rig.Check(t, errors.Join(err, admin.Flush(), s.next(plain).Term()))
	_, err = advisories.NextMsg(rig.Patience)
	rig.Check(t, err)
	rig.Eventually(t, func() error { // The stream takes messages in order, so by this refusal it has refused the advisory.
		if ack, err := s.JetStream().Publish(t.Context(), broker.AdvisorySubject("MSG_TERMINATED", "another"), nil); err == nil {
			return fmt.Errorf("the full stream took entry %d", ack.Sequence)
		}
		return nil
	})
	rig.Check(t, s.Stream(broker.SetAsideStream).Purge(t.Context()))
	s.StartWorker()
	s.awaitLoader("plain", missed(1))
}

func TestAConsumerThatStartsAtASequenceIsOwedItsEventsWhateverTheirTimes(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Options{})
	for i, customer := range []string{"1", "2"} {
		s.extract(customer)
		s.awaitRecorded(i + 1)
	}
	// The ledger has an earlier time for a partition than an announcement does, as it has if a scan found it.
	first := s.Count(broker.EventsStream) + 1
	s.Sinkworker("announce", "--customer-id", "2")
	s.extract("3")
	s.plainLoader(jetstream.ConsumerConfig{Durable: "late", FilterSubject: allFinalized, DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: first})
	s.awaitLoader("late", missed(0))
	s.purgeEvents()
	s.awaitLoader("late", missed(2))
}

func TestAConsumerThatStartsAtAnAnnouncementIsNotOwedTheEventsBeforeIt(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Options{})
	s.extract("1", "2", "3")
	s.awaitRecorded(3)
	first := s.Count(broker.EventsStream) + 1
	s.Sinkworker("announce", "--customer-id", "1")
	s.plainLoader(jetstream.ConsumerConfig{Durable: "late", FilterSubject: allFinalized, DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: first})
	s.awaitLoader("late", missed(0))
}

func TestAConsumerThatStartsAtASequenceHoldsUpNoOtherWhileTheLedgerCannotBeWritten(t *testing.T) {
	rig.EachBucket(t, func(t *testing.T, bucket *stores.Bucket) {
		s := newScene(t, rig.Options{Store: bucket})
		s.extract("1")
		s.plainLoader(jetstream.ConsumerConfig{Durable: "other", FilterSubject: allFinalized})
		s.awaitRecorded(1)
		s.awaitLoader("other", missed(0))
		bucket.Proxy.SetScript(func(req s3test.Request) s3test.Fault {
			if req.Op == s3test.PutObject && strings.Contains(req.Key, ledger.Dir) {
				return s3test.Deny
			}
			return s3test.Pass
		})
		s.extract("2")
		s.plainLoader(jetstream.ConsumerConfig{Durable: "late", FilterSubject: allFinalized, DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: 1})
		s.awaitLoader("other", missed(0))
	})
}
