package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/plan"
	"github.com/sinkworker/sinkworker/internal/query"
)

// waitPlan is wait with a run alone.
func (a *app) waitPlan(ctx context.Context, system query.System, sel partition.Selection, timeout time.Duration) (err error) {
	run := partition.RunID(sel.Selector[partition.Run])
	if sel.WantsLatest() {
		if run, err = system.LatestPlanned(ctx, ""); err != nil {
			return err
		}
		a.out.note("The latest planned run is %s.", run)
	}
	var met *progress
	noteNoPlan := sync.OnceFunc(func() {
		a.out.note("Run %s has no plan yet, so this waits for one; `sinkworker runs` lists the runs.", run)
	})
	waited, err := system.WaitPlan(ctx, run, timeout, func(w query.WaitedPlan) {
		if w.RunID == "" {
			noteNoPlan()
			return
		}
		if met == nil {
			met = a.out.count("met", int64(w.Planned))
		}
		met.done.Store(int64(w.Planned - w.Missing))
	})
	if met != nil {
		met.stop()
	}
	switch {
	case errors.Is(err, plan.ErrNoPlan):
		return fmt.Errorf("after %s, %w; send one with `sinkworker plan`, or say what to wait for with --expect, --count or --like", timeout, err)
	case err != nil:
		return err
	case waited.Withdrawn != nil:
		return fmt.Errorf("the plan of run %s was withdrawn by %s at %s: %s", run, waited.Withdrawn.By, timestamp(waited.Withdrawn.At), waited.Withdrawn.Reason)
	case waited.Complete():
		a.out.note("Complete: %s, of which %d repaired and %d deleted.", plural(waited.Planned, "key"), waited.Repaired, waited.Deleted)
		return nil
	}
	_ = a.noteUnchecked(waited.Unchecked) // It fails either way.
	if err := a.out.buffered(func() error {
		for w := range waited.Unmet {
			if err := a.printRow(rowOfWhereabouts(w), ""); err != nil {
				return err
			}
		}
		return nil
	}); err != nil {
		return err
	}
	return fmt.Errorf("after %s, run %s lacks %d of %s", timeout, run, waited.Missing, plural(waited.Planned, "planned key"))
}
