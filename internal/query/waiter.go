package query

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/sinkworker/sinkworker/internal/iterate"
	"github.com/sinkworker/sinkworker/internal/ledger"
	"github.com/sinkworker/sinkworker/internal/partition"
)

// waiter is a wait in progress.
type waiter struct {
	System
	goal     *goal
	progress func(Waited)
	// orLater lets later runs stand in, and repaired is the partitions for which one has.
	orLater  bool
	repaired map[partition.ID]bool
	// unchecked is from the last look, and shown is what the store has shown as finalized in it.
	unchecked gaps
	shown     map[partition.ID]bool
	// absent was not in the store when it was last looked for, whatever the record says.
	absent map[partition.ID]bool
	// toCheck is next to be looked up in the store, whatever the record says.
	toCheck []partition.ID
}

func (w *waiter) result() Waited {
	g := w.goal
	return Waited{Run: runOf(g.sel), Expected: g.expected + g.unforeseen(), Finalized: g.expected - g.lacking, Unchecked: w.unchecked}
}

func (w *waiter) report() {
	if w.progress != nil {
		w.progress(w.result())
	}
}

// hear takes in what an event says, and reports whether that meets the goal.
func (w *waiter) hear(e ledger.Entry) bool {
	if !w.repaired[e.ID] {
		w.goal.take(Judge(e.ID, facts{factOf(e)}))
	}
	w.report()
	return w.goal.met()
}

// depth is how much a look finds out.
type depth int

const (
	// glance finds the finalized partitions.
	glance depth = iota
	// survey also finds the state of every other.
	survey
)

// look takes in what is finalized by now, and reports whether the goal is met.
func (w *waiter) look(ctx context.Context, d depth) (met bool, err error) {
	defer w.report()
	w.shown = map[partition.ID]bool{}
	if d == glance && w.goal.lacking > 0 && !w.lookUpFew(ctx) {
		err = w.ask(ctx, glance)
	}
	// A model does not name the run's partitions, so only a survey finds those that a later run may have repaired.
	if err == nil && (d == survey || w.goal.model != nil && (w.goal.lacking == 0 || w.orLater)) {
		err = w.ask(ctx, survey)
	}
	if err == nil && w.goal.met() {
		err = w.confirm(ctx)
	}
	if err == nil && w.orLater && !w.goal.met() {
		if err = w.lookLater(ctx); err == nil && w.goal.met() {
			return w.look(ctx, d) // The rest has yet to be confirmed.
		}
	}
	if err == nil && w.goal.met() && w.goal.model != nil {
		err = w.checkNoneIsHidden()
	}
	return err == nil && w.goal.met(), err
}

// errCannotTell means that the numbers are right, but that the run may have unfinalized partitions.
var errCannotTell = errors.New("as many partitions are finalized as in the earlier run, but it cannot be told whether others are unfinished or rejected")

// checkNoneIsHidden fails unless the last look has had every source of partitions that are held up.
// It can do without the queue, whose messages might as well have come a moment later.
func (w *waiter) checkNoneIsHidden() error {
	hidden := slices.DeleteFunc(slices.Clone(w.unchecked), func(u Unchecked) bool { return u.What == queue.what })
	if w.Broker == nil {
		hidden = append(hidden, Unchecked{TheBroker, "it does not answer"})
	}
	if len(hidden) == 0 {
		return nil
	}
	return fmt.Errorf("%w: %w", errCannotTell, hidden.asError())
}

// lookUpFew asks the store alone if only a few named partitions are lacking, and reports
// whether that has done.
func (w *waiter) lookUpFew(ctx context.Context) bool {
	if !w.goal.named || w.goal.lacking > fewPartitions || w.Sink == nil {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, sourcePatience)
	defer cancel()
	if found, err := w.lookUp(ctx, w.goal.shortGroups()); err != nil || found == 0 && w.Sink.CheckPresent(ctx) != nil {
		return false
	}
	for _, id := range w.goal.shortGroups() {
		w.absent[id] = true
	}
	return true
}

// lookUp takes in those of ids that the store has, and returns their number.
func (w *waiter) lookUp(ctx context.Context, ids []partition.ID) (int, error) {
	found, err := InStore(ctx, w.Sink, ids)
	for _, id := range found {
		w.take(Row{Whereabouts: Judge(id, facts{{Kind: Stored}}), shown: true})
	}
	return len(found), err
}

// take believes the store over the record.
func (w *waiter) take(row Row) {
	switch {
	case w.repaired[row.ID]:
		row.Whereabouts, w.shown[row.ID] = Judge(row.ID, facts{{Kind: Stored}}), true
	case row.shown:
		w.shown[row.ID] = true
		delete(w.absent, row.ID)
	case row.State == StateFinalized && w.absent[row.ID]:
		row.Whereabouts = Judge(row.ID, facts{{Kind: Recorded}, {Kind: Absent}})
	}
	w.goal.take(row.Whereabouts)
}

// ask takes in the rows of a query.
func (w *waiter) ask(ctx context.Context, d depth) error {
	g := w.goal
	first, second, preferred := []reader{deletions}, []reader(nil), routeFor(g.sel)
	if d == survey {
		first, second = holders, histories
	}
	if g.named {
		preferred = byRecord
	}
	q, err := w.open(ctx, g.sel, preferred, first, second)
	if err != nil {
		return err
	}
	w.unchecked = q.Unchecked
	rows := q.Partitions(ctx)
	if g.named && q.sources.route != byListing {
		rows = q.named(ctx, g.shortGroups())
	}
	if d == survey {
		clear(g.unfinalized)
	}
	for row, err := range rows {
		if err != nil {
			return err
		}
		w.take(row)
	}
	if q.sources.route != byListing && q.sources.Sink != nil {
		w.lookUpNext(ctx)
	}
	return nil
}

// named is Partitions for some of them, in a route that goes by the record. They may be of many runs.
func (q *Query) named(ctx context.Context, ids []partition.ID) iter.Seq2[Row, error] {
	recent, recentErr := q.sources.unrecorded(ctx, q.Selection)
	recorded, err := q.sources.find(ctx, ids)
	if err := errors.Join(recentErr, err); err != nil {
		return func(yield func(Row, error) bool) { yield(Row{}, err) }
	}
	return q.sources.rows(ctx, iterate.Each(slices.AppendSeq(recent, maps.Values(recorded))), q.leads.within(func(id partition.ID) bool {
		_, isNamed := slices.BinarySearchFunc(ids, id, ByPath)
		return isNamed
	}))
}

// lookUpNext looks in the store for a few partitions that the record cannot tell of, as those
// that were put there or put back by hand: for others each time, and for more while it finds some.
func (w *waiter) lookUpNext(ctx context.Context) {
	w.toCheck = slices.DeleteFunc(w.toCheck, func(id partition.ID) bool { return w.goal.have[id] })
	switch {
	case len(w.toCheck) > 0:
	case w.goal.named:
		w.toCheck = w.goal.shortGroups()
	default:
		w.toCheck = slices.Collect(maps.Keys(w.absent))
	}
	for found := 1; found > 0; {
		n := min(len(w.toCheck), fewPartitions)
		found, _ = w.lookUp(ctx, w.toCheck[:n]) // The store may refuse the folder of a parked one.
		w.toCheck = w.toCheck[n:]
	}
}

// confirm looks in the store for each partition that counts, and no longer counts those that are
// not there. Without a store, the broker alone can end a wait.
func (w *waiter) confirm(ctx context.Context) error {
	unseen := slices.DeleteFunc(slices.Collect(maps.Keys(w.goal.have)), func(id partition.ID) bool {
		return w.shown[id] || w.repaired[id] || !w.goal.have[id] && w.goal.model == nil // With a model, any that is gone holds the run up.
	})
	if len(unseen) == 0 || w.Sink == nil || !w.unchecked.try(ctx, TheStore, w.Sink.CheckPresent) {
		return ctx.Err()
	}
	if _, err := w.lookUp(ctx, unseen); err != nil {
		return fmt.Errorf("looking for the finalized partitions in the store: %w", err)
	}
	for _, id := range unseen {
		if !w.shown[id] {
			w.absent[id] = true
			w.take(Row{Whereabouts: Judge(id, facts{{Kind: Recorded}})})
		}
	}
	return nil
}

// explain looks a last time, and says what has become of each partition that is lacking.
func (w *waiter) explain(ctx context.Context) (Waited, error) {
	if err := ctx.Err(); err != nil {
		return w.result(), err
	}
	_, err := w.look(ctx, survey)
	result := w.result()
	result.Lacking = w.goal.whatIsLacking()
	return result, err
}
