package webui

import (
	"context"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/query"
)

const runsOnAPage = 20

type runSearch struct {
	sel   partition.Selection
	limit int
}

// runList is newest first.
type runList struct {
	runs      []query.Run
	unchecked []query.Unchecked
}

func (r *request) runs(sel partition.Selection, limit int) ([]query.Run, error) {
	list, err := ask(r.view, &r.view.runLists, runSearch{sel, limit}, func(ctx context.Context) (runList, error) {
		runs, unchecked, err := r.view.system.Runs(ctx, sel, limit)
		return runList{runs, unchecked}, err
	})
	r.note(list.unchecked...)
	return list.runs, err
}

// newestRun returns the newest of a selection's runs that will do, or "". It looks only as far back as it must.
func (r *request) newestRun(sel partition.Selection, willDo func(query.Run) bool) (partition.RunID, error) {
	for limit := recentRuns; ; limit *= 10 {
		runs, err := r.runs(sel, limit)
		for _, run := range runs {
			if willDo(run) {
				return run.Run, nil
			}
		}
		if len(runs) < limit {
			return "", err
		}
	}
}

// runLine is a run in a list.
type runLine struct {
	query.Run
	Pipeline string
	Standing standing
	Shares   []share
	// Progress sums up the bar, and Others is its parts that are not plainly finalized.
	Progress string
	Others   []share
}

// runLine measures a run against its plan if it has one, unless a search has left only a part of it.
func (r *request) runLine(run query.Run, plans planList, whole bool) runLine {
	counts := map[look]int64{finalized: run.Finalized, deleted: run.Deleted, parked: run.Parked, rejected: run.Rejected}
	for l, n := range map[look]int64{unfinished: run.Unfinished, aborted: run.Aborted, missing: run.Lost} {
		counts[l.orUntold(r.halfBlind())] += n
	}
	line := runLine{Run: run, Standing: unplanned, Shares: sharesOf(counts), Progress: humanize.Comma(run.Finalized) + " finalized"}
	if !plans.known || slices.ContainsFunc(plans.unchecked, func(u query.Unchecked) bool { return u.What == query.ThePlans }) {
		line.Standing = undetermined
	}
	if summary := plans.of(run.Run); summary != nil {
		planned := r.plannedRun(*summary)
		line.Pipeline, line.Standing = planned.Pipeline, planned.Standing
		if whole {
			line.Shares, line.Progress = planned.Shares(), fmt.Sprintf("%s of %s", humanize.Comma(int64(planned.Met())), humanize.Comma(int64(planned.Planned)))
		}
		if planned.Complete() { // What it could not finalize has been made good.
			counts = map[look]int64{deleted: run.Deleted, missing: run.Lost}
		}
		counts[repaired] = int64(planned.Repaired)
	}
	delete(counts, finalized)
	line.Others = sharesOf(counts)
	return line
}

type runsPage struct {
	Search  search
	Mistake string
	Runs    paged[runLine]
}

func showRuns(r *request) (runsPage, error) {
	r.Title = "Runs"
	p := runsPage{Search: r.search()}
	span, err := r.span("page", runsOnAPage)
	if err != nil {
		return p, err
	}
	sel, mistake := p.Search.selection()
	if mistake != nil {
		p.Mistake = mistake.Error()
		return p, nil
	}
	runs, err := r.runs(sel, span.end()+1) // The one more shows whether there is a next page.
	plans := r.plans()
	lines := make([]runLine, len(runs))
	for i, run := range runs {
		lines[i] = r.runLine(run, plans, !p.Search.Given())
	}
	p.Runs = cut(lines, len(lines), span).linked(r)
	p.Runs.Open = len(runs) > span.end()
	return p, err
}
