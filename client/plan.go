package client

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/plan"
	"github.com/sinkworker/sinkworker/internal/query"
)

var (
	// ErrNoPlan means that a run has no plan, or not yet.
	ErrNoPlan = plan.ErrNoPlan
	// ErrWithdrawn means that a run's plan was given up, so it will never be complete.
	ErrWithdrawn = errors.New("was withdrawn")
)

// PlanOptions is what a plan says besides its keys.
type PlanOptions struct {
	// Pipeline is the name under which the run is judged. Empty means "default".
	Pipeline string
	// Due is how long after its plan the run should be complete. 0 means 6 hours.
	Due time.Duration
	// Every is the longest time until the pipeline's next plan. With 0 the pipeline is never late.
	Every time.Duration
}

func (o PlanOptions) terms() partition.Terms {
	seconds := func(d time.Duration) float64 { return float64(d.Milliseconds()) / 1000 }
	return partition.Terms{
		Pipeline: cmp.Or(o.Pipeline, partition.DefaultPipeline), DueSeconds: seconds(cmp.Or(o.Due, partition.DefaultDue)), EverySeconds: seconds(o.Every),
	}
}

// Plan says which keys a run will hold, up to 1,000,000, and returns once that is durable in the
// store. It may come before, during or after the partitions. A run has one plan: the same keys, in any
// order, with the same options succeed again, and any other plan is a *RejectedError, as is
// every plan of a run that has been withdrawn.
func (c *Client) Plan(ctx context.Context, run RunID, keys iter.Seq[Key], opts PlanOptions) error {
	terms := opts.terms()
	if err := terms.Validate(); err != nil {
		return err
	}
	w, err := c.newWriter(ctx, partition.PlanOf(run))
	if err != nil {
		return err
	}
	defer w.close("", nil)
	sorted, err := plan.CollectKeys(func(yield func(Key, error) bool) { keys(func(key Key) bool { return yield(key, nil) }) })
	if err != nil {
		return err
	}
	for key := range sorted.All() {
		if err := w.WriteRow(ctx, key); err != nil {
			return err
		}
	}
	end, err := w.prepareEnd(ctx, terms.Metadata())
	if err != nil {
		return err
	}
	verdict, err := w.verdictOn(ctx, end)
	if err != nil {
		return err
	}
	stored, rejected := verdict.Run, verdict.Rejected
	switch {
	case rejected != nil && rejected.Reason != AlreadyFinalized:
		return &RejectedError{w.id, rejected.Reason, rejected.Detail, rejected.NextOffset}
	case rejected != nil || stored.KeysSHA256 != w.digest():
		return &RejectedError{ID: w.id, Reason: AlreadyFinalized, Detail: "it has a plan with other keys, which cannot change; use a new run ID"}
	case stored.Terms != terms:
		return &RejectedError{ID: w.id, Reason: AlreadyFinalized, Detail: fmt.Sprintf(
			"it has a plan with pipeline %s, due %s and every %s, which cannot change; give the same, or use a new run ID", stored.Pipeline, stored.Due(), stored.Every())}
	}
	return nil
}

// WithdrawPlan gives a run's plan up, on the record, so that the run is no longer overdue and will
// never be complete. A run that has no plan, or is complete, is a *RejectedError.
func (c *Client) WithdrawPlan(ctx context.Context, run RunID, by, reason string) error {
	withdrawal := events.Withdrawal{By: by, Reason: reason}
	if err := withdrawal.Validate(); err != nil {
		return err
	}
	body, err := json.Marshal(withdrawal)
	if err != nil {
		return err
	}
	w, err := c.newWriter(ctx, partition.PlanOf(run))
	if err != nil {
		return err
	}
	defer w.close("", nil)
	verdict, err := w.verdictOn(ctx, w.message(events.Withdraw, body))
	if r := verdict.Rejected; r != nil {
		return &RejectedError{ID: w.id, Reason: r.Reason, Detail: r.Detail}
	}
	return err
}

// Missing returns the keys of a run's plan that are unmet, in order, or ErrNoPlan. A key is met by a
// finalized partition of that run or of a later one, or by its deletion.
func (c *Client) Missing(ctx context.Context, store *Sink, run RunID) ([]Key, error) {
	progress, unchecked, err := c.system(store).Plan(ctx, run)
	if err != nil {
		return nil, err
	}
	c.warnOfUnchecked(ctx, unchecked)
	return slices.Collect(progress.Unmet()), nil
}

func (c *Client) waitPlan(ctx context.Context, store *Sink, want Expectation) error {
	waited, err := c.system(store).WaitPlan(ctx, want.Run, want.Timeout, func(query.WaitedPlan) {})
	switch {
	case err != nil || waited.Complete():
		return err
	case waited.Withdrawn != nil:
		return fmt.Errorf("the plan of run %s %w by %s: %s", want.Run, ErrWithdrawn, waited.Withdrawn.By, waited.Withdrawn.Reason)
	}
	c.warnOfUnchecked(ctx, waited.Unchecked)
	return &NotFinalizedError{waited.Planned, waited.Planned - waited.Missing, slices.Collect(waited.Unmet)}
}
