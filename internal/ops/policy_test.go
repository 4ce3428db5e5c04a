package ops

import (
	"slices"
	"testing"
	"time"

	"github.com/sinkworker/sinkworker/internal/partition"
)

func TestThePolicyGivesEachRunAReason(t *testing.T) {
	const day = 24 * time.Hour
	now := time.Now()
	for name, c := range map[string]struct {
		policy Policy
		// rows has those of each run. They were finalized a day apart, the last one now.
		rows []int64
		want []Why
	}{
		"no runs":                     {Policy{Keep: 1}, nil, nil},
		"an only run, without rows":   {Policy{Keep: 1}, []int64{0}, []Why{Latest}},
		"keep one":                    {Policy{Keep: 1}, []int64{5, 0, 5}, []Why{Superseded, Superseded, Latest}},
		"keep two":                    {Policy{Keep: 2}, []int64{5, 5, 5}, []Why{Superseded, AmongLatest, Latest}},
		"keep more than there are":    {Policy{Keep: 9}, []int64{5, 5}, []Why{AmongLatest, Latest}},
		"the latest runs are empty":   {Policy{Keep: 1}, []int64{5, 5, 0, 0}, []Why{Superseded, LatestWithRows, Superseded, Latest}},
		"a kept run has rows":         {Policy{Keep: 2}, []int64{5, 5, 0}, []Why{Superseded, AmongLatest, Latest}},
		"all are empty":               {Policy{Keep: 1}, []int64{0, 0}, []Why{Superseded, Latest}},
		"some are young":              {Policy{Keep: 1, OlderThan: 2 * day}, []int64{5, 5, 5, 5}, []Why{Superseded, Superseded, TooYoung, Latest}},
		"the last with rows is young": {Policy{Keep: 1, OlderThan: 2 * day}, []int64{5, 5, 0}, []Why{Superseded, LatestWithRows, Latest}},
		"a policy that keeps too few": {Policy{}, []int64{5, 5}, []Why{Superseded, Latest}},
	} {
		runs := make([]Candidate, len(c.rows))
		for i, rows := range c.rows {
			runs[i] = Candidate{Rows: rows, Finalized: now.Add(-time.Duration(len(runs)-1-i) * day)}
		}
		if got := c.policy.Judge(runs, now); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestARunWithAMistypedYearDoesNotCostItsKeyTheRunsFetchedSince(t *testing.T) {
	began := time.Date(2024, 7, 1, 0, 0, 0, 0, time.UTC)
	run := func(day int, rows int64) Candidate {
		at := began.AddDate(0, 0, day)
		return Candidate{partition.NewRunID(at), rows, at.Add(time.Hour)}
	}
	mistyped, backfilled := run(1, 5), run(0, 5)
	mistyped.Run, backfilled.Finalized = partition.NewRunID(began.AddDate(18, 0, 1)), began.AddDate(0, 0, 9)
	runs := []Candidate{backfilled, run(2, 5), run(3, 5), run(4, 0), mistyped}
	for _, now := range []time.Time{began.AddDate(0, 0, 10), began.AddDate(20, 0, 0)} {
		want := []Why{Superseded, Superseded, LatestByTime, LatestByTime, Latest}
		if got := (Policy{Keep: 1}).Judge(runs, now); !slices.Equal(got, want) {
			t.Errorf("at %s: got %q, want %q", now, got, want)
		}
	}
}
