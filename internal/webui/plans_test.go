package webui_test

import (
	"errors"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sinkworker/sinkworker/client"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
)

// settle has a new console look, once the workers have nothing left to read.
func (s *scene) settle() {
	s.AwaitTrimmed()
	s.startConsole()
}

func TestEachPipelineHasItsOwnVerdict(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Options{})
	night := sixOf(tonight)
	s.plan(hurried, night...)
	s.sendAll(night[:2]...)
	for _, run := range []client.RunID{"2024-06-03T05:00:00.000Z", "2024-06-03T06:00:00.000Z"} {
		hour := in(run, idIn(tonight, "111", "budgets"))
		s.plan(client.PlanOptions{Pipeline: "hourly"}, hour)
		s.sendAll(hour)
	}
	week := in("2024-06-03T07:00:00.000Z", idIn(tonight, "111", "audiences"))
	s.plan(client.PlanOptions{Pipeline: "weekly", Every: time.Second}, week)
	s.sendAll(week)
	s.await("", "nightly is overdue: its run of Mon 3 Jun 2024, 04:00:00 lacks 4 of 6", "weekly is late",
		"Pipelines", "nightly ✕ overdue", "2 of 6", "4 missing", "weekly ✕ late", "hourly ✓ complete", "1 of 1")
	s.lacks("", "hourly is", "Nothing is wrong")
}

func TestAnIncompleteNightStaysWrongUntilItIsMetOrWithdrawn(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Options{})
	const small, again, repair = "2024-06-02T09:00:00.000Z", "2024-06-03T09:00:00.000Z", "2024-06-03T10:00:00.000Z"
	first, second := sixOf(yesterday), sixOf(tonight)
	s.plan(hurried, first...)
	s.sendAll(first[:2]...)
	s.plan(hurried, in(small, first[0]))
	s.sendAll(in(small, first[0]))
	s.await("", "nightly is overdue", "nightly ✕ overdue", "1 of 1", "Sun 2 Jun 2024, 04:00:00 still lacks 4 of 6")

	// The next night fails in the same way, and its retry dies on the dates of the night before.
	s.plan(hurried, second...)
	s.sendAll(second[:2]...)
	s.plan(hurried, in(again, first[0]), in(again, first[1]), in(again, second[5]))
	s.sendAll(in(again, first[0]), in(again, first[1]))
	s.settle()
	s.await("", "nightly has 3 overdue runs", "2 of 3", "Mon 3 Jun 2024, 04:00:00 still lacks 4 of 6", "Sun 2 Jun 2024, 04:00:00 still lacks 4 of 6")

	for _, id := range second[2:] {
		s.sendAll(in(repair, id))
	}
	s.settle()
	s.await("", "nightly is overdue: its run of Sun 2 Jun 2024")
	s.await(pageOfRun(tonight), "complete, with repairs", "6 of 6 planned", "with 4 repaired", "222 ↻ repaired ↻ repaired")
	s.await(pageOf(second[2]), "A later run has finalized this key: Mon 3 Jun 2024, 10:00:00")
	s.lacks(pageOf(second[2]), "What to do")

	s.Sinkworker("plan", "--withdraw", "--run-id", string(yesterday), "--reason", "the API has no such day")
	s.settle()
	s.await("", "The pipelines are up to date", "1 of the recent runs")
	s.await(pageOfRun(yesterday), "withdrawn", "the API has no such day")

	s.await("pipeline?name=nightly", "Logical dates", "ads – ↻", "keywords – ↻", "Rows", "Time from plan to completion", "Runs", "3 of 3", "6 of 6", "1 of 1", "withdrawn 2 of 6")
	byCustomer := "pipeline?name=nightly&by=customer_id"
	s.await(byCustomer, "222 – ↻ 333 – ↻ 111 complete")
	s.await(s.follow(byCustomer, "2024-06-02: complete, with repairs"), "Mon 3 Jun 2024, 04:00:00", "Customer ads keywords 222 ↻ repaired ↻ repaired Trouble")
	s.await(byCustomer+"&to=2024-05-01", "Nothing that matches was planned", "Later")
	s.await(byCustomer+"&to=June", `logical_date "June" is not a real date`, "222 – ↻")
}

func TestAPipelineWhoseLastPlanIsDamagedIsNotCompleteAndKeepsItsPage(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Options{})
	before, night, other := idIn(yesterday, "111", "ads"), idIn(tonight, "111", "ads"), in("2024-06-03T05:00:00.000Z", idIn(tonight, "222", "ads"))
	s.plan(nightly, before)
	s.sendAll(before)
	s.plan(hurried, night)
	s.plan(client.PlanOptions{Pipeline: "hourly"}, other)
	for _, id := range []client.ID{night, other} {
		keys := filepath.Join(s.Root(), partition.PlanOf(id.RunID).Prefix()+partition.PayloadFile)
		rig.Check(t, errors.Join(os.Remove(keys), os.WriteFile(keys, []byte("{}\n"), 0o600)))
	}
	s.Sinkworker("plan", "--withdraw", "--run-id", string(other.RunID), "--reason", "it is damaged")
	s.settle()
	s.await("", "nightly is overdue", "is damaged", "nightly ✕ overdue")
	s.await("pipeline?name=nightly", "Logical dates", "ads")
	s.await("pipeline?name=hourly", "withdrawn", "Runs")
}

func TestAPlanThatHasLostItsMetadataIsNamedUntilItIsSentAgain(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Options{})
	before, night := idIn(yesterday, "111", "ads"), idIn(tonight, "111", "ads")
	s.plan(nightly, before)
	s.sendAll(before)
	s.plan(nightly, night)
	s.settle()
	files := filepath.Join(s.Root(), partition.PlanOf(tonight).Prefix())
	rig.Check(t, os.Remove(files+partition.MetadataFile))
	s.await("", "Nothing is wrong") // So it is for a moment while any plan is stored.

	rig.Check(t, os.Chtimes(files+partition.PayloadFile, time.Time{}, time.Now().Add(-time.Hour)))
	s.await("", "has no metadata")
	s.lacks("", "Nothing is wrong")
	if status := s.Sinkworker("status"); !strings.Contains(status, "has no metadata") {
		t.Errorf("the status is\n%s", status)
	}
	s.plan(nightly, night)
	s.await("", "0 of 1")
	s.lacks("", "has no metadata")
}

func TestAFrequentPipelineDoesNotCrowdOutABrokenRunWithoutAPlan(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Options{})
	s.sendRaw(idIn(tonight, "111", "ads"), `{"ctr":NaN}`)
	for hour := range 12 {
		id := in(client.NewRunID(time.Date(2024, 6, 3, 5+hour, 0, 0, 0, time.UTC)), idIn(tonight, "111", "budgets"))
		s.plan(client.PlanOptions{Pipeline: "hourly"}, id)
		s.sendAll(id)
	}
	s.await("", "The run of Mon 3 Jun 2024, 04:00:00 has 1 rejected partition", "hourly ✓ complete")
}

func TestNoRunAndUnfinishedRunsGetNoTick(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Options{})
	s.await("", "Nothing yet")
	s.lacks("", "✓")
	var writers []*client.PartitionWriter
	for _, id := range sixOf(tonight) {
		writers = append(writers, s.begin(id, 5, "Brand"))
	}
	s.settle()
	s.await("", "In progress", "has 6 unfinished partitions")
	s.lacks("", "✓")

	for _, w := range writers {
		s.finalize(w)
	}
	s.settle()
	s.await("", "No fault is known", "has no plan, so whether it is complete is not known")
	s.await(pageOfRun(tonight), "6 partitions finalized", "It has no plan, so whether it is complete is not known")
	s.plan(nightly, sixOf(tonight)...)
	s.settle()
	s.await("", "Nothing is wrong")
}

func TestARepairABackfillAndARunIDIn2072RaiseNoAlarmAndTakeOverNothing(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Options{})
	mistyped := in("2072-06-02T04:00:00.000Z", idIn(yesterday, "111", "ads"))
	s.plan(hurried, mistyped)
	s.sendAll(mistyped)
	night := sixOf(tonight)
	s.plan(hurried, night...)
	s.sendAll(night[1:]...)
	s.sendRaw(night[0], `{"ctr":NaN}`)
	repair, backfill := in("2024-06-03T09:00:00.000Z", night[0]), on("2023-01-01", in("2024-06-03T10:00:00.000Z", night[1]))
	s.send(repair, 40)
	s.send(backfill, 1)
	s.settle()
	s.await("", "The pipelines are up to date", "nightly ✓ complete", "Mon 3 Jun 2024, 04:00:00 : 6 of 6", "Recent runs")
	s.await(pageOfRun(repair.RunID), "1 partition finalized", "For comparison only", "Customer ads keywords 111 ✓ 40")
	s.lacks(pageOfRun(repair.RunID), "missing")
	s.lacks(pageOfRun(backfill.RunID), "missing", "far fewer")
}

func TestLikeDatesAreComparedAndNotAveraged(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Options{})
	window := func(run client.RunID, dates ...string) (ids []client.ID) {
		for _, customer := range []string{"111", "222", "333", "444"} {
			for _, date := range dates {
				ids = append(ids, on(date, idIn(run, customer, "ads")))
			}
		}
		return ids
	}
	// The last of May is always a small day.
	usual := func(id client.ID) int {
		if id.LogicalDate == "2024-05-31" {
			return 10
		}
		return 100
	}
	before, now := window(yesterday, "2024-05-30", "2024-05-31", "2024-06-01"), window(tonight, "2024-05-31", "2024-06-01", "2024-06-02")
	s.plan(nightly, before...)
	s.plan(nightly, now...)
	for _, id := range before {
		s.send(id, usual(id))
	}
	for i, id := range now {
		if rows, unusual := map[int]int{1: 10, 5: 0}[i]; unusual {
			s.send(id, rows)
		} else if i != 7 {
			s.send(id, usual(id))
		}
	}
	s.await(pageOfRun(tonight), "11 of 12 planned", "333 ○ missing 1 of 3", "111 ▼ 10 −90% in 1 of 3", "222 ▼ 0 −100% in 1 of 3", "444 ✓ 210 ±0%")
	s.await(pageOfRun(tonight)+"&logical_date=05-31", "111 ✓ 10 ±0%")
}

func TestAComparisonNeedsARunThatExistsAndASharedLinkStaysOnItsRun(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Options{})
	s.sendAll(sixOf(yesterday)...)
	between := in("2024-06-02T09:00:00.000Z", idIn(yesterday, "111", "ads"))
	between.Source = "bing_ads"
	s.sendAll(between, idIn(tonight, "111", "ads"))

	run := pageOfRun(tonight)
	s.await(run, "1 partition finalized", "For comparison only", "Sun 2 Jun 2024, 04:00:00", "5 only in the other run", "111 ✓ 40 ±0% · not in this run")
	for like, mistake := range map[client.RunID]string{"2024-06-01T04:00:00.000Z": "Nothing to compare with", between.RunID: "Nothing to compare with", "yesterday": `run_id "yesterday" is not`} {
		s.await(run+"&like="+string(like), "Compare with", mistake, "111 ✓ 40 Trouble")
		s.lacks(run+"&like="+string(like), "For comparison only")
	}
	s.lacks(run+"&like=none", "For comparison only", "is not a real")

	got := s.ask(http.MethodGet, "", "run?id=latest&customer_id=111")
	if to := got.header.Get("Location"); got.status != http.StatusFound || to != "run?customer_id=111&id="+url.QueryEscape(string(tonight)) {
		t.Errorf("the latest run answers %d, and leads to %q", got.status, to)
	}
}
