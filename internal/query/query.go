// Package query tells where partitions and runs stand. It changes nothing. It returns plain
// values, whose JSON is what the commands print, and knows nothing of command lines or HTTP.
//
// A [Query] reads facts from the broker and the store, and [Judge] makes a state of those on each
// partition. An answer is a fact, or says what could not be checked.
package query

import (
	"cmp"
	"context"
	"iter"
	"sync/atomic"

	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/claim"
	"github.com/sinkworker/sinkworker/internal/iterate"
	"github.com/sinkworker/sinkworker/internal/ledger"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink"
)

// System is a broker and the store that its workers write to. Either may be nil, or down.
type System struct {
	Broker *broker.Broker
	Sink   *sink.Site

	// lastView is set by Remembering.
	lastView *atomic.Pointer[ledger.View]
}

// Remembering returns s for a caller that asks again and again. Each question then reads
// only what is new of the ledger's tail.
func (s System) Remembering() System {
	s.lastView = new(atomic.Pointer[ledger.View])
	return s
}

// Query is the partitions that a selection picks, and of which anything is known. It holds
// little of those that are finalized, and does not change once it is open.
type Query struct {
	// Selection is the one asked for, with the run that "latest" stood for, if there is one.
	Selection partition.Selection
	Unchecked []Unchecked

	sources sources
	leads   leads
}

// Open chooses the sources for sel, and reads all but the finalized partitions.
func (s System) Open(ctx context.Context, sel partition.Selection) (*Query, error) {
	return s.open(ctx, sel, routeFor(sel), holders, histories)
}

// routeFor returns the better route for sel in a large store. The index is by run.
func routeFor(sel partition.Selection) route {
	if isNarrow(sel) || runOf(sel) == "" {
		return byListing
	}
	return byRecord
}

// isNarrow reports whether sel is cheap to walk in a store of any size.
func isNarrow(sel partition.Selection) bool {
	return sel.Selector[partition.CustomerID] != "" && sel.Selector[partition.QueryName] != ""
}

// open has first read, then finds any latest run, and then has second read.
func (s System) open(ctx context.Context, sel partition.Selection, preferred route, first, second []reader) (*Query, error) {
	if err := sel.Validate(); err != nil {
		return nil, err
	}
	src, unchecked, err := s.reach(ctx, sel, preferred)
	if err != nil {
		return nil, err
	}
	found := leads{}
	if sel.WantsLatest() {
		src.gather(ctx, first, sel.AnyRun(), found, &unchecked)
		sel, err = src.latest(ctx, sel, found, &unchecked)
		found = found.within(sel.Matches)
	} else {
		src.gather(ctx, first, sel, found, &unchecked)
	}
	if err == nil && !sel.WantsLatest() {
		src.gather(ctx, second, sel, found, &unchecked)
	}
	return &Query{sel, unchecked, src, found}, cmp.Or(err, ctx.Err())
}

// Partitions yields the finalized partitions, and then the rest by path.
func (q *Query) Partitions(ctx context.Context) iter.Seq2[Row, error] {
	if q.Selection.WantsLatest() {
		return iterate.Each[Row](nil)
	}
	return q.sources.rows(ctx, q.sources.settled(ctx, q.Selection), q.leads)
}

// Described is Partitions, with what each finalized one holds and when it was finalized.
func (q *Query) Described(ctx context.Context) iter.Seq2[Row, error] {
	return q.sources.describe(ctx, q.Partitions(ctx))
}

// StateOf returns the whereabouts of one partition, which may be missing.
func (s System) StateOf(ctx context.Context, id partition.ID) (Whereabouts, []Unchecked, error) {
	if err := id.Validate(); err != nil {
		return Whereabouts{}, nil, err
	}
	if err := claim.RefuseOther(ctx, s.Broker, s.Sink); err != nil {
		return Whereabouts{}, nil, err
	}
	q, err := s.Open(ctx, Exactly(id))
	if err != nil {
		return Whereabouts{}, nil, err
	}
	for row, err := range q.Partitions(ctx) {
		return row.Whereabouts, q.Unchecked, err
	}
	return Judge(id, nil), q.Unchecked, nil
}
