package webui

import (
	"context"
	"time"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/loaders"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/query"
	"github.com/sinkworker/sinkworker/internal/status"
)

// patience bounds each question.
const patience = 2 * time.Minute

// downError means that a question needs the broker or the store, which does not answer.
type downError string

func (e downError) Error() string { return string(e) }

// view is the part of the system that answers, and the answers that were found with it. Those are
// shared, and must not be changed. They all go with the view when the broker or the store comes or goes.
type view struct {
	source *source
	system query.System
	ctx    context.Context
	end    context.CancelFunc

	statuses       cache[struct{}, status.Report]
	strays         cache[struct{}, string]
	planLists      cache[struct{}, planList]
	lacks          cache[partition.RunID, lack]
	calendars      cache[calendarSearch, calendar]
	runLists       cache[runSearch, runList]
	runsBefore     cache[partition.RunID, partition.RunID]
	looseEnds      cache[partition.RunID, map[look]bool]
	sheets         cache[sheetSearch, sheet]
	partitionLists cache[partitionSearch, partitionList]
	inspections    cache[partition.ID, query.Inspection]
	allContents    cache[partition.ID, contents]
	loaderLists    cache[struct{}, []loaders.Loader]
	setAsides      cache[setAsideSearch, paged[loaders.SetAside]]
	letterLists    cache[letterSearch, letterList]
	letters        cache[uint64, events.DeadLetter]
}

func newView(s *source, system query.System) *view {
	v := &view{source: s, system: system}
	v.ctx, v.end = context.WithCancel(s.ctx)
	v.allContents.lasting = time.Minute // Each is a whole payload to read.
	return v
}

// question must not ask another, since only so many can be open.
type question[Value any] func(context.Context) (Value, error)

func ask[Key comparable, Value any](v *view, c *cache[Key, Value], key Key, q question[Value]) (none Value, _ error) {
	if v.system.Broker == nil && v.system.Sink == nil {
		return none, downError("nothing can be shown until the broker or the store answers")
	}
	return c.get(key, func() (Value, error) {
		ctx, cancel := context.WithTimeout(v.ctx, patience)
		defer cancel()
		if err := v.source.open.Acquire(ctx, 1); err != nil {
			return none, err
		}
		defer v.source.open.Release(1)
		return q(ctx)
	})
}

// askBroker is ask for a question that the store cannot answer.
func askBroker[Key comparable, Value any](v *view, c *cache[Key, Value], key Key, q question[Value]) (none Value, _ error) {
	if v.system.Broker == nil {
		return none, downError("only the broker can tell this, and it does not answer")
	}
	return ask(v, c, key, q)
}

// askStore is ask for a question that the broker cannot answer.
func askStore[Key comparable, Value any](v *view, c *cache[Key, Value], key Key, q question[Value]) (none Value, _ error) {
	if v.system.Sink == nil {
		return none, downError("only the store can tell this, and it does not answer")
	}
	return ask(v, c, key, q)
}
