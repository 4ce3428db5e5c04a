package admin

import (
	"context"
	"slices"
	"time"

	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink"
)

// This file is how an inquiry learns of staged rows and aborts.

func (q *inquiry) gatherTraces(ctx context.Context, sel partition.Selection, d dossier) error {
	traces, err := q.Sink.Traces(ctx, sel.Selector)
	d.addTraces(sel, traces)
	return err
}

// gatherRecentTraces reads only as many remembered aborts as one request gives. They are not
// filed by run, so all of them cost by the size of all history.
func (q *inquiry) gatherRecentTraces(ctx context.Context, sel partition.Selection, d dossier) error {
	const onePage = 999
	traces, cut, err := q.Sink.TracesUpTo(ctx, sel.Selector, onePage)
	d.addTraces(sel, traces)
	q.fewAborts = cut
	return err
}

func (d dossier) addTraces(sel partition.Selection, traces []sink.Trace) {
	for _, trace := range traces {
		if sel.Matches(trace.ID) {
			d.on(trace.ID).trace = trace
		}
	}
}

// gatherOldAborts makes up for what gatherRecent left out, unless the rejected events have
// told of every abort of the runs from oldest on. An empty one stands for all runs.
func (q *inquiry) gatherOldAborts(ctx context.Context, sel partition.Selection, d dossier, oldest partition.RunID) {
	if q.fewAborts && !q.eventsHaveAborts(ctx, oldest) {
		q.fewAborts = false
		q.try(ctx, "remembered aborts", func(ctx context.Context) error { return q.gatherTraces(ctx, sel, d) })
	}
}

func (q *inquiry) eventsHaveAborts(ctx context.Context, oldest partition.RunID) bool {
	// A run's messages may come somewhat before the instant that it is named for.
	const margin = 24 * time.Hour
	began, err := time.Parse(time.RFC3339, string(oldest))
	if err != nil || q.Broker == nil || slices.ContainsFunc(q.unchecked, func(u Unchecked) bool { return u.What == rejectedEvents }) {
		return false
	}
	has, err := q.Broker.HasRejectionsSince(ctx, began.Add(-margin))
	return has && err == nil
}
