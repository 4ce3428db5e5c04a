package main

import (
	"context"
	"net"

	"github.com/spf13/cobra"

	"github.com/sinkworker/sinkworker/internal/demo"
	"github.com/sinkworker/sinkworker/internal/query"
	"github.com/sinkworker/sinkworker/internal/webui"
)

func (a *app) demoCommand() *cobra.Command {
	var withUI bool
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Run a night in which things go wrong, repair it, and check the result",
		Long: `Plan two small runs, and send them through a real worker. In the second the worker
is killed, an extractor tries again, a row is bad and a query is never sent. Repair
that run, check that a loader has read exactly the rows that were sent, and exit.

The demo has a broker of its own on a free port, and writes under ` + demo.Root + `,
whatever the environment says. Each time it adds partitions under new run IDs.`,
		Example: "  sinkworker demo\n  sinkworker demo --ui\n  RAW_SINK_ROOT=" + demo.Root + " sinkworker ls --long",
		Args:    cobra.NoArgs,
		PreRunE: func(*cobra.Command, []string) error { return demo.Isolate() },
		RunE:    a.action(func(ctx context.Context, _ []string) error { return a.demo(ctx, withUI) }),
	}
	cmd.Flags().BoolVar(&withUI, "ui", false, "then serve the console on the demo's data, until Ctrl-C")
	return cmd
}

func (a *app) demo(ctx context.Context, withUI bool) error {
	show := demo.Show{Config: a.cfg, Log: a.log, Traces: a.telemetry.Traces, Say: a.out.text, Then: a.serveDemo}
	if !withUI {
		show.Then = func(context.Context, query.System) error {
			return a.out.text("To see it in a browser: sinkworker demo --ui\nTo look at the files:   RAW_SINK_ROOT=" + demo.Root + " sinkworker ls --long")
		}
	}
	return show.Run(ctx)
}

func (a *app) serveDemo(ctx context.Context, system query.System) error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	return a.serveUI(ctx, listener, system, webui.Names{})
}
