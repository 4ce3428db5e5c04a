package status

import (
	"context"
	"fmt"
	"time"

	"github.com/sinkworker/sinkworker/internal/plan"
	"github.com/sinkworker/sinkworker/internal/query"
	"github.com/sinkworker/sinkworker/internal/sched"
)

// Pipeline is one with its verdict at the time of the report.
type Pipeline struct {
	plan.Pipeline
	Verdict plan.Verdict `json:"verdict"`
}

// AddPipelines reads the plans, which Read leaves out, and notes a failure rather than failing.
func (r *Report) AddPipelines(ctx context.Context, s query.System) {
	if r.Unfinished.Partitions == nil { // The store does not answer, or is not the workers'.
		r.PlansError = r.Unfinished.Error
		return
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	plans, unchecked, err := s.Plans(ctx)
	if err != nil {
		r.PlansError = err.Error()
		return
	}
	if len(unchecked) > 0 {
		r.PlansError = unchecked[0].What + ": " + unchecked[0].Why
	}
	r.Pipelines = []Pipeline{}
	for _, p := range plan.Pipelines(plans) {
		r.Pipelines = append(r.Pipelines, Pipeline{p, p.Verdict(r.Time)})
	}
}

// Details says what the verdict rests on: each unmet run, and the newest plan if that tells more.
func (p Pipeline) Details(now time.Time) (details []string) {
	for _, run := range p.Unmet {
		due := "due in " + sched.Roughly(run.PlannedAt.Add(run.Due()).Sub(now))
		if run.Overdue(now) {
			due = "overdue by " + sched.Roughly(now.Sub(run.PlannedAt)-run.Due())
		}
		details = append(details, fmt.Sprintf("run %s lacks %d of %d, and is %s", run.RunID, run.Missing, run.Planned, due))
	}
	if p.Late(now) || details == nil {
		last := fmt.Sprintf("its last plan, of run %s, came %s ago", p.Latest.RunID, sched.Roughly(now.Sub(p.Latest.PlannedAt)))
		if every := p.Latest.Every(); every > 0 {
			last += ", and one is expected every " + sched.Roughly(every)
		}
		details = append(details, last)
	}
	return details
}
