package webui

import (
	"net/url"

	"github.com/sinkworker/sinkworker/internal/admin"
	"github.com/sinkworker/sinkworker/internal/partition"
)

// shownRuns are on the overview. Twice as many are read, to compare the last of them with.
const shownRuns = 10

type overview struct {
	Concerns []concern
	// Partial means that something could not be checked.
	Partial bool
	Latest  *admin.Comparison
	Runs    []runLine
	// Status is nil if the broker cannot tell.
	Status *admin.Status
}

// concern has a URL that leads on, or says Why something could not be checked.
type concern struct{ Text, URL, Why string }

type runLine struct {
	admin.Run
	// Expected is the partitions that the run has, and those that it lacks.
	Expected, RowsBefore int64
	Shares               []share
}

func (c *console) overview(f *frame, _ url.Values) (o overview, _ error) {
	if list, err := c.source.runs(2 * shownRuns); f.got("the runs", err) && len(list.runs) > 0 {
		f.note(list.unchecked...)
		c.addRuns(f, &o, list.runs)
	}
	if status, err := c.source.status(); f.got("the workers", err) {
		o.Status = &status
		for _, text := range status.Concerns() {
			o.Concerns = append(o.Concerns, concern{Text: text, URL: "#system"})
		}
		f.note(status.Unchecked()...)
		if status.DeadLetters > 0 {
			list, err := c.source.listLetters()
			if text := admin.ConcernOfLetters(list.letters, status.Time); f.got("dead letters", err) && text != "" {
				o.Concerns = append(o.Concerns, concern{Text: text, URL: "letters"})
			}
		}
	}
	if o.Latest != nil && o.Latest.Concern() != "" {
		o.Concerns = append([]concern{{Text: "The latest run has " + o.Latest.Concern(), URL: runURL(o.Latest.Run)}}, o.Concerns...)
	}
	if loaders, err := c.source.loaders(); f.got("the loaders", err) {
		for _, l := range loaders {
			if l.Concern() != "" {
				o.Concerns = append(o.Concerns, concern{Text: "The loader " + l.Name + " " + l.Concern(), URL: "loaders"})
			}
		}
	}
	// What is down comes first, and a lesser gap in the answers last.
	var down []concern
	for _, u := range f.Unchecked {
		gap := concern{Text: "Could not check " + u.What, Why: u.Why}
		if u.What == admin.TheBroker || u.What == admin.TheStore {
			down = append(down, gap)
		} else {
			o.Concerns = append(o.Concerns, gap)
		}
	}
	o.Concerns, o.Partial = append(down, o.Concerns...), len(f.Unchecked) > 0
	f.Title = "Overview"
	if len(o.Concerns) > 0 {
		f.Title = "Needs a look"
	}
	return o, nil
}

// addRuns compares runs by their sums, but the latest and any repair partition by partition.
func (c *console) addRuns(f *frame, o *overview, runs []admin.Run) {
	for i, run := range runs[:min(len(runs), shownRuns)] {
		before, _ := admin.RunBefore(runs, run.Run)
		counts, rowsBefore := run.CountsAgainst(before), before.Rows
		if i == 0 || run.MayRepeat(before) {
			if exact, err := c.source.compare(run.Run, before.Run); f.got("the run "+string(run.Run), err) {
				f.note(exact.Unchecked...)
				counts, rowsBefore = exact.Counts, exact.RowsBefore
				run.Finalized, run.Rows = int64(counts[admin.StateFinalized]), exact.Rows
				if i == 0 {
					o.Latest = &exact
				}
			}
		}
		shares, total := sharesOf(counts)
		o.Runs = append(o.Runs, runLine{run, total, rowsBefore, shares})
	}
}

// runBefore finds what to compare a run with, looking further back only if it must.
func (c *console) runBefore(run partition.RunID) (partition.RunID, error) {
	const years = 2000
	limit := 2 * shownRuns
	list, err := c.source.runs(limit)
	if err == nil && len(list.runs) == limit && run < list.runs[shownRuns].Run {
		list, err = c.source.runs(years)
	}
	before, _ := admin.RunBefore(list.runs, run)
	return before.Run, err
}

// share is one state's part of a bar. From and Width are in percent.
type share struct {
	Look        string
	Count       int64
	From, Width float64
}

// sharesOf lays out a bar, on which even one partition in 100,000 can be seen.
func sharesOf(counts map[admin.State]int) (shares []share, total int64) {
	const narrowest = 1.5
	for _, n := range counts {
		total += int64(n)
	}
	var sum float64
	for _, state := range admin.States {
		if n := int64(counts[state]); n > 0 {
			width := max(100*float64(n)/float64(total), narrowest)
			shares, sum = append(shares, share{Look: string(state), Count: n, Width: width}), sum+width
		}
	}
	end := 100.0
	for i := range shares {
		shares[i].Width *= 100 / sum
		end -= shares[i].Width
		shares[i].From = end
	}
	return shares, total
}
