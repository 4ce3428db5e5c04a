package ledger

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/partition"
)

// This file is what the ledger does for plans: it records how each ended, and finds what meets one.

// The actions of lines that are about a run. The chain has at most one for each.
const (
	completed Action = "completed"
	withdrawn Action = "withdrawn"
)

type runLine struct {
	Action Action `json:"action"`
	events.Run
}

func lineOf(r events.Run) runLine {
	if r.Complete() {
		return runLine{completed, r}
	}
	return runLine{withdrawn, r}
}

// outcomes stands in the index's keys where a partition's has its run. It sorts before firstRun,
// so that the rows of all runs' outcomes lie together.
const outcomes, firstRun = "!", "0"

func keyOfOutcome(run partition.RunID) string { return outcomes + "/" + string(run) }

// EndedRuns returns the runs that are recorded as complete or withdrawn, in order.
func (v *View) EndedRuns(ctx context.Context) (runs []events.Run, err error) {
	for _, sec := range v.sections() {
		if !sec.pageMayHold(outcomes, firstRun) {
			sec.page = page{}
		}
		rows, err := v.read(ctx, sec, new(bytes.Buffer))
		if err != nil {
			return nil, err
		}
		end, _ := search(rows, firstRun)
		for _, r := range rows[:end] {
			var run events.Run
			if err := json.Unmarshal(r.entry, &run); err != nil {
				return nil, fmt.Errorf("%w: %w", ErrIndex, err)
			}
			runs = append(runs, run)
		}
	}
	return runs, nil
}

// AppendRuns records the outcomes of the runs that have none on record.
func (w *Writer) AppendRuns(ctx context.Context, runs []events.Run) error {
	if len(runs) == 0 {
		return nil
	}
	return w.withView(ctx, func(v *View) error {
		ended, err := v.EndedRuns(ctx)
		if err != nil {
			return err
		}
		known := len(ended)
		for _, run := range runs {
			if !slices.ContainsFunc(ended, func(other events.Run) bool { return other.RunID == run.RunID }) {
				ended = append(ended, run)
			}
		}
		if len(ended) == known {
			return nil
		}
		return w.create(ctx, v, File{header: w.nextHeader(v), Runs: ended[known:]})
	})
}

// outcomeIn returns what an event says of how a run has ended.
func outcomeIn(stored events.Stored) (events.Run, bool) {
	if !strings.HasPrefix(stored.Subject, "run.") {
		return events.Run{}, false
	}
	event, _ := events.ParseEvent(stored.Body) // What is no event has no run.
	if event.Run == nil {
		return events.Run{}, false
	}
	return *event.Run, event.Run.Ended()
}

// Onward yields, in the order of their runs, the latest entries of a run and all later ones whose
// keys wanted accepts. Those must lie within scope, which has no run. It reads no page that scope
// rules out, so a question about an old run's dates does not cost more as new ones are added.
func (v *View) Onward(ctx context.Context, run partition.RunID, scope partition.Selection, wanted func(partition.Key) bool) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		var buffer bytes.Buffer
		for _, sec := range v.sections() {
			if !sec.pageMayHold(string(run), "~") || sec.page.isOutside(scope) {
				sec.page = page{}
			}
			rows, err := v.read(ctx, sec, &buffer)
			if err != nil {
				yield(Entry{}, err)
				return
			}
			from, _ := search(rows, string(run))
			for _, r := range rows[from:] {
				if !wanted(idOf(r.key).Key) {
					continue
				}
				if e, err := r.parse(); !yield(e, err) || err != nil {
					return
				}
			}
		}
	}
}

// isOutside reports whether the page is known to have none of a scope's dates, or to lack its one key.
func (p page) isOutside(scope partition.Selection) bool {
	if p.ToDate != "" && (p.ToDate < scope.FromDate || scope.ToDate != "" && p.FromDate > scope.ToDate) {
		return true
	}
	id := partition.Parts(scope.InRun(runOf(p.First)).Selector).ID()
	return id.RunID == runOf(p.Last) && id.Validate() == nil && (keyOf(id) < p.First || keyOf(id) > p.Last)
}
