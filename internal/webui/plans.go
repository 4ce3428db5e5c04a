package webui

import (
	"context"
	"slices"
	"time"

	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/plan"
	"github.com/sinkworker/sinkworker/internal/query"
)

// planList is every plan, newest first.
type planList struct {
	plans     []plan.Summary
	unchecked []query.Unchecked
	// known is false if they could not be listed, and so any run may have one.
	known bool
}

func (r *request) plans() planList {
	list, err := askStore(r.view, &r.view.planLists, struct{}{}, func(ctx context.Context) (planList, error) {
		plans, unchecked, err := r.view.system.Plans(ctx)
		return planList{plans, unchecked, err == nil}, err
	})
	r.got(query.ThePlans, err)
	r.note(list.unchecked...)
	return list
}

// of returns a run's plan, or nil.
func (l planList) of(run partition.RunID) *plan.Summary {
	if i := slices.IndexFunc(l.plans, func(s plan.Summary) bool { return s.RunID == run }); i >= 0 {
		return &l.plans[i]
	}
	return nil
}

// ofPipeline returns one pipeline's plans, newest first.
func (l planList) ofPipeline(name string) []plan.Summary {
	return slices.DeleteFunc(slices.Clone(l.plans), func(s plan.Summary) bool { return s.Pipeline != name })
}

// standing is how a run or a pipeline is doing.
type standing struct {
	Look  look
	Words string
}

var (
	complete     = standing{finalized, string(plan.Complete)}
	withRepairs  = standing{repaired, "complete, with repairs"}
	inProgress   = standing{unfinished, string(plan.InProgress)}
	overdue      = standing{rejected, string(plan.Overdue)}
	late         = standing{rejected, string(plan.Late)}
	withdrawn    = standing{deleted, string(plan.Withdrawn)}
	unplanned    = standing{deleted, "no plan"}
	undetermined = standing{untold, untold.Words()}
)

// plannedRun is a run as its plan sees it.
type plannedRun struct {
	plan.Summary
	Standing standing
	// DueIn is negative once it should be complete.
	DueIn time.Duration
}

func (r *request) plannedRun(s plan.Summary) plannedRun {
	run := plannedRun{s, inProgress, s.PlannedAt.Add(s.Due()).Sub(r.now)}
	switch {
	case s.Withdrawn != nil:
		run.Standing = withdrawn
	case s.Complete() && s.Repaired > 0:
		run.Standing = withRepairs
	case s.Complete():
		run.Standing = complete
	case s.Overdue(r.now):
		run.Standing = overdue
	}
	return run
}

// Met is how many of its keys are.
func (p plannedRun) Met() int { return p.Planned - p.Missing }

// Took is the time from its plan to its completion. A plan may come after the last partition.
func (p plannedRun) Took() time.Duration { return max(p.CompletedAt.Sub(p.PlannedAt), 0) }

// Shares lay out its bar. What it lacks is no alarm until it is overdue.
func (p plannedRun) Shares() []share {
	lacking := absent
	if p.Standing == overdue {
		lacking = missing
	}
	return sharesOf(map[look]int64{finalized: int64(p.Met() - p.Repaired), repaired: int64(p.Repaired), lacking: int64(p.Missing)})
}

// lack is what a run's plan still waits for.
type lack struct {
	counts map[look]int64
	// Worst is the one that most needs a reader.
	Worst     listed
	unchecked []query.Unchecked
}

// Shares has the number in each state.
func (l lack) Shares() []share { return sharesOf(l.counts) }

func (v *view) lack(run partition.RunID) (lack, error) {
	return askStore(v, &v.lacks, run, func(ctx context.Context) (lack, error) {
		progress, unchecked, err := v.system.Plan(ctx, run)
		if err != nil {
			return lack{}, err
		}
		unmet, more, err := v.system.Unmet(ctx, progress)
		if err != nil {
			return lack{}, err
		}
		l := lack{counts: map[look]int64{}, unchecked: slices.Concat(unchecked, more)}
		for w := range unmet {
			shown := lookOf(w).orUntold(v.system.Broker == nil)
			if len(l.counts) == 0 || shown.urgency() > l.Worst.Look.urgency() {
				l.Worst = listed{w.ID, shown}
			}
			l.counts[shown]++
		}
		return l, nil
	})
}
