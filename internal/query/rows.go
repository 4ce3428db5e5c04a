package query

import (
	"context"
	"errors"
	"iter"
	"maps"
	"slices"

	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/deadletter"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/iterate"
	"github.com/sinkworker/sinkworker/internal/ledger"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink"
)

// This file makes rows of what the sources say.

// rows judges the settled partitions as they come, and then the others that there are leads on.
// A settled one whose deletion may be unfinished is among the latter.
func (src sources) rows(ctx context.Context, settled iter.Seq2[ledger.Entry, error], found leads) iter.Seq2[Row, error] {
	return func(yield func(Row, error) bool) {
		rest := maps.Clone(found)
		for e, err := range settled {
			if err != nil {
				yield(Row{}, err)
				return
			}
			f := factOf(e)
			if src.route == byListing {
				f.Kind = Stored
			}
			if known := rest[e.ID]; known != nil && (known.facts.have(Deleting) || known.facts.have(Deleted) && f.Kind != Deleted) {
				rest[e.ID] = &lead{facts: append(slices.Clip(known.facts), f)}
				continue
			}
			delete(rest, e.ID)
			row := Row{Judge(e.ID, facts{f}), e.Contents, e.Time, f.Kind == Stored, f.Kind != Deleted}
			if !yield(row, nil) {
				return
			}
		}
		ids := rest.ids()
		recorded, err := src.find(ctx, ids)
		if err != nil {
			yield(Row{}, err)
			return
		}
		judged := iterate.Overlap(ctx, iterate.Each(ids), func(ctx context.Context, id partition.ID) (Row, error) {
			known := *rest[id]
			if e, ok := recorded[id]; ok {
				known.facts = append(slices.Clip(known.facts), factOf(e))
			}
			return src.row(ctx, id, known)
		})
		// A lead may come to nothing, as a letter that has been dropped since does.
		iterate.Only(judged, func(row Row) bool { return row.State != StateMissing || row.left })(yield)
	}
}

// row judges a partition that the route has not settled.
func (src sources) row(ctx context.Context, id partition.ID, known lead) (Row, error) {
	seen, err := src.lookUp(ctx, id, known)
	all := slices.Concat(known.facts, seen)
	if err == nil && !all.have(Stored) && !all.have(Recorded) && !all.have(Deleted) {
		all, err = src.followUp(ctx, id, known)
	}
	row := Row{Whereabouts: Judge(id, all), shown: all.have(Stored)}
	switch row.State {
	case StateFinalized, StateParked, StateUnfinished:
		row.left = true
	case StateMissing:
		row.left = all.have(Recorded)
	case StateRejected, StateAborted:
		row.left = len(known.letters) > 0 || all.have(Parked) || all.have(Staged)
	case StateDeleted:
	}
	return row, err
}

// lookUp returns what the store shows of a partition, unless the route has no need to know.
func (src sources) lookUp(ctx context.Context, id partition.ID, known lead) (facts, error) {
	beingDeleted := known.facts.have(Deleting) || known.facts.have(Deleted) && known.facts.have(Recorded)
	// The store may refuse the folder of a parked partition.
	mayBeUnrecorded := src.route == byPartialRecord && known.parked == nil && !known.facts.have(Deleted)
	switch {
	case src.route == byListing:
		return facts{{Kind: Absent}}, nil // A Stored outweighs it.
	case !beingDeleted && !mayBeUnrecorded:
		return nil, nil
	}
	switch stored, err := InStore(ctx, src.Sink, []partition.ID{id}); {
	case err != nil && known.facts.have(Deleted):
		return facts{{Kind: Deleting}}, nil // What the store will not show, it may not have removed.
	case err != nil:
		return nil, err
	case len(stored) > 0:
		return facts{{Kind: Stored}}, nil
	}
	return facts{{Kind: Absent}}, nil
}

// describe adds to finalized rows what a listing does not tell, from the ledger or, failing
// that, from their metadata.
func (src sources) describe(ctx context.Context, rows iter.Seq2[Row, error]) iter.Seq2[Row, error] {
	return iterate.Flatten(iterate.OneByOne(batches(rows), func(batch []Row) ([]Row, error) {
		var bare []*Row
		var ids []partition.ID
		for i, row := range batch {
			if row.shown {
				bare, ids = append(bare, &batch[i]), append(ids, row.ID)
			}
		}
		recorded, err := src.find(ctx, ids)
		if err != nil {
			return nil, err
		}
		_, err = iterate.Collect(iterate.Overlap(ctx, iterate.Each(bare), func(ctx context.Context, row *Row) (_ struct{}, err error) {
			e, ok := recorded[row.ID]
			if !ok {
				e, err = ledger.Describe(ctx, src.Sink, row.ID, row.Time)
			}
			row.Contents = e.Contents
			if e.Action == ledger.Finalized {
				row.Time = e.Time
			}
			if errors.Is(err, sink.ErrDamaged) || errors.Is(err, sink.ErrNotFound) {
				err = nil // It is verify that reports damage.
			}
			return struct{}{}, err
		}))
		return batch, err
	}))
}

// followUp returns all facts on a partition that is neither finalized nor deleted. It reads what
// costs a request for each.
func (src sources) followUp(ctx context.Context, id partition.ID, known lead) (facts, error) {
	all := slices.Clone(known.facts)
	// The event of a letter's rejection may have been purged, or not kept in a flood.
	for _, summary := range known.letters {
		told := slices.ContainsFunc(known.facts, func(f Fact) bool { return f.Sequence == summary.Sequence && f.Reason != "" })
		if told || summary.Reason == events.AlreadyFinalized {
			continue
		}
		f, err := src.factOfLetter(ctx, summary)
		if err == nil {
			all = append(all, f)
		} else if !errors.Is(err, deadletter.ErrNotFound) && !errors.Is(err, deadletter.ErrBroken) {
			return nil, err
		}
	}
	if known.parked != nil {
		all = append(all, factsOfLog(ctx, known.parked, all)...)
	}
	// Queued messages may be a new try, or those that were rejected or aborted.
	if !all.have(Queued) || !all.have(Rejected) && !all.have(Aborted) || !src.Broker.Private() {
		return all, nil
	}
	last, err := src.Broker.LastMessage(ctx, id)
	switch {
	case errors.Is(err, broker.ErrNoMessage):
		return all, nil
	case last.Kind != events.Abort:
		all = append(all, Fact{Kind: Queued, Sequence: last.Sequence, Attempt: last.Parsed.Attempt})
	}
	return all, err
}

func (src sources) factOfLetter(ctx context.Context, summary events.LetterSummary) (Fact, error) {
	letter, err := src.deadLetters().Read(ctx, summary)
	_, kind, _ := events.ParseSubject(summary.Subject)
	header, _ := events.ParseHeader(kind, letter.Header) // It gives what it can read.
	rejected := events.Rejected{Attempt: header.Attempt, Rejection: summary.Rejection, NextOffset: unknownRows, Message: kind, Sequence: summary.Sequence}
	if header.Numbered {
		rejected.NextOffset = header.Offset
	}
	return factOfRejection(rejected), err
}
