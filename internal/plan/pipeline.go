package plan

import (
	"cmp"
	"slices"
	"time"
)

// Pipeline is where the runs that were planned under one name stand.
type Pipeline struct {
	Name string `json:"name"`
	// Latest is the newest plan.
	Latest Summary `json:"latest"`
	// Unmet are the open ones, oldest first.
	Unmet []Summary `json:"unmet"`
	// real means that some plan of it is not withdrawn, so its name is no mistake.
	real bool
}

// Pipelines groups plans, in the order of the pipelines' names.
func Pipelines(plans []Summary) []Pipeline {
	pipelines := []Pipeline{}
	for _, summary := range slices.SortedFunc(slices.Values(plans), func(a, b Summary) int {
		return cmp.Or(cmp.Compare(a.Pipeline, b.Pipeline), newestFirst(b, a))
	}) {
		if len(pipelines) == 0 || pipelines[len(pipelines)-1].Name != summary.Pipeline {
			pipelines = append(pipelines, Pipeline{Name: summary.Pipeline, Unmet: []Summary{}})
		}
		p := &pipelines[len(pipelines)-1]
		p.Latest, p.real = summary, p.real || summary.Withdrawn == nil
		if summary.Open() {
			p.Unmet = append(p.Unmet, summary)
		}
	}
	return pipelines
}

// Late reports whether the next plan should have come by now. A punctual pipeline takes longer to
// start on some days than on others, so it has some grace.
func (p Pipeline) Late(now time.Time) bool {
	every := p.Latest.Every()
	grace := min(every, 10*time.Minute)
	return p.real && every > 0 && now.Sub(p.Latest.PlannedAt) > every+grace
}

// Overdue returns the runs that should be complete by now, oldest first.
func (p Pipeline) Overdue(now time.Time) []Summary {
	return slices.DeleteFunc(slices.Clone(p.Unmet), func(s Summary) bool { return !s.Overdue(now) })
}

// Verdict is a pipeline's state in a word.
type Verdict string

// The verdicts, worst first.
const (
	Overdue    Verdict = "overdue"
	Late       Verdict = "late"
	InProgress Verdict = "in progress"
	Withdrawn  Verdict = "withdrawn"
	Complete   Verdict = "complete"
)

// Verdict returns the worst that holds. Withdrawn and Complete are those of the newest plan.
func (p Pipeline) Verdict(now time.Time) Verdict {
	switch {
	case len(p.Overdue(now)) > 0:
		return Overdue
	case p.Late(now):
		return Late
	case len(p.Unmet) > 0:
		return InProgress
	case p.Latest.Withdrawn != nil:
		return Withdrawn
	default:
		return Complete
	}
}
