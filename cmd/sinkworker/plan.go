package main

import (
	"cmp"
	"context"
	"errors"
	"io"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/sinkworker/sinkworker/client"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/intake"
	"github.com/sinkworker/sinkworker/internal/iterate"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/plan"
)

type planOptions struct {
	client.PlanOptions
	selection selection
	withdraw  bool
	reason    string
	timeout   time.Duration
	given     func(flag string) bool
}

func (a *app) planCommand() *cobra.Command {
	var opts planOptions
	cmd := &cobra.Command{
		Use:   "plan FILE",
		Short: "Say which keys a run will hold",
		Long: `Store the keys that the run of --run-id will hold, and exit once they are durable. The plan
may come before, during or after the partitions. A run has one: the same again succeeds,
and another is refused. It needs only an extractor's credentials.

FILE, or - for standard input, has paths, JSON, or CSV with a header. Flags supply the
columns that it lacks.

With --withdraw and no FILE, give up a plan that will not be met, on the record and
for good. To repair a run instead, send what sinkworker wait names under a new run ID.`,
		Example: `  sinkworker plan keys.csv --run-id "$run" --pipeline nightly --due 3h --every 25h
  sinkworker plan customers.csv --run-id "$run" --source google_ads \
    --query-name campaign_daily --logical-date 2024-06-01
  sinkworker plan --withdraw --run-id "$run" --reason 'the account was closed'`,
		Args: cobra.MaximumNArgs(1),
		RunE: a.job(func(ctx context.Context, args []string) error { return a.plan(ctx, opts, args) }),
	}
	opts.given = cmd.Flags().Changed
	for d := range partition.Run {
		cmd.Flags().Var(dimensionFlag{d, &opts.selection.Selector[d]}, intake.FlagName(d.String()), "the "+d.String()+" of every key")
	}
	cmd.Flags().Var(dimensionFlag{partition.Run, &opts.selection.Selector[partition.Run]}, "run-id", "the run")
	addPipelineFlag(cmd, &opts.Pipeline, "the `NAME` under which the run is judged (default \""+partition.DefaultPipeline+"\")")
	addDurationFlag(cmd, &opts.Due, "due", partition.DefaultDue, "the run is overdue if it is not complete so long after its plan")
	addDurationFlag(cmd, &opts.Every, "every", 0, "the pipeline is late if it has no new plan for so long; 0 is never")
	cmd.Flags().BoolVar(&opts.withdraw, "withdraw", false, "give the run's plan up")
	cmd.Flags().StringVar(&opts.reason, "reason", "", "why it is withdrawn; the `TEXT` is kept for good")
	addDurationFlag(cmd, &opts.timeout, "timeout", 5*time.Minute, "longest wait for the broker and a worker; 0 for no limit")
	addJSONFlag(cmd, &a.asJSON)
	return cmd
}

func addPipelineFlag(cmd *cobra.Command, name *string, usage string) {
	cmd.Flags().Func("pipeline", usage, func(text string) error {
		*name = text
		return partition.ValidatePipeline(text)
	})
}

func (a *app) plan(ctx context.Context, opts planOptions, args []string) error {
	sel, err := a.selected(opts.selection, nil)
	if err == nil {
		err = opts.check(sel, args)
	}
	if err != nil {
		return err
	}
	run := partition.RunID(sel.Selector[partition.Run])
	if opts.withdraw {
		err := a.sendPlan(ctx, opts, func(ctx context.Context, c *client.Client) error {
			return c.WithdrawPlan(ctx, run, login(), opts.reason)
		})
		if err == nil {
			a.out.note("The plan of run %s is withdrawn.", run)
		}
		return err
	}
	keys, err := readList(args[0], func(file io.Reader) (*plan.Keys, error) {
		return plan.CollectKeys(iterate.OneByOne(intake.Keys(file, sel), func(id partition.ID) (partition.Key, error) { return id.Key, nil }))
	})
	if err != nil {
		return err
	}
	if err := a.sendPlan(ctx, opts, func(ctx context.Context, c *client.Client) error {
		return c.Plan(ctx, run, keys.All(), opts.PlanOptions)
	}); err != nil {
		return err
	}
	pipeline := cmp.Or(opts.Pipeline, partition.DefaultPipeline)
	a.out.note("Planned %s for run %s of pipeline %s.", plural(keys.Len(), "key"), run, pipeline)
	if !a.asJSON {
		return nil
	}
	return a.out.json(struct {
		Run      partition.RunID `json:"run_id"`
		Pipeline string          `json:"pipeline"`
		Planned  int             `json:"planned"`
	}{run, pipeline, keys.Len()})
}

func (opts planOptions) check(sel partition.Selection, args []string) error {
	switch {
	case sel.Selector[partition.Run] == "" || sel.WantsLatest():
		return misuse("give the run's own ID as --run-id")
	case !opts.withdraw && len(args) == 0:
		return misuse("give a FILE of keys, or - for standard input")
	case !opts.withdraw && opts.given("reason"):
		return misuse("--reason goes with --withdraw")
	case opts.Due < time.Millisecond:
		return misuse("--due is 0; give a length of time such as 3h")
	case !opts.withdraw:
		return nil
	case len(args) > 0 || sel.AnyRun() != partition.Selection{} || opts.given("pipeline") || opts.given("due") || opts.given("every"):
		return misuse("--withdraw gives up a run's whole plan, and takes only --run-id and --reason")
	}
	if err := (events.Withdrawal{By: login(), Reason: opts.reason}).Validate(); err != nil {
		return misuse("%w; give --reason", err)
	}
	return nil
}

// sendPlan calls send within the timeout.
func (a *app) sendPlan(ctx context.Context, opts planOptions, send func(context.Context, *client.Client) error) error {
	_, c, err := a.connectAsExtractor()
	if err != nil {
		return err
	}
	if opts.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, opts.timeout)
		defer cancel()
	}
	const slow = 15 * time.Second
	defer time.AfterFunc(slow, func() { a.out.note("No worker has answered yet; is one running?") }).Stop()
	switch err := send(callersTrace(ctx), c); {
	case !errors.Is(err, client.ErrNoVerdict):
		return err
	case errors.Is(err, nats.ErrPermissionViolation):
		return errors.New("it is queued, and this NATS user may not hear the answer; allow run.>, as deploy/nats/users.conf does")
	default:
		return errors.New("it is queued, and no worker has answered; `sinkworker status` says whether one is running, and the same command can be given again")
	}
}
