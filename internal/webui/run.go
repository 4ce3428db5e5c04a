package webui

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/query"
)

var errNoRun = errors.New("there is no run yet")

// noComparison is the value of the parameter like that turns the comparison off.
const noComparison = "none"

type runPage struct {
	Run partition.RunID
	// Plan is nil if the run is Unplanned, and if that cannot be told.
	Plan      *plannedRun
	Unplanned bool
	Now, Last time.Time
	// Known is how many partitions it has or should have, and Finalized how many it has.
	Known, Finalized int64
	sums
	// Like is the run beside it, if there is one. Typed is what the form says, and Mistake what is wrong with that.
	Like           partition.RunID
	Typed, Mistake string

	Filter      filter
	Chips       []chip
	Shares      []share
	Picture     picture
	Grid        grid
	ManySources bool
}

func showRun(r *request) (p runPage, err error) {
	r.Title = "Run"
	p = runPage{Run: partition.RunID(r.param("id")), Typed: r.param("like"), Filter: filter{r.search(), look(r.param("state"))}, Now: r.now}
	if p.Run == "" || p.Run == partition.LatestRun {
		return p, r.pinLatest()
	}
	if err := partition.Run.Validate(string(p.Run)); err != nil {
		return p, badRequestError{err}
	}
	r.Title = "Run " + runName(p.Run)
	if p.Filter.Look != "" && !slices.Contains(looks, p.Filter.Look) {
		return p, badRequestError{fmt.Errorf("the state %s is none of %v", partition.Quote(string(p.Filter.Look)), looks)}
	}
	page, err := r.span("page", mostCustomers)
	if err != nil {
		return p, err
	}
	var s spread
	if s.run, err = r.sheet(sheetSearch{run: p.Run, withPlan: true}); err != nil {
		return p, err
	}
	if s.run.plan != nil {
		p.Plan = new(r.plannedRun(*s.run.plan))
	}
	p.Unplanned, p.Last, p.ManySources = s.run.unplanned, s.run.last, len(s.run.sources) > 1
	if len(s.run.entries) == 0 {
		return p, nil
	}
	s.other = p.compare(r, s.run)
	s.halfBlind = r.halfBlind()
	damage := r.view.source.knownDamage()
	s.isDamaged = func(key partition.Key) bool { return damage[partition.ID{Key: key, RunID: p.Run}] }

	p.count(r, s)
	p.Picture, p.Grid = draw(s.cells(filter{})), layOut(s.cells(p.Filter), page)
	p.Grid.Lines = p.Grid.Lines.linked(r)
	return p, nil
}

// pinLatest sends the browser on to the run that is the latest now, so that the address can be shared.
func (r *request) pinLatest() error {
	latest, err := r.newestRun(partition.Selection{}, func(run query.Run) bool { return run.Left })
	switch {
	case err != nil:
		return err
	case latest == "":
		return errNoRun
	}
	params := maps.Clone(r.params)
	params.Set("id", string(latest))
	return movedError(link(r.Page, params))
}

// compare returns the run that the reader has asked to see beside this one, or else the one before.
func (p *runPage) compare(r *request, own sheet) sheet {
	like := partition.RunID(p.Typed)
	switch invalid := partition.Run.Validate(p.Typed); {
	case p.Typed == noComparison:
		return sheet{}
	case p.Typed == "":
		var err error
		like, err = p.runBefore(r, own)
		r.got("the runs", err)
	case invalid != nil:
		p.Mistake = invalid.Error()
		return sheet{}
	}
	if like == "" {
		return sheet{}
	}
	other, err := r.sheet(sheetSearch{run: like})
	if !r.got("the run to compare with", err) {
		return sheet{}
	}
	if slices.ContainsFunc(other.entries, func(e entry) bool { return e.look == finalized && own.sources[e.Source] }) {
		p.Like = like
		return other
	}
	if p.Typed != "" {
		p.Mistake = fmt.Sprintf("nothing to compare with was found: the run %s has no finalized partition of this run's source", like)
	}
	return sheet{}
}

// runBefore returns the pipeline's last complete run before this one or, without a plan, the source's last that has rows.
func (p *runPage) runBefore(r *request, own sheet) (partition.RunID, error) {
	if own.plan != nil {
		return askStore(r.view, &r.view.runsBefore, p.Run, func(ctx context.Context) (partition.RunID, error) {
			return r.view.system.CompleteBefore(ctx, own.plan.Pipeline, p.Run)
		})
	}
	sel, invalid := search{Source: own.entries[0].Source}.selection()
	if invalid != nil {
		return "", nil
	}
	return r.newestRun(sel, func(run query.Run) bool { return run.Run < p.Run && run.Rows > 0 })
}

func (p *runPage) count(r *request, s spread) {
	counts := map[look]int64{}
	for marks := range s.groups() {
		for _, m := range marks {
			counts[m.look]++
			p.add(m)
		}
	}
	p.Known, p.Finalized = int64(len(s.run.entries)), counts[finalized]+counts[dropped]
	own := maps.Clone(counts)
	delete(own, absent)
	p.Shares, counts[finalized] = sharesOf(own), p.Finalized

	p.Chips = []chip{{URL: r.with("state", ""), Count: p.Known, Current: p.Filter.Look == ""}}
	for _, l := range looks {
		if counts[l] > 0 || l == p.Filter.Look {
			p.Chips = append(p.Chips, chip{l, l.Words(), r.with("state", string(l)), counts[l], l == p.Filter.Look})
		}
	}
}

// URL returns that of the partition that a cell shows, which may be one that only the other run has.
func (p runPage) URL(c *cell) string {
	if c.Look == absent {
		return partitionURL(partition.ID{Key: c.Key, RunID: p.Like})
	}
	return partitionURL(partition.ID{Key: c.Key, RunID: p.Run})
}
