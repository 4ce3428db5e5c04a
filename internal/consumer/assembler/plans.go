package assembler

import (
	"context"

	"github.com/sinkworker/sinkworker/internal/consumer/assembly"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/partition"
)

// A plan is assembled as any partition is. It has one more kind of message, and events of its own.

// Plans gives plans up.
type Plans interface {
	// Withdraw returns the run's durable outcome, or why it cannot be withdrawn. It comes to the
	// same whenever it is called again.
	Withdraw(ctx context.Context, run partition.RunID, w events.Withdrawal) (events.Run, *events.Rejection, error)
}

// withdraw goes past the assembly, since it does nothing to the plan's rows.
func (a *assembler) withdraw(ctx context.Context, msg *events.Message) error {
	c := &a.shared.config
	withdrawal, refusal := events.ParseWithdrawal(msg)
	var outcome events.Run
	if refusal == nil {
		if err := a.guard.write(ctx, func() (err error) {
			outcome, refusal, err = c.Plans.Withdraw(ctx, a.id.RunID, withdrawal)
			return err
		}); err != nil {
			return err
		}
	}
	if refusal != nil {
		return a.reject(ctx, a.id, msg, assembly.Step{Attempt: msg.Parsed.Attempt, Rejection: refusal})
	}
	return a.reporter.publish(ctx, events.NewRun(outcome))
}

// announcePlan is the verdict on a plan that is stored, now or earlier.
func (r *reporter) announcePlan(ctx context.Context, stored *events.Finalized) error {
	run, err := events.PlanIn(*stored)
	if err != nil {
		return err
	}
	if err := r.publish(ctx, events.NewRun(run)); err != nil {
		return err
	}
	r.shared.config.Log.InfoContext(ctx, "planned", "run", run.RunID, "pipeline", run.Pipeline, "keys", run.Planned)
	return nil
}
