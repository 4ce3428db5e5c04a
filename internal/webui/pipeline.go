package webui

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/plan"
)

const (
	// glimpsedRuns are in a pipeline's line, and plottedRuns on a page of its history.
	glimpsedRuns, plottedRuns = 20, 30
	// namedRuns is how many earlier unmet runs a line has before it folds the rest away.
	namedRuns = 3
)

var errNoPipeline = errors.New("no run has been planned for the pipeline")

// pipelineLine is how a pipeline stands.
type pipelineLine struct {
	Name     string
	Standing standing
	Late     bool
	Now      time.Time
	Latest   plannedRun
	// Lack is nil unless the latest run is known to lack something.
	Lack *lack
	// Earlier and Folded are the other unmet runs, newest first.
	Earlier, Folded []plannedRun
	// Glimpse is its last runs, oldest first.
	Glimpse []plannedRun

	// unmet is oldest first.
	unmet []plannedRun
}

func (r *request) pipelineLine(p plan.Pipeline, history []plan.Summary) pipelineLine {
	line := pipelineLine{Name: p.Name, Late: p.Late(r.now), Now: r.now, Latest: r.plannedRun(p.Latest), unmet: r.plannedRuns(p.Unmet)}
	line.Glimpse = r.plannedRuns(history[:min(len(history), glimpsedRuns)])
	slices.Reverse(line.Glimpse)
	earlier := slices.DeleteFunc(slices.Clone(line.unmet), func(run plannedRun) bool { return run.RunID == p.Latest.RunID })
	slices.Reverse(earlier)
	named := min(len(earlier), namedRuns)
	line.Earlier, line.Folded = earlier[:named], earlier[named:]

	line.Standing = verdicts[p.Verdict(r.now)]
	if p.Latest.Open() {
		if l, err := r.view.lack(p.Latest.RunID); r.got("what "+p.Name+" lacks", err) && len(l.counts) > 0 {
			r.note(l.unchecked...)
			line.Lack = &l
		}
	}
	return line
}

var verdicts = map[plan.Verdict]standing{plan.Complete: complete, plan.InProgress: inProgress, plan.Overdue: overdue, plan.Late: late, plan.Withdrawn: withdrawn}

func (r *request) plannedRuns(plans []plan.Summary) []plannedRun {
	runs := make([]plannedRun, len(plans))
	for i, s := range plans {
		runs[i] = r.plannedRun(s)
	}
	return runs
}

type pipelinePage struct {
	Line       pipelineLine
	Calendar   calendarPage
	Runs       paged[plannedRun]
	Rows, Time plot
}

func showPipeline(r *request) (p pipelinePage, err error) {
	name := r.param("name")
	r.Title = "Pipeline " + clip(name)
	span, err := r.span("page", plottedRuns)
	if err != nil {
		return p, err
	}
	plans := r.plans()
	history := plans.ofPipeline(name)
	switch {
	case !plans.known:
		return p, downError("the plans are in the store, and could not be read")
	case len(history) == 0:
		return p, fmt.Errorf("%w %s", errNoPipeline, partition.Quote(name))
	}
	p.Line = r.pipelineLine(plan.Pipelines(history)[0], history)
	runs := r.plannedRuns(history)
	p.Runs = cut(runs, len(runs), span).linked(r)
	p.Rows, p.Time = plotRows(p.Runs.Items), plotTime(p.Runs.Items)
	p.Calendar, err = r.calendarPage(name, runs)
	return p, err
}
