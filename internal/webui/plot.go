package webui

import (
	"time"

	"github.com/sinkworker/sinkworker/internal/sched"
)

// plot is a column for each of some runs, oldest first. Its lengths are in percent.
type plot struct {
	Title string
	// Top is what the tallest column stands for.
	Top            string
	Columns        []column
	Oldest, Newest plannedRun
}

type column struct {
	Run  plannedRun
	Says string
	// Open means that the run has no figure yet. Its column is an outline of full height.
	Open                bool
	X, Y, Width, Height float64
}

func plotRows(runs []plannedRun) plot {
	return newPlot("Rows", runs, func(run plannedRun) (int64, bool) { return run.Rows, true }, func(n int64) string { return counted(n, "row") })
}

func plotTime(runs []plannedRun) plot {
	took := func(run plannedRun) (int64, bool) { return int64(run.Took()), run.Complete() }
	return newPlot("Time from plan to completion", runs, took, func(n int64) string { return sched.Roughly(time.Duration(n)) })
}

// newPlot takes runs newest first.
func newPlot(title string, runs []plannedRun, measure func(plannedRun) (value int64, known bool), say func(int64) string) plot {
	// A column is no wider than if there were so many, and even one for nothing can be seen.
	const fewest, lowest = 10, 1.5
	var top int64
	for _, run := range runs {
		if value, known := measure(run); known {
			top = max(top, value)
		}
	}
	p := plot{Title: title, Top: say(top), Oldest: runs[len(runs)-1], Newest: runs[0]}
	slot := 100 / float64(len(runs))
	width := 0.8 * min(slot, 100/fewest)
	for i := range runs {
		run := runs[len(runs)-1-i]
		c := column{Run: run, Says: run.Standing.Words, Open: true, X: (float64(i)+0.5)*slot - width/2, Width: width, Height: 100}
		if value, known := measure(run); known {
			c.Says, c.Open, c.Height = say(value)+", "+c.Says, false, max(100*float64(value)/float64(max(top, 1)), lowest)
		}
		c.Y = 100 - c.Height
		p.Columns = append(p.Columns, c)
	}
	return p
}
