package webui

import (
	"cmp"
	"iter"
	"maps"
	"slices"
)

// A page of the grid has at most so many queries, customers and cells, which keeps it
// small whatever the size of the run.
const mostQueries, mostCustomers, mostCells = 40, 100, 1000

type customer struct{ Source, ID string }

func customerOf(c cell) customer { return customer{c.Key.Source, c.Key.CustomerID} }

// axes is the customers and queries of some cells, each with the urgency of its worst.
type axes struct {
	customers []gridLine
	queries   map[string]int
}

func axesOf(cells iter.Seq[cell]) axes {
	a := axes{queries: map[string]int{}}
	for c := range cells {
		if n := len(a.customers); n == 0 || a.customers[n-1].customer != customerOf(c) {
			a.customers = append(a.customers, gridLine{customer: customerOf(c)})
		}
		line, urgency := &a.customers[len(a.customers)-1], c.Look.urgency()
		line.urgency = max(line.urgency, urgency)
		a.queries[c.Key.QueryName] = max(a.queries[c.Key.QueryName], urgency)
	}
	return a
}

// grid is one page of customers by queries, with trouble first in both.
type grid struct {
	Queries []string
	// MoreQueries did not fit. None is in more trouble than those that did.
	MoreQueries int
	Lines       paged[gridLine]
}

type gridLine struct {
	customer
	// Cells has one for each of the grid's queries, and nil where there is none.
	Cells   []*cell
	urgency int
}

func layOut(cells iter.Seq[cell], page span) (g grid) {
	a := axesOf(cells)
	if a.customers == nil {
		return g
	}
	slices.SortStableFunc(a.customers, func(x, y gridLine) int { return y.urgency - x.urgency })
	g.Queries = slices.SortedFunc(maps.Keys(a.queries), func(x, y string) int { return cmp.Or(a.queries[y]-a.queries[x], cmp.Compare(x, y)) })
	g.Queries = g.Queries[:min(len(a.queries), mostQueries)]
	g.MoreQueries = len(a.queries) - len(g.Queries)
	page.size = min(page.size, mostCells/len(g.Queries))
	g.Lines = cut(a.customers, len(a.customers), page)

	shown := map[customer][]*cell{}
	for i := range g.Lines.Items {
		line := &g.Lines.Items[i]
		line.Cells = make([]*cell, len(g.Queries))
		shown[line.customer] = line.Cells
	}
	for c := range cells {
		if line := shown[customerOf(c)]; line != nil {
			if i := slices.Index(g.Queries, c.Key.QueryName); i >= 0 {
				line[i] = new(c)
			}
		}
	}
	return g
}

// picture is a whole run at once, with customers across and queries down. In a large run
// a dot stands for several cells, and has the look of the worst.
type picture struct {
	Width, Height int
	Strokes       []stroke
}

// stroke is neighboring dots of one look.
type stroke struct {
	X, Y, Length int
	Look         look
}

func draw(cells iter.Seq[cell]) picture {
	const widest, tallest = 160, 16
	a := axesOf(cells)
	p := picture{Width: min(len(a.customers), widest), Height: min(len(a.queries), tallest)}
	down := map[string]int{}
	for i, query := range slices.Sorted(maps.Keys(a.queries)) {
		down[query] = i * p.Height / len(a.queries)
	}
	var dots [tallest][widest]look
	across := 0
	for c := range cells {
		if a.customers[across].customer != customerOf(c) {
			across++
		}
		if dot := &dots[down[c.Key.QueryName]][across*p.Width/len(a.customers)]; *dot == "" || c.Look.urgency() > dot.urgency() {
			*dot = c.Look
		}
	}
	for y, line := range dots[:p.Height] {
		for x, dot := range line[:p.Width] {
			switch {
			case dot == "":
			case x > 0 && line[x-1] == dot:
				p.Strokes[len(p.Strokes)-1].Length++
			default:
				p.Strokes = append(p.Strokes, stroke{x, y, 1, dot})
			}
		}
	}
	return p
}
