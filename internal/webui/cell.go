package webui

import (
	"iter"

	"github.com/sinkworker/sinkworker/internal/partition"
)

// mark is one partition, as a run's page shows it.
type mark struct {
	entry
	// compared means that the other run has a like date, with before rows.
	compared bool
	before   int64
}

// spread is a run, beside another that may be empty.
type spread struct {
	run, other sheet
	// halfBlind means that the broker or the store could not be asked.
	halfBlind bool
	isDamaged func(partition.Key) bool
}

// groups yields the marks of each customer's query, in the order of their keys. They are good until
// the next are yielded. What only the other run has counts if it is of one of this run's sources,
// if no plan says what this run should have, and if all that it has could be seen.
func (s spread) groups() iter.Seq[[]mark] {
	return func(yield func([]mark) bool) {
		var marks []mark
		now, before := s.run.entries, s.other.entries
		for len(now) > 0 || len(before) > 0 {
			var first partition.Key
			if len(before) == 0 || len(now) > 0 && byKey(now[0].Key, before[0].Key) < 0 {
				first = now[0].Key
			} else {
				first = before[0].Key
			}
			own, others := takeGroup(&now, first), takeGroup(&before, first)
			marks = s.appendMarks(marks[:0], own, others)
			if len(marks) > 0 && !yield(marks) {
				return
			}
		}
	}
}

// takeGroup removes the entries of a key's customer and query from the start of a list.
func takeGroup(entries *[]entry, key partition.Key) (group []entry) {
	n := 0
	for _, e := range *entries {
		if e.CustomerID != key.CustomerID || e.QueryName != key.QueryName || e.Source != key.Source {
			break
		}
		n++
	}
	group, *entries = (*entries)[:n], (*entries)[n:]
	return group
}

// appendMarks compares like dates: each with the same date in the other run or, if that has
// not fetched it, with the nearest before it.
func (s spread) appendMarks(marks []mark, own, others []entry) []mark {
	if len(own) == 0 && s.run.unplanned && !s.halfBlind && s.run.sources[others[0].Source] {
		for _, e := range others {
			if e.look == finalized {
				marks = append(marks, mark{entry: entry{Key: e.Key, look: absent}})
			}
		}
		return marks
	}
	var like entry
	for _, e := range own {
		for ; len(others) > 0 && others[0].LogicalDate <= e.LogicalDate; others = others[1:] {
			if others[0].look == finalized {
				like = others[0]
			}
		}
		if e.look = e.look.orUntold(s.halfBlind); e.look == finalized && s.isDamaged(e.Key) {
			e.look = damaged
		}
		m := mark{e, e.look == finalized && like.look == finalized, like.rows}
		// Fewer than ten rows vary too much to tell.
		if m.compared && m.before >= 10 && 2*m.rows < m.before {
			m.look = dropped
		}
		marks = append(marks, m)
	}
	return marks
}

// cell is the dates of one customer's query. It shows those with the most urgent look.
type cell struct {
	// Key is that of the latest date that is Shown.
	Key          partition.Key
	Look         look
	Shown, Dates int
	sums
}

// HasRows reports whether the cell's figures mean anything.
func (c cell) HasRows() bool { return c.Look == finalized || c.Look == dropped }

// sums is the rows of some partitions. Compared is the part of them that have a like date
// in the other run, where they had Before.
type sums struct{ Rows, Compared, Before int64 }

func (s *sums) add(m mark) {
	s.Rows += m.rows
	if m.compared {
		s.Compared += m.rows
		s.Before += m.before
	}
}

// filter is the part of a run that the URL asks for.
type filter struct {
	search
	Look look
}

// cellOf sums up a group, and reports false if the filter leaves nothing of it.
func (f filter) cellOf(marks []mark) (c cell, found bool) {
	for _, m := range marks {
		if !f.matches(m.Key) {
			continue
		}
		c.Dates++
		if f.Look != "" && f.Look != m.look && (f.Look != finalized || m.look != dropped) {
			continue
		}
		if !found || m.look.urgency() > c.Look.urgency() {
			c, found = cell{Look: m.look, Dates: c.Dates}, true
		}
		if m.look == c.Look {
			c.Key = m.Key
			c.Shown++
			c.add(m)
		}
	}
	return c, found
}

// cells yields those that a filter leaves, in the order of their keys.
func (s spread) cells(f filter) iter.Seq[cell] {
	return func(yield func(cell) bool) {
		for marks := range s.groups() {
			if c, found := f.cellOf(marks); found && !yield(c) {
				return
			}
		}
	}
}
