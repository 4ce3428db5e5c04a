package main

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/sinkworker/sinkworker/internal/claim"
	"github.com/sinkworker/sinkworker/internal/intake"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/plan"
	"github.com/sinkworker/sinkworker/internal/query"
	"github.com/sinkworker/sinkworker/internal/sink"
)

// selection is the flags that pick partitions. Its customer ID still has its hyphens.
type selection partition.Selection

func (s *selection) addTo(cmd *cobra.Command) {
	for d := range partition.Run {
		cmd.Flags().Var(dimensionFlag{d, &s.Selector[d]}, intake.FlagName(d.String()), "only partitions with this "+d.String())
	}
	cmd.Flags().Var(dimensionFlag{partition.Run, &s.Selector[partition.Run]}, "run-id", "only partitions with this run_id; latest is the newest run among those selected")
	cmd.Flags().Var(dimensionFlag{partition.LogicalDate, &s.FromDate}, "from-date", "only partitions of this logical_date or a later one")
	cmd.Flags().Var(dimensionFlag{partition.LogicalDate, &s.ToDate}, "to-date", "only partitions of this logical_date or an earlier one")
}

// selected returns what the flags pick within the PREFIX in args, if there is one.
func (a *app) selected(s selection, args []string) (partition.Selection, error) {
	sel := partition.Selection(s)
	var prefix partition.Selector
	var err error
	if len(args) > 0 {
		if prefix, err = intake.ParsePrefix(args[0]); err != nil {
			if run, notRun := intake.AsRunID(args[0]); notRun == nil {
				return sel, misuse("a run is not a path; give --run-id %s", run)
			}
			return sel, usageError{err}
		}
	}
	source := cmp.Or(sel.Selector[partition.Source], prefix[partition.Source])
	if sel.Selector[partition.CustomerID], err = selectedCustomer(source, sel.Selector[partition.CustomerID]); err != nil {
		return sel, err
	}
	for i, value := range sel.Selector {
		if d := partition.Dimension(i); value != "" && prefix[d] != "" && value != prefix[d] {
			return sel, misuse("--%s is %s, but the prefix has %s; give one of them", intake.FlagName(d.String()), value, prefix[d])
		}
		sel.Selector[i] = cmp.Or(prefix[i], value)
	}
	if err := sel.Validate(); err != nil {
		return sel, usageError{err}
	}
	return sel, nil
}

// googleAdsCustomerID is the form in which Google Ads shows one.
var googleAdsCustomerID = regexp.MustCompile(`^\d{3}-\d{3}-\d{4}$`)

// selectedCustomer drops the hyphens of Google Ads, and refuses any others. If no source is
// named, the ID's form tells.
func selectedCustomer(source, id string) (string, error) {
	bare := partition.BareCustomerID(id)
	switch {
	case id == bare, source == partition.GoogleAds, source == "" && googleAdsCustomerID.MatchString(id):
		return bare, nil
	case source == "":
		return "", errWhoseHyphens(id)
	default:
		return "", usageError{partition.CustomerID.Validate(id)}
	}
}

func errWhoseHyphens(id string) error {
	return misuse("--customer-id %s has hyphens, and only those of Google Ads can be dropped; add --source %s, or for another source give %s",
		id, partition.GoogleAds, partition.UnderscoredCustomerID(id))
}

// resolveLatest finds the run that --run-id latest stands for. It asks the broker too, if one
// answers and s is its workers' store, so that every command finds the same.
func (a *app) resolveLatest(ctx context.Context, s *sink.Site, sel partition.Selection) (partition.Selection, error) {
	return a.resolveLatestBy(ctx, query.System.Latest, s, sel)
}

// latestRule is query.System.Latest or, for a command that does not walk the store, LatestOnRecord.
type latestRule func(query.System, context.Context, partition.Selection) (partition.Selection, error)

func (a *app) resolveLatestBy(ctx context.Context, find latestRule, s *sink.Site, sel partition.Selection) (partition.Selection, error) {
	if !sel.WantsLatest() {
		return sel, nil
	}
	system := query.System{Sink: s}
	const patience = 2 * time.Second
	if b, err := a.connectToAsk(nats.Timeout(patience), nats.NoReconnect()); err == nil {
		defer b.Conn().Close()
		if claim.RefuseOther(ctx, b, s) == nil {
			system.Broker = b
		}
	}
	resolved, err := find(system, ctx, sel)
	a.noteLatest(sel, resolved)
	return resolved, err
}

// inPipeline returns sel with its run, which must be one of a pipeline.
func (a *app) inPipeline(ctx context.Context, pipeline string, sel partition.Selection) (partition.Selection, error) {
	run := partition.RunID(sel.Selector[partition.Run])
	s, err := a.openSink(ctx)
	if err != nil {
		return sel, err
	}
	if sel.WantsLatest() {
		if run, err = (query.System{Sink: s}).LatestPlanned(ctx, pipeline); err == nil {
			a.noteLatest(sel, sel.InRun(run))
		}
		return sel.InRun(run), err
	}
	planned, err := plan.Read(ctx, s, run)
	if err == nil && planned.Pipeline != pipeline {
		err = fmt.Errorf("run %s is of pipeline %s, not %s", run, planned.Pipeline, pipeline)
	}
	return sel, err
}

// noteLatest says which run --run-id latest turned out to be.
func (a *app) noteLatest(asked, resolved partition.Selection) {
	if resolved != asked {
		a.out.note("The latest run is %s.", resolved.Selector[partition.Run])
	}
}

// errNoMatch is how a job says that it was given nothing to work on.
func errNoMatch(s *sink.Site) error {
	return fmt.Errorf("no partition in %s matches; `sinkworker ls` lists them", s.URI())
}
