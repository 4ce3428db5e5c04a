package query

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/ledger"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/plan"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// PlanCounts is where a run stands against its whole plan, whatever is selected.
type PlanCounts struct {
	Pipeline  string             `json:"pipeline"`
	Planned   int                `json:"planned"`
	Missing   int                `json:"missing"`
	Repaired  int                `json:"repaired"`
	Complete  bool               `json:"complete"`
	Withdrawn *events.Withdrawal `json:"withdrawn,omitempty"`
}

func countsOf(s plan.Summary) *PlanCounts {
	return &PlanCounts{s.Pipeline, s.Planned, s.Missing, s.Repaired, s.Complete(), s.Withdrawn}
}

// Runs returns up to limit runs, newest first, counting the partitions that sel picks. Unless sel
// narrows the keys, they include the runs that have only a plan.
func (s System) Runs(ctx context.Context, sel partition.Selection, limit int) ([]Run, []Unchecked, error) {
	s = s.Remembering()
	runs, unchecked, err := s.countRuns(ctx, sel, limit)
	if err != nil || s.Sink == nil || slices.ContainsFunc(unchecked, func(u Unchecked) bool { return u.What == TheStore }) {
		return runs, unchecked, err
	}
	planned := []partition.RunID{runOf(sel)}
	if runOf(sel) == "" {
		if planned, err = s.Sink.PlannedRuns(ctx); err != nil {
			return nil, nil, err
		}
	} else if sel.WantsLatest() {
		planned = nil
		for _, run := range runs {
			planned = append(planned, run.Run)
		}
	}
	newest := &newestRuns{limit, runs}
	more, err := s.addPlans(ctx, newest, planned, sel.AnyRun() == partition.Selection{})
	return newest.runs, gaps(unchecked).with(more), err
}

// addPlans gives the newest runs their PlanCounts. With alone, a plan suffices to be among them.
func (s System) addPlans(ctx context.Context, newest *newestRuns, planned []partition.RunID, alone bool) (unread gaps, err error) {
	var plans []plan.Summary
	for _, run := range slices.Backward(planned) {
		if !newest.admits(run) || !alone && !newest.has(partition.PlanOf(run)) {
			continue
		}
		switch summary, err := plan.Read(ctx, s.Sink, run); {
		case err == nil:
			newest.add(run)
			plans = append(plans, summary)
		case errors.Is(err, plan.ErrNoPlan):
		case store.FailsAlone(ctx, s.Sink.Store, err):
			unread = append(unread, Unchecked{ThePlans, err.Error()})
		default:
			return nil, err
		}
	}
	if plans == nil {
		return unread, nil
	}
	r, err := s.readPlans(ctx)
	if err != nil {
		return nil, err
	}
	plans, err = r.count(ctx, plans)
	for _, summary := range plans {
		newest.add(summary.RunID).PlanCounts = countsOf(summary)
	}
	return unread.with(r.unchecked), err
}

// RunsOf is Runs for those that were planned under a pipeline's name. sel must name no run.
func (s System) RunsOf(ctx context.Context, pipeline string, sel partition.Selection, limit int) ([]Run, []Unchecked, error) {
	s = s.Remembering()
	r, err := s.readPlans(ctx)
	if err != nil {
		return nil, nil, err
	}
	plans, err := r.list(ctx)
	if err != nil {
		return nil, nil, err
	}
	plans = slices.DeleteFunc(plans, func(p plan.Summary) bool { return p.Pipeline != pipeline })
	if len(plans) == 0 && !slices.ContainsFunc(r.unchecked, func(u Unchecked) bool { return u.What == ThePlans }) {
		return nil, nil, unknownPipeline(pipeline)
	}
	slices.SortFunc(plans, func(a, b plan.Summary) int { return cmp.Compare(b.RunID, a.RunID) })
	if plans, err = r.count(ctx, plans[:min(len(plans), limit)]); err != nil {
		return nil, nil, err
	}
	var runs []Run
	for _, summary := range plans {
		counted, unchecked, err := s.countRuns(ctx, sel.InRun(summary.RunID), 1)
		if err != nil {
			return nil, nil, err
		}
		run := append(counted, Run{Tally: ledger.Tally{Run: summary.RunID}})[0]
		run.PlanCounts = countsOf(summary)
		runs, r.unchecked = append(runs, run), r.unchecked.with(unchecked)
	}
	return runs, r.unchecked, nil
}

// with adds those of more that g lacks.
func (g gaps) with(more []Unchecked) gaps {
	for _, u := range more {
		if !slices.Contains(g, u) {
			g = append(g, u)
		}
	}
	return g
}
