package webui

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sort"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/sinkworker/sinkworker/internal/ops"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/plan"
	"github.com/sinkworker/sinkworker/internal/query"
	"github.com/sinkworker/sinkworker/internal/sched"
	"github.com/sinkworker/sinkworker/internal/sink"
	"github.com/sinkworker/sinkworker/internal/status"
)

// The overview looks into recentRuns, and into as many more as were planned in the last day, so that
// a frequent pipeline crowds out no other run. It lists the first shownRuns.
const recentRuns, shownRuns = 10, 6

type overview struct {
	// Verdict heads the page, unless there are Concerns, of which the first does.
	Verdict standing
	// Concerns are what is wrong, Pending what is under way, and Unchecked what could be either.
	Concerns, Pending []remark
	Unchecked         []query.Unchecked
	// Unplanned is how many of the recent runs have no plan.
	Unplanned int64
	Pipelines []pipelineLine
	Runs      []runLine
	// Status is nil if the broker cannot tell.
	Status *status.Report
}

// remark is a sentence, with the URL of the page that tells more.
type remark struct{ Text, URL string }

func (o *overview) concern(url, format string, args ...any) {
	o.Concerns = append(o.Concerns, remark{fmt.Sprintf(format, args...), url})
}

func (o *overview) pending(url, format string, args ...any) {
	o.Pending = append(o.Pending, remark{fmt.Sprintf(format, args...), url})
}

// showOverview asks in the order in which concerns are shown, which is that of cause and effect.
func showOverview(r *request) (o overview, _ error) {
	o.addStatus(r)
	plans := r.plans()
	for _, p := range plan.Pipelines(plans.plans) {
		o.addPipeline(r.pipelineLine(p, plans.ofPipeline(p.Name)))
	}
	slices.SortStableFunc(o.Pipelines, func(a, b pipelineLine) int { return b.Standing.Look.urgency() - a.Standing.Look.urgency() })
	today := sort.Search(len(plans.plans), func(i int) bool { return r.now.Sub(plans.plans[i].PlannedAt) > 24*time.Hour })
	runs, err := r.runs(partition.Selection{}, recentRuns+today)
	r.got("the runs", err)
	for _, run := range runs {
		o.addRun(r, r.runLine(run, plans, true))
	}
	o.addDamage(r)
	o.addLoaders(r)
	o.Unchecked = r.Unchecked
	o.Verdict = o.judge()
	r.Title = o.Verdict.Words
	return o, nil
}

// judge says that nothing is wrong only if all of it is known to be so.
func (o *overview) judge() standing {
	switch {
	case len(o.Concerns) > 0:
		return standing{rejected, "Needs a look"}
	case len(o.Unchecked) > 0:
		return standing{untold, "Cannot tell whether anything is wrong"}
	case len(o.Pending) > 0:
		return standing{unfinished, "In progress"}
	case len(o.Pipelines) == 0 && o.Unplanned == 0:
		return standing{deleted, "Nothing yet"}
	case len(o.Pipelines) == 0:
		return standing{deleted, "No fault is known"}
	case o.Unplanned > 0:
		return standing{finalized, "The pipelines are up to date"}
	default:
		return standing{finalized, "Nothing is wrong"}
	}
}

func (o *overview) addStatus(r *request) {
	v := r.view
	report, err := askBroker(v, &v.statuses, struct{}{}, func(ctx context.Context) (status.Report, error) { return status.Read(ctx, v.system) })
	if !r.got("the workers", err) {
		return
	}
	o.Status = &report
	r.note(report.Unchecked()...)
	for _, text := range report.Concerns() {
		o.concern("#system", "%s", text)
	}
	if waiting := report.Backlog.Messages; waiting > 0 {
		o.pending("#system", "The workers have %s to read", counted(int64(waiting), "message"))
	}
	if report.DeadLetters == 0 {
		return
	}
	strays, err := askBroker(v, &v.strays, struct{}{}, func(ctx context.Context) (string, error) {
		return status.ConcernOfLetters(lettersOf(ctx, v.system).List(ctx, ops.LetterFilter{}), report.Time)
	})
	if r.got("dead letters", err) && strays != "" {
		o.concern("letters", "%s", strays)
	}
}

func (o *overview) addPipeline(p pipelineLine) {
	o.Pipelines = append(o.Pipelines, p)
	lacks := func(run plannedRun) string {
		return fmt.Sprintf("its run of %s lacks %s of %s", runName(run.RunID), humanize.Comma(int64(run.Missing)), counted(int64(run.Planned), "partition"))
	}
	switch behind := slices.DeleteFunc(slices.Clone(p.unmet), func(run plannedRun) bool { return run.Standing != overdue }); {
	case len(behind) == 1:
		o.concern(runURL(behind[0].RunID), "%s is overdue: %s", p.Name, lacks(behind[0]))
	case len(behind) > 1:
		o.concern(pipelineURL(p.Name), "%s has %d overdue runs, the first of %s", p.Name, len(behind), runName(behind[0].RunID))
	case len(p.unmet) > 0:
		last := p.unmet[len(p.unmet)-1]
		o.pending(runURL(last.RunID), "%s is at work: %s", p.Name, lacks(last))
	}
	if p.Late {
		o.concern(pipelineURL(p.Name), "%s is late: it has planned no run for %s", p.Name, sched.Roughly(p.Now.Sub(p.Latest.PlannedAt)))
	}
}

func (o *overview) addRun(r *request, run runLine) {
	if len(o.Runs) < shownRuns {
		o.Runs = append(o.Runs, run)
	}
	name, url := runName(run.Run.Run), runURL(run.Run.Run)
	if run.Standing == unplanned && run.Left {
		o.Unplanned++
	}
	if run.Lost > 0 {
		o.concern(url, "The run of %s has lost the files of %s", name, counted(run.Lost, "finalized partition"))
	}
	counts := map[look]int64{rejected: run.Rejected}
	if run.Standing != inProgress && run.Standing != overdue { // Otherwise these are its pipeline's news.
		counts[aborted], counts[unfinished] = run.Aborted, run.Unfinished
	}
	for _, l := range looks {
		if counts[l] == 0 || run.Standing == withdrawn || l.orUntold(r.halfBlind()) == untold {
			continue
		}
		remark := o.concern
		if l == unfinished {
			remark = o.pending
		}
		if loose, err := r.view.looseEndsOf(run.Run.Run); r.got("the run "+string(run.Run.Run), err) && loose[l] {
			remark(url+"&state="+string(l), "The run of %s has %s", name, counted(counts[l], string(l)+" partition"))
		}
	}
}

// looseEndsOf returns the looks of a run's unfinalized partitions whose keys no later run has finalized.
func (v *view) looseEndsOf(run partition.RunID) (map[look]bool, error) {
	return ask(v, &v.looseEnds, run, func(ctx context.Context) (map[look]bool, error) {
		q, err := v.system.Open(ctx, partition.Selection{}.InRun(run))
		if err != nil {
			return nil, err
		}
		loose := map[look]bool{}
		for row, err := range q.Partitions(ctx) {
			l := lookOf(row.Whereabouts)
			if err == nil && l.repairable() && !loose[l] {
				var runs []partition.RunID
				if v.system.Sink != nil && row.Key.Validate() == nil {
					runs, err = v.system.Sink.ListPartitions(ctx, row.Key)
				}
				loose[l] = !slices.ContainsFunc(runs, func(other partition.RunID) bool { return follows(other, run) })
			}
			if err != nil {
				return nil, err
			}
		}
		return loose, nil
	})
}

// addDamage looks again at each partition that its own page has found damaged.
func (o *overview) addDamage(r *request) {
	for _, id := range slices.SortedFunc(maps.Keys(r.view.source.knownDamage()), query.ByPath) {
		if c, err := r.view.contents(id); !errors.Is(err, sink.ErrNotFound) && r.got("a damaged partition", err) && c.Damage != "" {
			o.concern(partitionURL(id), "The partition %s · %s · %s of %s is damaged", id.CustomerID, id.QueryName, id.LogicalDate, runName(id.RunID))
		}
	}
}

func (o *overview) addLoaders(r *request) {
	all, err := r.view.loaders()
	r.got("the loaders", err)
	for _, l := range all {
		switch look, words := judgeLoader(l); look {
		case rejected:
			o.concern("loaders", "The loader %s %s", l.Name, words)
		case untold:
			r.note(query.Unchecked{What: "the loader " + l.Name, Why: "it " + words})
		case unfinished:
			o.pending("loaders", "The loader %s %s", l.Name, words)
		default:
		}
	}
}
