package admin

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sinkworker/sinkworker/internal/ledger"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink"
)

// Known is how many partitions of the run are in any state but missing.
func (r Run) Known() int64 {
	return r.Finalized + r.Deleted + r.Unfinished + r.Rejected + r.Aborted + r.Parked
}

// MayRepeat reports whether the run is so small that Compare may find it a Repeat of before.
func (r Run) MayRepeat(before Run) bool { return 2*r.Known() < before.Finalized }

// RunBefore picks what to compare a run with from runs, which are newest first: the nearest
// earlier one that is at least half its size, so that a small repair is passed over.
func RunBefore(runs []Run, run partition.RunID) (before Run, found bool) {
	var size int64
	for _, r := range runs {
		switch {
		case r.Run == run:
			size = r.Known()
		case r.Run > run:
		case 2*r.Known() >= size:
			return r, true
		case !found:
			before, found = r, true
		}
	}
	return before, found
}

// Comparison is a run, set against an earlier one.
type Comparison struct {
	// Like is the earlier run, or empty.
	Run, Like partition.RunID
	// Repeat means that the run only fetches a small part of Like's dates again, and so
	// lacks nothing by being small.
	Repeat bool
	// Counts has the number of partitions in each state, and Drops that of dropped cells.
	Counts map[State]int
	Drops  int
	// Rows and RowsBefore are those of the cells, in Run and in Like.
	Rows, RowsBefore int64
	// Last is when a partition of the run was last finalized.
	Last time.Time
	// Customers are in order of source and ID.
	Customers []Customer
	Unchecked []Unchecked
}

// Compare sets a run against the run like, which may be empty. What is missing is what Wait
// would say with that run for a model.
func (s System) Compare(ctx context.Context, run, like partition.RunID) (Comparison, error) {
	q, sel, d, err := s.openDossier(ctx, partition.Selection{}.InRun(run))
	if err != nil {
		return Comparison{}, err
	}
	var now, before []ledger.Entry
	reads, readCtx := errgroup.WithContext(ctx)
	reads.Go(func() (err error) {
		now, err = q.settledWithContents(readCtx, sel)
		return err
	})
	if like != "" {
		reads.Go(func() (err error) {
			before, err = q.settledWithContents(readCtx, sel.InRun(like))
			return err
		})
	}
	if err := reads.Wait(); err != nil {
		return Comparison{}, err
	}
	now = slices.DeleteFunc(now, func(e ledger.Entry) bool { return !d.settle(e) })
	before = slices.DeleteFunc(before, func(e ledger.Entry) bool { return e.Action != ledger.Finalized })
	rest, err := q.conclude(ctx, sel, d)
	if err != nil {
		return Comparison{}, err
	}

	c := Comparison{Run: run, Like: like, Repeat: isRepeat(now, rest, before), Counts: map[State]int{}, Unchecked: q.unchecked}
	cells := &cellTable{byKey: make(map[[3]string]*Cell, len(now)+len(rest))}
	for _, e := range now {
		c.add(cells, e.ID, stateAfter(e.Action), e.Reason, e.RecordCount)
		if e.Action == ledger.Finalized && e.Time.After(c.Last) {
			c.Last = e.Time
		}
	}
	for _, w := range rest {
		c.add(cells, w.ID, w.State, w.Reason, 0)
	}
	left := cells.addBefore(before)
	if !c.Repeat && len(cells.all) > 0 && len(before) > 0 {
		now, before = cells.inDoubt(now, before, left)
		c.addMissing(cells, sel, now, before, left, d)
	}
	c.arrange(cells)
	return c, nil
}

func stateAfter(action ledger.Action) State {
	if action == ledger.Deleted {
		return StateDeleted
	}
	return StateFinalized
}

// settledWithContents is settled, with the count of rows that a walk does not give.
func (q *inquiry) settledWithContents(ctx context.Context, sel partition.Selection) ([]ledger.Entry, error) {
	entries, err := collect(q.settled(ctx, sel))
	if err != nil || !q.walks(sel) {
		return entries, err
	}
	return q.withContents(ctx, entries)
}

// withContents adds to entries what a walk did not tell of them, from the ledger or,
// failing that, from their metadata.
func (q *inquiry) withContents(ctx context.Context, entries []ledger.Entry) ([]ledger.Entry, error) {
	recorded, err := q.find(ctx, idsOfEntries(entries))
	if err != nil {
		return nil, err
	}
	return collect(overlap(ctx, each(entries), func(ctx context.Context, e ledger.Entry) (ledger.Entry, error) {
		if known, ok := recorded[e.ID]; ok {
			return known, nil
		}
		if e.PayloadSHA256 != "" || e.Action == ledger.Deleted {
			return e, nil
		}
		described, err := ledger.Describe(ctx, q.Sink, e.ID, e.Time)
		if errors.Is(err, sink.ErrDamaged) || errors.Is(err, sink.ErrNotFound) {
			return e, nil // It is verify that reports damage.
		}
		return described, err
	}))
}

func idsOfEntries(entries []ledger.Entry) []partition.ID {
	ids := make([]partition.ID, len(entries))
	for i, e := range entries {
		ids[i] = e.ID
	}
	return ids
}

// isRepeat reports whether a run is under half the size of the one before, with no later date.
func isRepeat(now []ledger.Entry, rest []Whereabouts, before []ledger.Entry) bool {
	if size := len(now) + len(rest); size == 0 || 2*size >= len(before) {
		return false
	}
	last := slices.MaxFunc(before, func(a, b ledger.Entry) int { return cmp.Compare(a.LogicalDate, b.LogicalDate) }).LogicalDate
	return !slices.ContainsFunc(now, func(e ledger.Entry) bool { return e.LogicalDate > last }) &&
		!slices.ContainsFunc(rest, func(w Whereabouts) bool { return w.LogicalDate > last })
}

func (c *Comparison) add(cells *cellTable, id partition.ID, state State, reason string, rows int64) {
	cell := cells.of(id)
	if cell == nil {
		cell = &Cell{ID: id, State: state, Reason: reason}
		cells.add(cell)
	} else if cmp.Or(slices.Index(States, cell.State)-slices.Index(States, state), cmp.Compare(id.LogicalDate, cell.ID.LogicalDate)) > 0 {
		cell.ID, cell.State, cell.Reason = id, state, reason
	}
	cell.Partitions++
	c.Counts[state]++
	if state == StateFinalized {
		cell.Rows += rows
	}
}

// addMissing adds the partitions that the earlier run leads one to expect, and of which
// nothing is known. d has those that are known and not settled, and left the earlier run's
// entries that have no cell yet.
func (c *Comparison) addMissing(cells *cellTable, sel partition.Selection, now, before, left []ledger.Entry, d dossier) {
	goal := goalOfModel(sel, idsOfEntries(before))
	for _, e := range now {
		goal.take(e)
		if e.Action == ledger.Deleted {
			d.on(e.ID)
		}
	}
	known := maps.Clone(d)
	unnamed := goal.nameTheRest(d)
	for id := range d {
		if known[id] == nil {
			c.add(cells, id, StateMissing, "", 0)
		}
	}
	for _, group := range unnamed {
		c.add(cells, group.ID, StateMissing, "", 0)
	}
	cells.addBefore(left)
	// One row without a date may stand for many partitions.
	for _, group := range unnamed {
		cell := cells.of(group.ID)
		more := max(cell.PartitionsBefore-cell.Partitions, 0)
		cell.Partitions += more
		c.Counts[StateMissing] += more
	}
}

// arrange sorts the cells into customers, and sums them up.
func (c *Comparison) arrange(cells *cellTable) {
	// Of the two sorts, the stable one is the quicker on what is nearly in order.
	slices.SortStableFunc(cells.all, func(a, b *Cell) int {
		return cmp.Or(strings.Compare(a.ID.Source, b.ID.Source), strings.Compare(a.ID.CustomerID, b.ID.CustomerID), strings.Compare(a.ID.QueryName, b.ID.QueryName))
	})
	sorted, first := make([]Cell, len(cells.all)), 0
	for i, cell := range cells.all {
		sorted[i] = *cell
		c.Rows += cell.Rows
		c.RowsBefore += cell.RowsBefore
		if cell.Dropped() {
			c.Drops++
		}
		if next := i + 1; next == len(sorted) || cells.all[next].ID.CustomerID != cell.ID.CustomerID || cells.all[next].ID.Source != cell.ID.Source {
			c.Customers = append(c.Customers, Customer{cell.ID.Source, cell.ID.CustomerID, sorted[first:next:next]})
			first = next
		}
	}
}

// CountsAgainst returns the run's partitions by state. Unlike Compare, it takes as missing
// only as many as the run is smaller than the one before.
func (r Run) CountsAgainst(before Run) map[State]int {
	return map[State]int{
		StateFinalized: int(r.Finalized), StateDeleted: int(r.Deleted), StateUnfinished: int(r.Unfinished),
		StateRejected: int(r.Rejected), StateAborted: int(r.Aborted), StateParked: int(r.Parked),
		StateMissing: int(max(before.Finalized-r.Known(), 0)),
	}
}
