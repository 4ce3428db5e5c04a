package endtoend

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sinkworker/sinkworker/client"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/testing/testbed"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
)

const plannedRun, repairingRun client.RunID = "2024-06-02T04:00:00.000Z", "2024-06-02T09:00:00.000Z"

// planner is an extractor with the Go client.
type planner struct {
	*scene
	*client.Client
	store *client.Sink
	keys  []client.Key
}

func (r *scene) newPlanner(keys int) planner {
	c, err := client.New(r.Connect(testbed.ExtractorUser), client.WithBatchSize(256))
	r.must(err)
	p := planner{scene: r, Client: c}
	p.store, err = client.OpenFolder(r.Context(), r.Root())
	r.must(err)
	for i := range keys {
		p.keys = append(p.keys, client.Key{Source: "ads", CustomerID: fmt.Sprint(i), QueryName: "q", LogicalDate: "2024-06-01"})
	}
	return p
}

func (p planner) extract(run client.RunID, keys ...client.Key) {
	for _, key := range keys {
		w, err := p.WritePartition(p.deadline(), key, run)
		p.must(err)
		_, err = w.Finalize(p.deadline(), client.Metadata{SchemaVersion: "v1", APIVersion: "v16", QueryHash: "9f2c"})
		p.must(err)
	}
}

func (p planner) awaitCompletion() (run *events.Run) {
	p.until(func() error {
		msg, err := p.Stream("RAW_EVENTS").GetLastMsgForSubject(p.deadline(), "run.completed.nightly."+string(plannedRun))
		if err != nil {
			return err
		}
		event, err := events.ParseEvent(msg.Data)
		run = event.Run
		return err
	})
	return run
}

func TestAnExtractorSeesItsRepairedNightCompleteBeforeTheLedgerDoes(t *testing.T) {
	r := sceneOn(t, rig.Options{Shipped: true, Store: onDisk(t)})
	slow := r.StartWorker("SINK_CHECKPOINT_INTERVAL="+never, "RAW_SINK_COMPRESSION=zstd")
	p := r.newPlanner(8)
	p.extract(plannedRun, p.keys[:3]...)
	r.must(p.Plan(r.deadline(), plannedRun, slices.Values(p.keys), client.PlanOptions{Pipeline: "nightly"}))
	p.extract(repairingRun, p.keys[3:7]...)
	missing, err := p.Missing(r.deadline(), p.store, plannedRun)
	lacking, isLacking := errors.AsType[*client.NotFinalizedError](p.Wait(r.deadline(), p.store, client.Expectation{Run: plannedRun, Timeout: time.Millisecond}))
	if err != nil || !slices.Equal(missing, p.keys[7:]) || !isLacking || len(lacking.Lacking) != 1 || lacking.Finalized != 7 {
		t.Fatalf("the run lacks %v (%v), and the wait gives %v", missing, err, lacking)
	}
	waited := make(chan error, 1)
	go func() { waited <- p.Wait(r.deadline(), p.store, client.Expectation{Run: plannedRun}) }()
	p.extract(repairingRun, p.keys[7])
	r.must(<-waited)

	// No event is left of any of it when the next worker starts.
	slow.Kill()
	r.must(r.Stream("RAW_EVENTS").Purge(r.deadline()))
	r.StartWorker()
	if run := p.awaitCompletion(); run.Planned != 8 || run.Repaired != 5 {
		t.Errorf("the completion says %+v, %+v", run, run.Counts)
	}
	for _, name := range r.AllFiles() {
		if base := filepath.Base(name); strings.HasPrefix(name, "_") && (base == partition.MetadataFile || strings.HasPrefix(base, partition.PayloadFile)) {
			t.Errorf("a search for partitions would find %s", name)
		}
	}
}

func TestAPlansRowsIncludeThoseThatOnlyTheStoreKnowsOf(t *testing.T) {
	r := sceneOn(t, rig.Options{Shipped: true, Store: onDisk(t)})
	slow := r.StartWorker("SINK_CHECKPOINT_INTERVAL=" + never)
	p := r.newPlanner(3)
	r.must(p.Plan(r.deadline(), plannedRun, slices.Values(p.keys), client.PlanOptions{Pipeline: "nightly"}))
	for i, run := range []client.RunID{plannedRun, repairingRun} {
		w, err := p.WritePartition(r.deadline(), p.keys[i], run)
		r.must(err)
		r.must(w.WriteJSON(r.deadline(), []byte(`{"clicks":1}`)))
		_, err = w.Finalize(r.deadline(), client.Metadata{SchemaVersion: "v1", APIVersion: "v16", QueryHash: "9f2c"})
		r.must(err)
	}
	slow.Kill()
	r.must(r.Stream("RAW_EVENTS").Purge(r.deadline()))

	_, status := r.command("status", "--json")
	r.wantInText(status, `"missing":1,"repaired":1,"deleted":0,"rows":2`)
}

func TestADeletedRepairIsWantedAgainUnlessItHadCompletedTheRun(t *testing.T) {
	r := sceneOn(t, rig.Options{Shipped: true, Store: onDisk(t)})
	r.StartWorker("SINK_CHECKPOINT_INTERVAL=" + never)
	p := r.newPlanner(2)
	r.must(p.Plan(r.deadline(), plannedRun, slices.Values(p.keys), client.PlanOptions{Pipeline: "nightly"}))
	p.extract(repairingRun, p.keys[0])
	r.Sinkworker("delete", "--run-id", string(repairingRun), "--reason", "the wrong currency", "--yes")
	const again = "2024-06-02T10:00:00.000Z"
	p.extract(again, p.keys[1])
	if missing, err := p.Missing(r.deadline(), p.store, plannedRun); err != nil || !slices.Equal(missing, p.keys[:1]) {
		t.Fatalf("the run lacks %v (%v)", missing, err)
	}

	// The worker has yet to see that the run is complete when its last repair goes too.
	p.extract(again, p.keys[0])
	r.Sinkworker("delete", "--run-id", again, "--reason", "no longer needed", "--yes")
	r.must(p.Wait(r.deadline(), p.store, client.Expectation{Run: plannedRun, Timeout: time.Millisecond}))
	if run := p.awaitCompletion(); run.Repaired != 2 {
		t.Errorf("the completion says %+v", run.Counts)
	}
}

func TestRestoringAStoreDoesNotMakeARepairOfAMistypedYear(t *testing.T) {
	r := sceneOn(t, rig.Options{Shipped: true, Store: onDisk(t)})
	r.StartWorker()
	p := r.newPlanner(1)
	mistyped := client.ID{Key: p.keys[0], RunID: "2072-06-02T04:00:00.000Z"}
	p.extract(mistyped.RunID, mistyped.Key)
	p.extract(plannedRun, mistyped.Key) // Some milliseconds pass.
	tonight, restored := client.NewRunID(time.Now().Add(time.Millisecond)), time.Now().Add(time.Minute)
	r.must(p.Plan(r.deadline(), tonight, slices.Values(p.keys), client.PlanOptions{}))
	r.must(os.Chtimes(filepath.Join(r.Root(), mistyped.Prefix()+partition.MetadataFile), restored, restored))
	for _, want := range []client.Expectation{{Run: tonight}, {Partitions: []client.ID{{Key: mistyped.Key, RunID: tonight}}, OrLater: true}} {
		want.Timeout = time.Millisecond
		if _, isLacking := errors.AsType[*client.NotFinalizedError](p.Wait(r.deadline(), p.store, want)); !isLacking {
			t.Errorf("the wait for %+v finds nothing lacking", want)
		}
	}
}

func TestADamagedPlanIsNamedStopsNoOtherAndCanBeWithdrawn(t *testing.T) {
	r := sceneOn(t, rig.Options{Store: onDisk(t)})
	r.StartWorker()
	p := r.newPlanner(2)
	damaged := map[client.RunID]string{"2024-01-01T00:00:00.000Z": partition.PayloadFile, "2024-01-02T00:00:00.000Z": partition.MetadataFile}
	for run, file := range damaged {
		r.must(p.Plan(r.deadline(), run, slices.Values(p.keys), client.PlanOptions{}))
		name := filepath.Join(r.Root(), partition.PlanOf(run).Prefix()+file)
		r.must(errors.Join(os.Remove(name), os.WriteFile(name, []byte("{}\n"), 0o600)))
	}
	r.must(p.Plan(r.deadline(), plannedRun, slices.Values(p.keys[:1]), client.PlanOptions{Pipeline: "nightly"}))
	p.extract(plannedRun, p.keys[0])
	p.awaitCompletion()
	if status := r.Sinkworker("status"); !strings.Contains(status, "not all known") || !strings.Contains(status, "nightly is complete") || !strings.Contains(status, "default is in progress") {
		t.Errorf("the status is\n%s", status)
	}
	for run := range damaged {
		r.Launch(testbed.Command{Args: []string{"wait", "--run-id", string(run)}}).WantRefusal("is damaged")
		r.must(p.WithdrawPlan(r.deadline(), run, "operator", "it is damaged"))
		if err := p.Wait(r.deadline(), p.store, client.Expectation{Run: run}); !errors.Is(err, client.ErrWithdrawn) {
			t.Errorf("the wait gives %v", err)
		}
	}
	if status := r.Sinkworker("status"); strings.Contains(status, "not all known") {
		t.Errorf("the status is still\n%s", status)
	}
}

func TestAWithdrawnRunIsNotPlannedAgainAndNoRefusalCountsAsARejectedPartition(t *testing.T) {
	r := sceneOn(t, rig.Options{Store: onDisk(t)})
	w := r.StartWorker()
	p := r.newPlanner(2)
	send := func(keys []client.Key) error {
		return p.Plan(r.deadline(), plannedRun, slices.Values(keys), client.PlanOptions{})
	}
	r.must(send(p.keys))
	r.must(p.WithdrawPlan(r.deadline(), plannedRun, "operator", "a holiday"))
	for want, err := range map[string]error{
		"a holiday": send(p.keys), "other keys": send(p.keys[:1]), "no plan": p.WithdrawPlan(r.deadline(), repairingRun, "operator", "a slip"),
	} {
		if refusal, refused := errors.AsType[*client.RejectedError](err); !refused || !strings.Contains(refusal.Detail, want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	_, metrics, err := w.Get("/metrics")
	r.must(err)
	for line := range strings.Lines(metrics) {
		if strings.HasPrefix(line, "sinkworker_partitions_total") && !strings.HasSuffix(line, " 0\n") {
			t.Errorf("no partition was sent, and the metrics have %s", line)
		}
	}
}
