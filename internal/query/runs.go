package query

import (
	"cmp"
	"context"
	"iter"
	"maps"
	"slices"

	"github.com/sinkworker/sinkworker/internal/iterate"
	"github.com/sinkworker/sinkworker/internal/ledger"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink/endings"
)

// Run counts the partitions of one run by their states.
type Run struct {
	ledger.Tally
	Unfinished int64 `json:"unfinished"`
	Rejected   int64 `json:"rejected"`
	Aborted    int64 `json:"aborted"`
	Parked     int64 `json:"parked"`
	// Lost counts those that were finalized, and whose files are seen to be gone.
	Lost int64 `json:"lost,omitempty"`
	// PlanCounts is nil without a plan.
	*PlanCounts
	// Left means that it has something left, as the latest run must.
	Left bool `json:"-"`
}

func (r *Run) count(row Row) {
	r.Left = r.Left || row.left
	switch row.State {
	case StateFinalized:
		r.Count(ledger.Entry{Action: ledger.Finalized, Contents: row.Contents, Time: row.Time})
	case StateDeleted:
		r.Deleted++
	case StateParked:
		r.Parked++
	case StateRejected:
		r.Rejected++
	case StateAborted:
		r.Aborted++
	case StateUnfinished:
		r.Unfinished++
	case StateMissing:
		r.Lost++
	}
}

// newestRuns has the newest of the runs that it has been told of, up to a limit.
type newestRuns struct {
	limit int
	// runs are newest first.
	runs []Run
}

func (n *newestRuns) search(run partition.RunID) (at int, found bool) {
	return slices.BinarySearchFunc(n.runs, run, func(r Run, run partition.RunID) int { return cmp.Compare(run, r.Run) })
}

// admits reports whether a run is among the newest, or would be.
func (n *newestRuns) admits(run partition.RunID) bool {
	at, _ := n.search(run)
	return at < n.limit
}

// add returns a run's counts, which are good until the next call, or nil if it is too old.
func (n *newestRuns) add(run partition.RunID) *Run {
	at, found := n.search(run)
	if at >= n.limit {
		return nil
	}
	if !found {
		n.runs = slices.Insert(n.runs, at, Run{Tally: ledger.Tally{Run: run}})
		n.runs = n.runs[:min(len(n.runs), n.limit)]
	}
	return &n.runs[at]
}

// has reports whether a partition is of one of the runs.
func (n *newestRuns) has(id partition.ID) bool {
	_, found := n.search(id.RunID)
	return found
}

// countRuns is Runs without their plans.
func (s System) countRuns(ctx context.Context, sel partition.Selection, limit int) ([]Run, []Unchecked, error) {
	newest := &newestRuns{limit: limit}
	var rows iter.Seq2[Row, error]
	var unchecked []Unchecked
	if runOf(sel) != "" {
		q, err := s.Open(ctx, sel)
		if err != nil {
			return nil, nil, err
		}
		rows, unchecked = q.Described(ctx), q.Unchecked
	} else {
		var err error
		if rows, unchecked, err = s.rowsOfNewest(ctx, sel, newest); err != nil {
			return nil, nil, err
		}
	}
	for row, err := range rows {
		if err != nil {
			return nil, nil, err
		}
		if run := newest.add(row.RunID); run != nil {
			run.count(row)
		}
	}
	return newest.runs, unchecked, nil
}

// rowsOfNewest finds the newest runs, and returns their rows. In a large store it starts each
// run from the ledger's tally, and leaves out the rows that this has counted.
func (s System) rowsOfNewest(ctx context.Context, sel partition.Selection, newest *newestRuns) (iter.Seq2[Row, error], []Unchecked, error) {
	preferred := byRecord
	if isNarrow(sel) {
		preferred = byListing
	}
	q, err := s.open(ctx, sel, preferred, holders, []reader{letters, records, rejections})
	if err != nil {
		return nil, nil, err
	}
	src, found, unchecked := q.sources, q.leads, gaps(q.Unchecked)
	for _, run := range found.runs() {
		newest.add(run)
	}
	// The ledger has a partition as deleted while the store may still show it.
	untallied := found.within(func(id partition.ID) bool { return found[id].facts.have(Deleting) })
	settled, err := src.settledOfNewest(ctx, sel, untallied, newest)
	if err != nil {
		return nil, nil, err
	}
	unchecked.try(ctx, ended.what, func(ctx context.Context) error { return src.readNewestEndings(ctx, sel, found, newest) })
	found = found.within(newest.has)
	settled = slices.DeleteFunc(settled, func(e ledger.Entry) bool { return !newest.has(e.ID) })
	if src.route != byListing {
		tallied, err := src.find(ctx, slices.Collect(maps.Keys(found)))
		if err != nil {
			return nil, nil, err
		}
		found = found.within(func(id partition.ID) bool { return tallied[id].Action == "" || untallied[id] != nil })
	}
	return src.describe(ctx, src.rows(ctx, iterate.Each(settled), found)), unchecked, ctx.Err()
}

// settledOfNewest adds the runs that have settled partitions, and returns those that no tally
// has counted, of at least the newest runs.
func (src sources) settledOfNewest(ctx context.Context, sel partition.Selection, untallied leads, newest *newestRuns) (settled []ledger.Entry, err error) {
	if src.route == byListing {
		for e, err := range src.settled(ctx, sel) {
			if err != nil {
				return nil, err
			}
			if len(settled) == cap(settled) { // Make room from the runs that newer ones have displaced.
				settled = slices.DeleteFunc(settled, func(e ledger.Entry) bool { return !newest.has(e.ID) })
				settled = slices.Grow(settled, len(settled))
			}
			if newest.add(e.RunID) != nil {
				settled = append(settled, e)
			}
		}
		return settled, nil
	}
	counted := 0
	for tally, err := range src.tallies(ctx, sel, untallied) {
		if err != nil {
			return nil, err
		}
		run := newest.add(tally.Run)
		if run != nil {
			run.Tally, run.Left = tally, tally.Finalized > 0
		}
		if counted++; run == nil || counted == newest.limit {
			break
		}
	}
	settled, err = src.unrecorded(ctx, sel)
	for _, e := range settled {
		newest.add(e.RunID)
	}
	return settled, err
}

// readNewestEndings reads the endings of the newest runs, and adds any such run that has nothing else.
func (src sources) readNewestEndings(ctx context.Context, sel partition.Selection, found leads, newest *newestRuns) error {
	if src.Sink == nil {
		return nil
	}
	kinds := []endings.Kind{endings.Abort}
	if src.route == byListing { // Otherwise the tallies have the deletions.
		kinds = append(kinds, endings.Deletion)
	}
	runs, err := src.Sink.Endings().Runs(ctx, kinds...)
	for _, run := range slices.Backward(runs) {
		if err != nil || !newest.admits(run) {
			break
		}
		before := len(found)
		err = src.readEndingsOf(ctx, sel.InRun(run), found, kinds...)
		if len(found) > before {
			newest.add(run)
		}
	}
	return err
}
