package webui

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/plan"
	"github.com/sinkworker/sinkworker/internal/query"
)

// entry is the little that is kept of each of a run's partitions, of which there may be a million.
type entry struct {
	partition.Key
	look look
	rows int64
}

func byKey(a, b partition.Key) int {
	return cmp.Or(strings.Compare(a.Source, b.Source), strings.Compare(a.CustomerID, b.CustomerID),
		strings.Compare(a.QueryName, b.QueryName), strings.Compare(a.LogicalDate, b.LogicalDate))
}

// sheet is all that a run has, and all that its plan says it should.
type sheet struct {
	// entries are in the order of their keys.
	entries []entry
	sources map[string]bool
	// Without a plan, unplanned says that it is known to have none.
	plan      *plan.Summary
	unplanned bool
	// last is when a partition was last finalized.
	last      time.Time
	unchecked []query.Unchecked
}

// sheetSearch leaves out the plan of a run that is only to be compared with.
type sheetSearch struct {
	run      partition.RunID
	withPlan bool
}

func (r *request) sheet(wanted sheetSearch) (sheet, error) {
	s, err := ask(r.view, &r.view.sheets, wanted, func(ctx context.Context) (sheet, error) { return readSheet(ctx, r.view.system, wanted) })
	r.note(s.unchecked...)
	return s, err
}

// readSheet reads the plan first, so that whatever meets it in the run itself is among the rows.
func readSheet(ctx context.Context, system query.System, wanted sheetSearch) (sheet, error) {
	s, names := sheet{sources: map[string]bool{}}, names{}
	var progress *plan.Progress
	if wanted.withPlan && system.Sink != nil {
		progress = s.readPlan(ctx, system, wanted.run)
	}
	q, err := system.Open(ctx, partition.Selection{}.InRun(wanted.run))
	if err != nil {
		return sheet{}, err
	}
	s.unchecked = slices.Concat(s.unchecked, q.Unchecked)
	for row, err := range q.Described(ctx) {
		if err != nil {
			return sheet{}, err
		}
		e := entry{Key: names.share(row.Key), look: lookOf(row.Whereabouts)}
		if e.look == finalized {
			e.rows = row.Contents.RecordCount
			if row.Time.After(s.last) {
				s.last = row.Time
			}
		}
		s.add(e)
	}
	s.sort()
	if progress != nil {
		s.addPlanned(wanted.run, progress, names)
	}
	return s, nil
}

// readPlan returns nil if the run has no plan that can be read.
func (s *sheet) readPlan(ctx context.Context, system query.System, run partition.RunID) *plan.Progress {
	progress, unchecked, err := system.Plan(ctx, run)
	switch {
	case err == nil:
		s.plan, s.unchecked = new(progress.Summary()), unchecked
		return progress
	case errors.Is(err, plan.ErrNoPlan):
		s.unplanned = true
	default:
		s.unchecked = []query.Unchecked{{What: "the run's plan", Why: err.Error()}}
	}
	return nil
}

func (s *sheet) add(e entry) {
	s.entries = append(s.entries, e)
	s.sources[e.Source] = true
}

func (s *sheet) sort() {
	slices.SortFunc(s.entries, func(a, b entry) int { return byKey(a.Key, b.Key) })
}

// addPlanned adds the planned keys of which the run has nothing, and shows those that a later run has met.
func (s *sheet) addPlanned(run partition.RunID, progress *plan.Progress, names names) {
	own := len(s.entries)
	for met := range progress.Keys() {
		i, found := slices.BinarySearchFunc(s.entries[:own], met.Key, func(e entry, key partition.Key) int { return byKey(e.Key, key) })
		if !found {
			i = len(s.entries)
			s.add(entry{Key: names.share(met.Key), look: missing})
		}
		switch e := &s.entries[i]; {
		case !e.look.repairable() && e.look != parked:
		case met.Deleted:
			e.look = deleted
		case met.By > run:
			e.look = repaired
		}
	}
	s.sort()
}

// names keeps one copy of each. A key's own strings may be slices of a far longer one.
type names map[string]string

func (n names) share(key partition.Key) partition.Key {
	for _, name := range []*string{&key.Source, &key.CustomerID, &key.QueryName, &key.LogicalDate} {
		kept, known := n[*name]
		if !known {
			kept = strings.Clone(*name)
			n[kept] = kept
		}
		*name = kept
	}
	return key
}
