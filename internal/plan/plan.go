// Package plan compares what a run was to hold with what has come, and ends each plan once: as
// complete or as withdrawn. docs/4-orchestrate-a-night.md has the rules.
//
// It waits only in the store, in a [Publisher] and in a scheduler, and so runs unchanged in a simulation.
package plan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/ledger"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// Summary is a plan without its keys.
type Summary = events.Run

var (
	// ErrNoPlan means that a run has none, or not yet.
	ErrNoPlan = errors.New("has no plan")
	// ErrDamaged means that a plan's files are not what they should be.
	ErrDamaged = errors.New("is damaged")
)

// Read returns a run's outcome or, without Counts, its open plan.
func Read(ctx context.Context, s *sink.Site, run partition.RunID) (Summary, error) {
	summary, err := s.Plan(ctx, run)
	return summary, explain(run, err)
}

// explain words the sink's errors for a plan.
func explain(run partition.RunID, err error) error {
	switch {
	case errors.Is(err, sink.ErrNotFound):
		return fmt.Errorf("run %s %w", run, ErrNoPlan)
	case errors.Is(err, sink.ErrDamaged):
		return fmt.Errorf("the plan of run %s %w (%s); restore %s from a backup, or withdraw it", run, ErrDamaged, err.Error(), partition.PlanOf(run).Path())
	}
	return err
}

// Listing is all plans of a store.
type Listing struct {
	// Recorded are those whose outcomes the ledger has. The Others are as Read returns them.
	Recorded, Others []Summary
	// Unread says why each of the rest cannot be read.
	Unread []error
}

// List reads the files only of the plans that view, which may be nil, does not have as ended.
func List(ctx context.Context, s *sink.Site, view *ledger.View) (l Listing, err error) {
	runs, err := s.PlannedRuns(ctx)
	if err != nil || len(runs) == 0 {
		return l, err
	}
	if view != nil {
		if l.Recorded, err = view.EndedRuns(ctx); err != nil {
			return l, err
		}
	}
	for _, run := range runs {
		if _, recorded := slices.BinarySearchFunc(l.Recorded, run, func(r Summary, run partition.RunID) int { return cmp.Compare(r.RunID, run) }); recorded {
			continue
		}
		summary, err := Read(ctx, s, run)
		if errors.Is(err, ErrNoPlan) {
			if err = s.CheckPlanIsComing(ctx, run); err == nil {
				continue
			}
		}
		switch {
		case err == nil:
			l.Others = append(l.Others, summary)
		case store.FailsAlone(ctx, s.Store, err):
			l.Unread = append(l.Unread, err)
		default:
			return l, err
		}
	}
	return l, nil
}

// All returns the plans that could be read, the newest first. That goes by when they were planned,
// so a mistyped run ID takes over nothing.
func (l Listing) All() []Summary {
	all := slices.Concat(l.Recorded, l.Others)
	slices.SortFunc(all, newestFirst)
	return all
}

func newestFirst(a, b Summary) int {
	return cmp.Or(b.PlannedAt.Compare(a.PlannedAt), cmp.Compare(b.RunID, a.RunID))
}
