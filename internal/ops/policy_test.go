package ops

import (
	"slices"
	"testing"
	"time"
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
