package query

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sinkworker/sinkworker/internal/partition"
)

// goal is what a wait is for: so many finalized partitions in each of some groups. A group
// is an identity in which the parts that may vary are empty.
type goal struct {
	// sel picks at least every partition that can count.
	sel     partition.Selection
	groupOf func(partition.ID) partition.ID
	// short is how many each group still lacks. It is negative for one with more than enough.
	short map[partition.ID]int
	// have has the finalized partitions, with true for those that count towards a group.
	have map[partition.ID]bool
	// unfinalized has the other partitions that have been taken in, but for the deleted ones.
	unfinalized, deleted map[partition.ID]Whereabouts
	expected             int
	lacking              int
	// named means that each group is one partition.
	named bool
	// model is the partitions of the run that this one should be like, if there is one.
	model []partition.ID
}

func newGoal(sel partition.Selection, groupOf func(partition.ID) partition.ID) *goal {
	return &goal{
		sel: sel, groupOf: groupOf, short: map[partition.ID]int{}, have: map[partition.ID]bool{},
		unfinalized: map[partition.ID]Whereabouts{}, deleted: map[partition.ID]Whereabouts{},
	}
}

func (g *goal) expect(group partition.ID, n int) {
	g.short[group] += n
	g.expected += n
	g.lacking += n
}

// goalOfNames expects each of ids, of which there must be some.
func goalOfNames(ids []partition.ID) *goal {
	g := newGoal(Exactly(ids[0]), func(id partition.ID) partition.ID { return id })
	g.named = true
	for _, id := range ids {
		if g.short[id] == 0 {
			g.expect(id, 1)
		}
		for d, value := range id.Parts() {
			if g.sel.Selector[d] != value {
				g.sel.Selector[d] = ""
			}
		}
	}
	return g
}

// goalOfCount expects n of the partitions that sel picks.
func goalOfCount(sel partition.Selection, n int) *goal {
	group := partition.Parts(sel.Selector).ID()
	g := newGoal(sel, func(partition.ID) partition.ID { return group })
	g.expect(group, n)
	return g
}

// goalOfModel expects, in sel's run, as many for each source, customer and query as model has.
func goalOfModel(sel partition.Selection, model []partition.ID) *goal {
	g := newGoal(sel, func(id partition.ID) partition.ID {
		id.LogicalDate, id.RunID = "", runOf(sel)
		return id
	})
	g.model = model
	for _, id := range model {
		g.expect(g.groupOf(id), 1)
	}
	return g
}

// take counts a partition that is finalized, and no longer counts one that is not.
func (g *goal) take(w Whereabouts) {
	if !g.sel.Matches(w.ID) {
		return
	}
	group, had := g.groupOf(w.ID), g.have[w.ID]
	short, wanted := g.short[group]
	delete(g.have, w.ID)
	delete(g.unfinalized, w.ID)
	delete(g.deleted, w.ID)
	switch {
	case w.State == StateDeleted:
		g.deleted[w.ID] = w
	case w.State != StateFinalized:
		g.unfinalized[w.ID] = w
	default:
		g.have[w.ID] = wanted
	}
	switch has := g.have[w.ID]; {
	case has && !had:
		g.short[group]--
	case had && !has:
		g.short[group]++
	}
	g.lacking += max(g.short[group], 0) - max(short, 0)
}

func (g *goal) met() bool { return g.lacking == 0 && g.unforeseen() == 0 }

// holdsUp reports whether a partition that is not finalized keeps a run from being like its model,
// whatever the numbers: a backfill may have made up for it. An invalid identity cannot be finalized.
func (g *goal) holdsUp(w Whereabouts) bool {
	return g.model != nil && w.State != StateDeleted && w.Validate() == nil
}

// unforeseen returns how many partitions hold the goal up beyond those that their groups lack.
func (g *goal) unforeseen() (n int) {
	if g.model == nil {
		return 0
	}
	holding := map[partition.ID]int{}
	for id, w := range g.unfinalized {
		if g.holdsUp(w) {
			holding[g.groupOf(id)]++
		}
	}
	for group, count := range holding {
		n += max(count-max(g.short[group], 0), 0)
	}
	return n
}

// wants reports whether it would help if a partition were finalized.
func (g *goal) wants(id partition.ID) bool { return !g.have[id] && g.short[g.groupOf(id)] > 0 }

// shortGroups returns the groups that lack something, in order.
func (g *goal) shortGroups() []partition.ID {
	groups := slices.DeleteFunc(slices.Collect(maps.Keys(g.short)), func(group partition.ID) bool { return g.short[group] <= 0 })
	slices.SortFunc(groups, ByPath)
	return groups
}

// whatIsLacking returns the partitions that keep the goal from being met, by path, and then a
// row for each group that lacks some that it cannot name.
func (g *goal) whatIsLacking() []Whereabouts {
	known := slices.DeleteFunc(slices.AppendSeq(slices.Collect(maps.Values(g.unfinalized)), maps.Values(g.deleted)), func(w Whereabouts) bool {
		return !g.wants(w.ID) && !g.holdsUp(w)
	})
	named, unnamed := g.missing(known)
	known = append(known, named...)
	slices.SortFunc(known, func(a, b Whereabouts) int { return ByPath(a.ID, b.ID) })
	return append(known, unnamed...)
}

// missing returns what the groups lack beyond some partitions that are known and not finalized.
func (g *goal) missing(known []Whereabouts) (named, unnamed []Whereabouts) {
	isKnown, knownIn := map[partition.ID]bool{}, map[partition.ID]int{}
	for _, w := range known {
		isKnown[w.ID] = true
		knownIn[g.groupOf(w.ID)]++
	}
	guesses := g.guess(isKnown)
	for _, group := range g.shortGroups() {
		switch unknown := g.short[group] - knownIn[group]; {
		case unknown <= 0:
		case g.named:
			named = append(named, Judge(group, nil))
		case len(guesses[group]) == unknown:
			for _, id := range guesses[group] {
				named = append(named, Judge(id, nil))
			}
		default:
			where := partition.Location{ID: group, Path: partition.Selector(group.Parts()).Dir()}
			unnamed = append(unnamed, Whereabouts{Location: where, State: StateMissing, Detail: fmt.Sprintf("nothing is known of %d more", unknown)})
		}
	}
	return named, unnamed
}

// guess returns, by group, the partitions that the model has and of which this run shows
// nothing. A nightly run's dates move on, so it shifts the model's by some days: by the first
// of the likely numbers that accounts for every date seen in this run.
func (g *goal) guess(known map[partition.ID]bool) map[partition.ID][]partition.ID {
	if g.model == nil {
		return nil
	}
	modelDays, seenDays := map[int]bool{}, map[int]bool{}
	for _, id := range g.model {
		modelDays[dayOf(id.LogicalDate)] = true
	}
	for _, ids := range []map[partition.ID]bool{known, g.have} {
		for id, counts := range ids {
			if counts {
				seenDays[dayOf(id.LogicalDate)] = true
			}
		}
	}
	seen, run := slices.Sorted(maps.Keys(seenDays)), runOf(g.sel)
	shifts := []int{dayOf(string(run)) - dayOf(string(g.model[0].RunID)), 0}
	if len(seen) > 0 {
		shifts = append(shifts, seen[len(seen)-1]-slices.Max(slices.Collect(maps.Keys(modelDays))))
	}
	fits := slices.IndexFunc(shifts, func(shift int) bool {
		return !slices.ContainsFunc(seen, func(day int) bool { return !modelDays[day-shift] })
	})
	if fits < 0 || len(seen) == 0 {
		return nil
	}
	guesses := map[partition.ID][]partition.ID{}
	for _, id := range g.model {
		id.LogicalDate = time.Unix(int64(dayOf(id.LogicalDate)+shifts[fits])*secondsPerDay, 0).UTC().Format(time.DateOnly)
		id.RunID = run
		if !g.have[id] && !known[id] {
			guesses[g.groupOf(id)] = append(guesses[g.groupOf(id)], id)
		}
	}
	return guesses
}

const secondsPerDay = 24 * 60 * 60

// dayOf numbers the date with which a valid logical date or run ID begins.
func dayOf(text string) int {
	day, _ := time.Parse(time.DateOnly, text[:min(len(text), len(time.DateOnly))])
	return int(day.Unix() / secondsPerDay)
}
