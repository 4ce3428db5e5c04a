package webui

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"net/url"
	"slices"
	"time"

	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/plan"
	"github.com/sinkworker/sinkworker/internal/query"
)

// A calendar has four weeks, and a page of it so many lines.
const calendarDays, calendarLines = 28, 25

type calendarSearch struct {
	pipeline string
	// by is the dimension of its lines, and last its last date.
	by   partition.Dimension
	last time.Time
	search
}

// calendar is a pipeline's planned keys by logical date, with the lines in most trouble first.
type calendar struct {
	dates     []string
	lines     []*calendarLine
	unchecked []query.Unchecked
}

type calendarLine struct {
	Name    string
	Days    [calendarDays]day
	urgency int
}

// day is one line's keys of one date, in all the runs that planned them. It has the standing of the
// worst, and leads to the newest run that has such a key. Its Date is empty if none was planned.
type day struct {
	standing
	Date string
	run  partition.RunID
}

// calendar reads the keys of those runs that have a date to show. They are newest first.
func (v *view) calendar(wanted calendarSearch, runs []plannedRun) (calendar, error) {
	return askStore(v, &v.calendars, wanted, func(ctx context.Context) (c calendar, _ error) {
		for i := range calendarDays {
			c.dates = append(c.dates, wanted.last.AddDate(0, 0, i+1-calendarDays).Format(time.DateOnly))
		}
		lines := map[string]*calendarLine{}
		for _, run := range runs {
			if run.LastDate < c.dates[0] || run.FirstDate > c.dates[calendarDays-1] {
				continue
			}
			keys, unchecked, err := v.standings(ctx, run)
			if errors.Is(err, plan.ErrDamaged) {
				c.unchecked = append(c.unchecked, query.Unchecked{What: "the keys of " + runName(run.RunID), Why: err.Error()})
				continue
			} else if err != nil {
				return c, fmt.Errorf("the plan of %s: %w", run.RunID, err)
			}
			c.unchecked = append(c.unchecked, unchecked...)
			for key, s := range keys {
				i, shown := slices.BinarySearch(c.dates, key.LogicalDate)
				if !shown || !wanted.matches(key) {
					continue
				}
				name := partition.ID{Key: key}.Parts()[wanted.by]
				if lines[name] == nil {
					lines[name] = &calendarLine{Name: name}
				}
				lines[name].add(i, day{standing: s, Date: key.LogicalDate, run: run.RunID})
			}
		}
		c.lines = slices.SortedFunc(maps.Values(lines), func(a, b *calendarLine) int { return cmp.Or(b.urgency-a.urgency, cmp.Compare(a.Name, b.Name)) })
		return c, nil
	})
}

func (l *calendarLine) add(i int, d day) {
	if l.Days[i].run == "" || d.Look.urgency() > l.Days[i].Look.urgency() {
		l.Days[i], l.urgency = d, max(l.urgency, d.Look.urgency())
	}
}

// standings yields each of a run's planned keys, as complete, repaired, or with the standing of the run that lacks it.
func (v *view) standings(ctx context.Context, run plannedRun) (iter.Seq2[partition.Key, standing], []query.Unchecked, error) {
	if run.Standing == complete { // Its keys are all there is to know, and the ledger is spared.
		keys, err := plan.ReadKeys(ctx, v.system.Sink, run.RunID)
		return func(yield func(partition.Key, standing) bool) {
			for key := range keys.All() {
				if !yield(key, complete) {
					return
				}
			}
		}, nil, err
	}
	progress, unchecked, err := v.system.Plan(ctx, run.RunID)
	return func(yield func(partition.Key, standing) bool) {
		for met := range progress.Keys() {
			s := complete
			if met.By > run.RunID {
				s = withRepairs
			} else if met.By == "" && !met.Deleted {
				s = run.Standing
			}
			if !yield(met.Key, s) {
				return
			}
		}
	}, unchecked, err
}

type calendarPage struct {
	Search search
	// By is the name of the lines' dimension, and To the last date if the reader has chosen one.
	By, To, Mistake string
	// Views switch between the dimensions.
	Views []chip
	// Weeks has the first date of each.
	Weeks []time.Time
	Lines paged[*calendarLine]
	// Earlier and Later are the URLs of the neighboring weeks, if anything was planned for those.
	Earlier, Later string
	Legend         []standing
}

func (r *request) calendarPage(pipeline string, runs []plannedRun) (calendarPage, error) {
	wanted := calendarSearch{pipeline: pipeline, by: partition.QueryName, search: r.search()}
	if r.param("by") == partition.CustomerID.String() {
		wanted.by = partition.CustomerID
	}
	p := calendarPage{Search: wanted.search, By: wanted.by.String(), To: r.param("to"), Legend: []standing{complete, withRepairs, inProgress, overdue, withdrawn}}
	p.Views = []chip{
		{Words: "By query", URL: r.with("by", ""), Current: wanted.by == partition.QueryName},
		{Words: "By customer", URL: r.with("by", partition.CustomerID.String()), Current: wanted.by == partition.CustomerID},
	}
	span, err := r.span("lines", calendarLines)
	if err != nil {
		return p, err
	}
	// The dates of a damaged plan are not known.
	if runs = slices.DeleteFunc(slices.Clone(runs), func(run plannedRun) bool { return run.FirstDate == "" }); len(runs) == 0 {
		return p, nil
	}
	first, last := runs[0].FirstDate, runs[0].LastDate
	for _, run := range runs {
		first, last = min(first, run.FirstDate), max(last, run.LastDate)
	}
	// A date that was mistyped into the future must not hide the present.
	to := min(last, max(first, r.now.UTC().AddDate(0, 0, 1).Format(time.DateOnly)))
	if invalid := partition.LogicalDate.Validate(p.To); invalid == nil {
		to = p.To
	} else if p.To != "" {
		p.Mistake = invalid.Error()
	}
	if wanted.last, err = time.Parse(time.DateOnly, to); err != nil {
		return p, err
	}
	c, err := r.view.calendar(wanted, runs)
	if !r.got("the calendar", err) {
		return p, nil
	}
	r.note(c.unchecked...)

	for i := 1 - calendarDays; i < 0; i += 7 {
		p.Weeks = append(p.Weeks, wanted.last.AddDate(0, 0, i))
	}
	if first < c.dates[0] {
		p.Earlier = r.with("to", wanted.last.AddDate(0, 0, -calendarDays).Format(time.DateOnly))
	}
	if last > to {
		p.Later = r.with("to", wanted.last.AddDate(0, 0, calendarDays).Format(time.DateOnly))
	}
	p.Lines = cut(c.lines, len(c.lines), span).linked(r)
	return p, nil
}

// URL returns that of a day's keys in their run.
func (p calendarPage) URL(line *calendarLine, d day) string {
	params := url.Values{"id": {string(d.run)}, "source": {p.Search.Source}, "customer_id": {p.Search.Customer}, "query_name": {p.Search.Query}, "logical_date": {d.Date}}
	params.Set(p.By, line.Name)
	return link("run", params)
}
