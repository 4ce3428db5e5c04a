package query

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/sinkworker/sinkworker/internal/claim"
	"github.com/sinkworker/sinkworker/internal/iterate"
	"github.com/sinkworker/sinkworker/internal/ledger"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/plan"
)

// WaitedPlan is how far a wait for a planned run got.
type WaitedPlan struct {
	// Summary has Counts.
	plan.Summary
	// Unmet is empty unless the time is up.
	Unmet     iter.Seq[Whereabouts]
	Unchecked []Unchecked
}

// planWaiter is such a wait in progress.
type planWaiter struct {
	System
	run partition.RunID
	// progress is that of the last look that got through, with what has been heard since, or nil.
	progress *plan.Progress
	WaitedPlan
}

// WaitPlan returns once a run is complete or withdrawn, or the time is up, which 0 never is. It waits
// for the plan too, and then fails with plan.ErrNoPlan. It needs the store, and outlasts an outage.
// It succeeds only once it has seen the run's partitions in the store.
// It calls report whenever there may be news, with an empty Summary while the plan has not come.
func (s System) WaitPlan(ctx context.Context, run partition.RunID, timeout time.Duration, report func(WaitedPlan)) (WaitedPlan, error) {
	if s.Sink == nil {
		return WaitedPlan{}, errors.New("plans are in the store, so a wait for one needs that")
	}
	if err := errors.Join(partition.Run.Validate(string(run)), claim.RefuseOther(ctx, s.Broker, s.Sink)); err != nil {
		return WaitedPlan{}, err
	}
	listening, cancel := within(ctx, timeout)
	defer cancel()
	w := &planWaiter{System: s.Remembering(), run: run, WaitedPlan: WaitedPlan{Unmet: slices.Values([]Whereabouts{})}}
	news := s.listenFor(partition.Selector{}) // A later run may meet a key.
	defer news.close()
	for pause := time.Second / 2; ; pause = min(2*pause, 8*time.Second) {
		began := time.Now()
		err := w.look(ctx)
		if err == nil && w.Complete() {
			err = w.confirm(ctx)
		}
		switch isLast := listening.Err() != nil; {
		case errors.Is(err, plan.ErrDamaged), errors.Is(err, errLost), err != nil && isLast:
			return w.WaitedPlan, err
		case err == nil && !w.Summary.Open():
			return w.WaitedPlan, nil
		case isLast:
			return w.explain(ctx)
		case err == nil, errors.Is(err, plan.ErrNoPlan):
			report(w.WaitedPlan)
		}
		// A look that is slow is also rare.
		news.listen(listening, max(pause, 4*time.Since(began)), func(e ledger.Entry) bool {
			if w.progress == nil {
				return false
			}
			w.progress.Take(e)
			w.Summary = w.progress.Summary()
			report(w.WaitedPlan)
			return w.Complete()
		})
	}
}

// look starts afresh each time, since a repair that it has seen may have been deleted.
func (w *planWaiter) look(ctx context.Context) error {
	summary, err := plan.Read(ctx, w.Sink, w.run)
	if errors.Is(err, plan.ErrNoPlan) {
		return errors.Join(w.Sink.CheckPresent(ctx), err)
	} else if err != nil || !summary.Open() {
		w.Summary, w.progress = summary, nil
		return err
	}
	progress, unchecked, err := w.Plan(ctx, w.run)
	if err == nil {
		w.progress, w.Summary, w.Unchecked = progress, progress.Summary(), unchecked
	}
	return err
}

var errLost = errors.New("the store has lost the files")

// confirm looks in the store for each key of a complete run that is not deleted.
func (w *planWaiter) confirm(ctx context.Context) error {
	lost, err := w.lost(ctx)
	if err == nil && len(lost) > 0 { // A deletion may have begun since the ledger was read.
		w.progress = nil
		lost, err = w.lost(ctx)
	}
	if err != nil || len(lost) == 0 {
		return err
	}
	return fmt.Errorf("run %s was complete, and %w of %d of its keys, such as %s; restore them, or fetch them under a new run ID", w.run, errLost, len(lost), lost[0].Path())
}

func (w *planWaiter) lost(ctx context.Context) (_ []partition.Key, err error) {
	progress := w.progress
	if progress == nil {
		if progress, _, err = w.Plan(ctx, w.run); err != nil {
			return nil, err
		}
	}
	kept := func(yield func(plan.Met, error) bool) {
		progress.Keys()(func(met plan.Met) bool { return met.Deleted || met.By == "" || yield(met, nil) })
	}
	return iterate.Collect(iterate.Flatten(iterate.Overlap(ctx, kept, func(ctx context.Context, met plan.Met) ([]partition.Key, error) {
		onward, err := w.storedOnward(ctx, partition.ID{Key: met.Key, RunID: w.run})
		if slices.ContainsFunc(onward, func(e ledger.Entry) bool { return e.RunID == met.By || plan.Meets(e, w.Summary) }) {
			return nil, nil
		}
		return []partition.Key{met.Key}, err
	})))
}

func (w *planWaiter) explain(ctx context.Context) (WaitedPlan, error) {
	unmet, unchecked, err := w.System.Unmet(ctx, w.progress)
	if err == nil {
		w.WaitedPlan.Unmet, w.Unchecked = unmet, append(w.Unchecked, unchecked...)
	}
	return w.WaitedPlan, err
}
