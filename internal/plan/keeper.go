package plan

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/ledger"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sched"
	"github.com/sinkworker/sinkworker/internal/sink"
)

// Publisher stores events.
type Publisher interface {
	Publish(ctx context.Context, event events.Event) error
}

// Keeper ends plans. An outcome is a create-only file, so any number of keepers agree on it. It is
// then published until the ledger has it, which copies it from the stream. So a keeper may die,
// and the event be lost, at any step.
type Keeper struct {
	Sink      *sink.Site
	Recorder  *ledger.Recorder
	Events    Publisher
	Scheduler sched.Scheduler
	// Interval is the recorder's.
	Interval time.Duration
	Log      *slog.Logger
}

// witnesses has, for each open run, a few keys that were unmet. While one still is, the run's other
// keys need not be read.
type witnesses map[partition.RunID][]partition.Key

// Run is the chore of completing runs. It goes through the open ones whenever the ledger has
// grown, and outlasts any failure. While nothing happens it makes no request.
func (k *Keeper) Run(ctx context.Context) {
	var (
		seen           uint64
		looked, warned time.Time
		unfinished     bool
		unmet          = witnesses{}
	)
	_ = sched.Every(ctx, k.Scheduler, k.Interval/8, func() error {
		now, last := k.Scheduler.Now(), k.Recorder.Last()
		if last == seen && (!unfinished || now.Sub(looked).Abs() < k.Interval) {
			return nil
		}
		published, err := k.tend(ctx, unmet)
		seen, looked, unfinished = last, now, published || err != nil
		if err != nil && ctx.Err() == nil && now.Sub(warned).Abs() >= time.Minute {
			warned = now
			k.Log.WarnContext(ctx, "could not tell whether every planned run is complete; trying again", "error", err)
		}
		return nil // So only ctx ends it.
	})
}

// CatchUp ends the plans that are complete by all events so far. Whoever is about to delete calls it,
// so that a run which a repair has just completed stays so.
func (k *Keeper) CatchUp(ctx context.Context) error {
	if runs, err := k.Sink.PlannedRuns(ctx); err != nil || len(runs) == 0 {
		return err
	}
	if err := k.Recorder.CopyEvents(ctx); err != nil {
		return err
	}
	_, err := k.tend(ctx, witnesses{})
	return err
}

// tend publishes each outcome that the ledger lacks, new or old. One plan's trouble stops no other.
func (k *Keeper) tend(ctx context.Context, unmet witnesses) (published bool, err error) {
	view, err := k.Recorder.View(ctx)
	if err != nil {
		return false, err
	}
	plans, err := List(ctx, k.Sink, view)
	if err != nil {
		return false, err
	}
	failures := plans.Unread
	for _, summary := range plans.Others {
		var err error
		if summary.Open() {
			summary, err = k.assess(ctx, view, summary, unmet)
		}
		if err == nil && !summary.Open() {
			delete(unmet, summary.RunID)
			published, err = true, k.conclude(ctx, summary)
		}
		failures = append(failures, err)
	}
	return published, errors.Join(failures...)
}

// assess returns an open run as complete if it is.
func (k *Keeper) assess(ctx context.Context, view *ledger.View, open Summary, unmet witnesses) (Summary, error) {
	for _, key := range unmet[open.RunID] {
		if met, err := isMet(ctx, view, open, key); err != nil || !met {
			return open, err
		}
	}
	progress, err := k.compare(ctx, view, open)
	if err != nil {
		return open, err
	}
	// Extractors mostly go through their keys in order, one way or the other.
	var ends []partition.Key
	for key := range progress.Unmet() {
		ends = append(ends[:min(len(ends), 1)], key)
	}
	unmet[open.RunID] = ends
	return progress.Summary(), nil
}

func isMet(ctx context.Context, view *ledger.View, planned Summary, key partition.Key) (bool, error) {
	scope := partition.Selection{Selector: partition.Selector(partition.ID{Key: key}.Parts()), FromDate: key.LogicalDate, ToDate: key.LogicalDate}
	for e, err := range view.Onward(ctx, planned.RunID, scope, func(other partition.Key) bool { return other == key }) {
		if err != nil || Meets(e, planned) {
			return true, err
		}
	}
	return false, nil
}

func (k *Keeper) compare(ctx context.Context, view *ledger.View, open Summary) (*Progress, error) {
	progress, err := Open(ctx, k.Sink, open)
	if err != nil {
		return nil, err
	}
	return progress, progress.TakeRecorded(ctx, view)
}

func (k *Keeper) conclude(ctx context.Context, outcome Summary) error {
	outcome, err := k.Sink.EndPlan(ctx, outcome)
	if err == nil {
		err = k.Events.Publish(ctx, events.NewRun(outcome))
	}
	if err == nil && outcome.Complete() {
		k.Log.InfoContext(ctx, "complete", "run", outcome.RunID, "pipeline", outcome.Pipeline, "keys", outcome.Planned, "repaired", outcome.Repaired)
	}
	return err
}

// Withdraw gives a plan up, unless its run is complete. The caller publishes the outcome.
func (k *Keeper) Withdraw(ctx context.Context, run partition.RunID, w events.Withdrawal) (Summary, *events.Rejection, error) {
	summary, err := Read(ctx, k.Sink, run)
	if errors.Is(err, ErrNoPlan) || err == nil && summary.PlannedAt.After(w.At) { // The message may be read again.
		return summary, events.Reject(events.Conflict, "it has no plan to withdraw"), nil
	}
	if err == nil && summary.Open() {
		summary, err = k.current(ctx, summary)
	}
	if errors.Is(err, ErrDamaged) {
		if summary.Pipeline == "" {
			summary = Summary{RunID: run, Terms: partition.Terms{Pipeline: partition.DefaultPipeline}}
		}
		summary.Counts, err = &events.Counts{Missing: summary.Planned}, nil
	}
	if err != nil {
		return summary, nil, err
	}
	if summary.Open() {
		summary.Withdrawn = &w
	}
	switch summary, err = k.Sink.EndPlan(ctx, summary); {
	case errors.Is(err, sink.ErrDamaged):
		return summary, events.Reject(events.Conflict, "it has ended, and its outcome is damaged; restore it from a backup, or remove it"), nil
	case err == nil && summary.Complete():
		return summary, events.Reject(events.AlreadyFinalized, "it is complete, and stays so"), nil
	}
	return summary, nil, err
}

// current is where an open run stands by all events so far, some of which may have ended a wait for it.
func (k *Keeper) current(ctx context.Context, open Summary) (Summary, error) {
	if err := k.Recorder.CopyEvents(ctx); err != nil {
		return open, err
	}
	view, err := k.Recorder.View(ctx)
	if err != nil {
		return open, err
	}
	progress, err := k.compare(ctx, view, open)
	if err != nil {
		return open, err
	}
	return progress.Summary(), nil
}
