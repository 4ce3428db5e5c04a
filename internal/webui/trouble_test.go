package webui_test

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sinkworker/sinkworker/client"
	"github.com/sinkworker/sinkworker/internal/testing/testbed"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
)

// advice waits for a partition's page to give a command, and returns a function that runs
// it as the operator.
func (s *scene) advice(page, name string) (run func() string) {
	shown := regexp.MustCompile(`What to do .*? sinkworker (` + name + ` .*?) Events`)
	var command []string
	rig.Eventually(s.t, func() error {
		text := s.ask(http.MethodGet, "", page).text
		if command = shown.FindStringSubmatch(text); command == nil {
			return fmt.Errorf("/%s does not give %s: %s", page, name, text)
		}
		return nil
	})
	return func() string {
		return s.Launch(testbed.Command{Args: strings.Fields(command[1]), Env: s.Broker.Env(testbed.OperatorUser)}).Output()
	}
}

func TestAParkedPartitionIsShownWithItsCauseAndItsCure(t *testing.T) {
	t.Parallel()
	s := newSceneOnS3(t)
	sound, parked := idIn(tonight, "111", "ads"), idIn(tonight, "222", "ads")
	s.send(sound, 3)
	s.park(parked)
	s.await("", "1 partition is parked", "1 finalized ■ 1 parked", "Parked 1")
	s.await(pageOfRun(tonight), "222 ■ parked", "111 ✓ 3")
	s.await(pageOf(parked), "■ parked", "the store refuses the partition", "403", "Its rows are safe")

	wait := s.advice(pageOf(parked), "wait")
	s.proxy.SetScript(nil)
	wait()
	s.startConsole()
	s.await(pageOf(parked), "finalized", "It has 5 rows")
}

func TestADeletedPartitionIsShownWithWhoAndWhyAndIsNoTrouble(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Options{})
	gone := idIn(tonight, "222", "ads")
	s.plan(hurried, idIn(tonight, "111", "ads"), gone)
	s.sendAll(idIn(tonight, "111", "ads"), gone)
	s.delete(gone, moreMarkup)
	s.sendRaw(gone, `{"id":1}`)
	s.AwaitTrimmed()
	s.await("", "Nothing is wrong", "2 of 2", "1 deleted")
	s.await(pageOfRun(tonight)+"&state=deleted", "Customer ads 222 – deleted Trouble")
	s.await(pageOf(gone), "– deleted", moreMarkup, "on-call", "It stays deleted", "Events", "deleted", moreMarkup, "rejected deleted")
	s.lacks(pageOf(gone), "Brand", "See the message") // The late message has left no letter to see.
	if record := s.advice(pageOf(gone), "ledger ls")(); !strings.Contains(record, "on-call") {
		t.Errorf("the page's command does not find the deletion: %s", record)
	}
}

func TestANightWhoseRunIDIsInvalidIsNotCalledSound(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Options{})
	s.send(idIn(yesterday, "111", "ads"), 3)
	id := idIn(tonight, "111", "ads")
	id.RunID = "2024-06-03T04:00:00Z"
	s.sendRaw(id, `{"clicks":1}`)
	s.AwaitTrimmed()
	s.await("", "1 message without a valid run ID was rejected in the last day")
}

func TestAConsoleOnTheWrongStoreSaysSo(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Options{})
	s.send(idIn(tonight, "111", "ads"), 3)
	s.consoleEnv = []string{"RAW_SINK_ROOT=" + t.TempDir()}
	s.startConsole()
	s.await("", "Could not check the store", "is not the workers'", s.Root(), "1 finalized")
}

func TestLostAndDamagedFilesAreNotGreen(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Options{})
	lost, changed := idIn(yesterday, "222", "ads"), idIn(tonight, "111", "ads")
	for _, id := range []client.ID{lost, changed} {
		s.plan(nightly, id)
		s.sendAll(id)
	}
	s.await("", "Nothing is wrong")
	rig.Check(t, s.worker.Stop(rig.Context(t))) // It has recorded both by then.
	s.worker = s.StartWorker()

	// One digit changes, far below the rows that a page shows.
	file := filepath.Join(s.Root(), changed.Path(), "payload.jsonl")
	payload, err := os.ReadFile(file)
	rig.Check(t, errors.Join(err, os.Remove(file), os.WriteFile(file, bytes.Replace(payload, []byte(`"id":39`), []byte(`"id":38`), 1), 0o644)))
	rig.Check(t, os.RemoveAll(filepath.Join(s.Root(), lost.Path())))
	s.startConsole()
	s.await(pageOf(changed), "✕ damaged", "sinkworker verify --run-id "+string(tonight))
	s.lacks(pageOf(changed), "✓")
	s.await(pageOfRun(tonight), "111 ✕ damaged")
	s.await("", "The run of Sun 2 Jun 2024, 04:00:00 has lost the files of 1 finalized partition", "111 · ads · 2024-06-02 of Mon 3 Jun 2024, 04:00:00 is damaged")
}

func TestEveryCommandThatIsShownWorksAsCopiedAndFinalizesNothing(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Options{})
	half, aborted, never := idIn(tonight, "111", "ads"), idIn(tonight, "222", "ads"), idIn(tonight, "333", "ads")
	s.sendRaw(half, `{"id":1}`)
	s.sendRaw(half, `{"id":NaN}`)
	rig.Check(t, s.begin(aborted, 5, "Brand").Abort(rig.Context(t)))
	s.AwaitTrimmed()
	if listing := s.advice(pageOf(half), "dlq ls")(); !strings.Contains(listing, "NaN") {
		t.Errorf("the page's command does not find the letter: %s", listing)
	}
	for id, advice := range map[client.ID]string{half: "the whole partition again", aborted: "run the extractor again", never: "run it again"} {
		s.await(pageOf(id), "What to do", advice)
		s.lacks(pageOf(id), "publish", "VERSION", "HASH")
	}
	s.await("", "has 1 rejected partition", "has 1 aborted partition")
	if stored := s.Sinkworker("ls"); strings.Contains(stored, "customer_id") {
		t.Errorf("something is finalized: %s", stored)
	}
}

func TestWithTheBrokerDownTheConsoleStartsAndCannotTellWhatOnlyTheBrokerKnows(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Options{})
	s.troubledNight()
	s.Broker.Nodes[0].Kill()
	s.startConsole()
	s.await("", "Could not check the broker", "nightly", "3 of 6", "It lacks ? 3 cannot tell")
	s.await(pageOf(idIn(tonight, "111", "ads")), "Could not check the broker", "It has 44 rows")
	s.await(pageOfRun(tonight), "333 ? cannot tell ? cannot tell")
	rejected := pageOf(idIn(tonight, "333", "ads"))
	s.await(rejected, "? cannot tell")
	s.lacks(rejected, "unfinished", "missing", "What to do")
	s.await("loaders", "Only the broker can tell")
	rig.Check(t, s.Broker.Nodes[0].Start())
	s.await("loaders", "No loader has subscribed")
}

func TestWithTheStoreDownAStoredPartitionIsNotCalledMissing(t *testing.T) {
	t.Parallel()
	s := newSceneOnS3(t)
	s.troubledNight()
	old := idIn(yesterday, "111", "ads")
	rig.Check(t, s.Stream("RAW_EVENTS").Purge(rig.Context(t), jetstream.WithPurgeSubject("partition.finalized.google_ads.111.ads.2024-06-01.>")))
	s.proxy.SetOutage(true)
	s.await("", "Could not check the store", "? cannot tell", "3 finalized ✕ 1 rejected", "only the store can tell")
	s.await(pageOf(old), "Could not check the store", "? cannot tell")
	s.lacks(pageOf(old), "missing", "What to do")
	s.await(pageOfRun(tonight), "Its plan, if it has one, could not be read")
	s.await(pageOf(idIn(tonight, "333", "ads")), "Could not check the store", "rejected invalid_row")
	s.await("letters", "Could not check the store", "1 invalid_row")
}

func TestAFrozenBrokerHoldsAPageUpForSecondsAndIsBackAtOnce(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Options{})
	s.sendAll(idIn(tonight, "111", "ads"))
	s.await("loaders", "No loader has subscribed")
	// The limits leave room for a busy machine.
	within := func(limit time.Duration, what string, do func()) {
		began := time.Now()
		if do(); time.Since(began) > limit {
			t.Errorf("%s took %s", what, time.Since(began))
		}
	}
	broker := s.Broker.Nodes[0].Process()
	broker.Freeze()
	within(5*time.Second, "the overview", func() {
		s.await("", "Cannot tell whether anything is wrong", "Could not check the broker", "1 finalized")
	})
	broker.Wake()
	within(4*time.Second, "finding the broker again", func() {
		s.await("", "Workers")
		s.lacks("", "Could not check the broker")
	})
}

func TestAPrunedPartitionIsNoTrouble(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Options{})
	old := idIn(yesterday, "111", "ads")
	for _, id := range []client.ID{old, in(tonight, old)} {
		s.plan(hurried, id)
		s.sendAll(id)
	}
	s.Sinkworker("prune", "--keep", "1", "--yes")
	s.await("", "Nothing is wrong")
	s.await(pageOfRun(yesterday), "complete", "111 – pruned")
	s.await(pageOf(old), "– pruned", "A later run has finalized this key")
}

func TestAHungLoaderAndAStoppedOneHaveNoTick(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Options{})
	id := idIn(tonight, "111", "ads")
	s.plan(nightly, id)
	s.sendAll(id)
	stop := s.load("stopped", func(client.Finalized) error { return nil })
	s.await("loaders", "stopped ✓ is up to date")
	stop()
	release := make(chan struct{})
	defer close(release)
	s.load("hung", func(client.Finalized) error {
		<-release
		return nil
	})
	s.await("loaders", "hung … has events pending", "stopped – has nothing pending, and is not running")
	s.lacks("loaders", "✓")
	s.await("", "In progress", "The loader hung has events pending")
}

func TestALoaderThatHasMissedEventsIsWrong(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Options{})
	stop := s.load("warehouse", func(client.Finalized) error { return nil })
	s.await("loaders", "warehouse")
	stop()
	s.sendAll(idIn(tonight, "111", "ads"), idIn(tonight, "222", "ads"))
	rig.Check(t, s.Stream("RAW_EVENTS").Purge(rig.Context(t)))
	s.await("", "▲ The loader warehouse has missed 2 events")
	s.await("loaders", "warehouse ✕ has missed 2 events", "Missed 2")
}
