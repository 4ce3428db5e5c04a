package plan

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/txtar"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/iterate"
	"github.com/sinkworker/sinkworker/internal/ledger"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink"
	"github.com/sinkworker/sinkworker/internal/sink/memory"
	"github.com/sinkworker/sinkworker/internal/sink/store"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
)

var tonight = time.Date(2024, 6, 2, 4, 0, 0, 0, time.UTC)

func hours(n int) time.Time { return tonight.Add(time.Duration(n) * time.Hour) }

func TestWhatMeetsAKey(t *testing.T) {
	t.Parallel()
	const mistyped = 48 * 365 * 24
	entry := func(action ledger.Action, run, at int, digest string) ledger.Entry {
		return ledger.Entry{Action: action, ID: partition.ID{RunID: partition.NewRunID(hours(run))}, Time: hours(at), Contents: ledger.Contents{PayloadSHA256: digest}}
	}
	planned := Summary{RunID: partition.NewRunID(tonight), PlannedAt: hours(3)}
	for name, c := range map[string]struct {
		ledger.Entry
		want bool
	}{
		"its own partition":                            {entry(ledger.Finalized, 0, 1, "d"), true},
		"its deletion, though it never came":           {entry(ledger.Deleted, 0, 5, ""), true},
		"a repair":                                     {entry(ledger.Finalized, 5, 5, "d"), true},
		"a repair before the plan":                     {entry(ledger.Finalized, 1, 2, "d"), true},
		"a repair that has been deleted":               {entry(ledger.Deleted, 5, 9, "d"), false},
		"a mistyped day's partition, deleted after it": {entry(ledger.Deleted, 48, 72, "d"), false},
		"a failed repair that has been deleted":        {entry(ledger.Deleted, 5, 9, ""), false},
		"an earlier run, however late":                 {entry(ledger.Finalized, -24, 5, "d"), false},
		"last week's partition with a mistyped year":   {entry(ledger.Finalized, mistyped, -7*24, "d"), false},
		"the deletion of that while this run goes on":  {entry(ledger.Deleted, mistyped, 5, "d"), false},
		"a repair with a mistyped year, fetched since": {entry(ledger.Finalized, mistyped, 5, "d"), true},
	} {
		if got := Meets(c.Entry, planned); got != c.want {
			t.Errorf("%s meets it: %t", name, got)
		}
	}
}

func TestEachPipelineHasItsOwnVerdict(t *testing.T) {
	t.Parallel()
	open := func(pipeline string, hour int) Summary {
		terms := partition.Terms{Pipeline: pipeline, DueSeconds: 3 * 3600, EverySeconds: 24 * 3600}
		return Summary{RunID: partition.NewRunID(hours(hour)), Terms: terms, PlannedAt: hours(hour)}
	}
	done := func(pipeline string, hour int) Summary {
		s := open(pipeline, hour)
		s.CompletedAt = s.PlannedAt
		return s
	}
	givenUp := func(pipeline string, hour int) Summary {
		s := open(pipeline, hour)
		s.Withdrawn = new(events.Withdrawal)
		return s
	}
	yesterday := func(earlier time.Duration) Summary {
		s := done("n", -24)
		s.PlannedAt = s.PlannedAt.Add(-earlier)
		return s
	}
	of2072 := done("n", -30)
	of2072.RunID = "2072-06-01T00:00:00.000Z"
	for name, c := range map[string]struct {
		plans []Summary
		want  string
	}{
		"a night dies beside an hourly pipeline":     {[]Summary{open("n", -5), done("h", -2), done("h", -1)}, "h complete, n overdue"},
		"a night is under way":                       {[]Summary{done("n", -25), open("n", -1)}, "n in progress"},
		"a small run follows a broken night":         {[]Summary{open("n", -5), done("n", -1)}, "n overdue"},
		"the same failure comes again":               {[]Summary{open("n", -28), open("n", -4)}, "n overdue"},
		"the broken night is withdrawn":              {[]Summary{done("n", -29), givenUp("n", -5)}, "n withdrawn"},
		"a night is slow to start":                   {[]Summary{yesterday(9 * time.Minute)}, "n complete"},
		"a night is too slow to start":               {[]Summary{yesterday(11 * time.Minute)}, "n late"},
		"no night begins":                            {[]Summary{done("n", -25), done("backfill", -1)}, "backfill complete, n late"},
		"a mistyped pipeline's one plan is given up": {[]Summary{givenUp("nihgt", -99)}, "nihgt withdrawn"},
		"a run ID of 2072 is not the newest":         {[]Summary{of2072, done("n", -6)}, "n complete"},
	} {
		var got []string
		for _, p := range Pipelines(c.plans) {
			got = append(got, fmt.Sprint(p.Name, " ", p.Verdict(tonight)))
		}
		if strings.Join(got, ", ") != c.want {
			t.Errorf("%s: %q, want %s", name, got, c.want)
		}
	}
}

func TestKeysAreSortedAndCountOnceTowardsTheLimit(t *testing.T) {
	t.Parallel()
	nth := func(n int) partition.Key {
		return partition.Key{Source: "ads", CustomerID: fmt.Sprint(n % 1000), QueryName: fmt.Sprint("q", n/1000), LogicalDate: "2024-06-01"}
	}
	collect := func(count, distinct int) (*Keys, error) {
		return CollectKeys(func(yield func(partition.Key, error) bool) {
			for n := range count {
				if !yield(nth(n%distinct), nil) {
					return
				}
			}
		})
	}
	keys, err := collect(partition.MaxPlanned*3/2, 2001)
	rig.Check(t, err)
	all := slices.Collect(keys.All())
	if at, found := keys.index(nth(2000)); len(all) != 2001 || !found || all[at] != nth(2000) || all[3].CustomerID != "1" || all[5].CustomerID != "10" {
		t.Errorf("there are %d keys, from %v", len(all), all[:6])
	}
	if _, err := collect(partition.MaxPlanned+1, partition.MaxPlanned+1); !errors.Is(err, errTooMany) {
		t.Errorf("one key too many gives %v", err)
	}
	if _, err := CollectKeys(iterate.Each([]partition.Key{partition.PlanKey})); err == nil {
		t.Error("an invalid key was taken")
	}
}

// The sample must never change.
func TestVersion1Opens(t *testing.T) {
	t.Parallel()
	sample, err := txtar.ParseFile("testdata/v1.txtar")
	rig.Check(t, err)
	s := sink.NewSite(memory.NewStore(time.Now), sink.Options{})
	for _, file := range sample.Files {
		rig.Check(t, s.Store.Create(t.Context(), file.Name, store.Bytes(file.Data)))
	}
	plans, err := List(t.Context(), s, nil)
	rig.Check(t, errors.Join(append(plans.Unread, err)...))
	var got []string
	for _, summary := range plans.Others {
		keys, err := ReadKeys(t.Context(), s, summary.RunID)
		rig.Check(t, err)
		got = append(got, fmt.Sprint(summary.Pipeline, keys.Len(), summary.Due(), summary.Every(), summary.Complete(), summary.Open()))
	}
	if want := []string{"nightly1 3h0m0s 24h0m0s true false", "default1 6h0m0s 0s false false", "default1 6h0m0s 0s false true"}; !slices.Equal(got, want) {
		t.Errorf("the sample reads as %q", got)
	}
}
