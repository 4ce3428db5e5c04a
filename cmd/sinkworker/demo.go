package main

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/sinkworker/sinkworker/client"
	"github.com/sinkworker/sinkworker/internal/broker"
)

const demoRoot = "data/demo"

func (a *app) demoCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "demo",
		Short: "Run an extractor, a worker and a loader on sample rows",
		Long: `Run an extractor, a worker and a loader on sample rows, print the events and the
files, and exit.

The demo has a broker of its own on a free port, and writes under ` + demoRoot + `,
whatever the environment says. Each run adds partitions under a new run ID.`,
		Example: "  sinkworker demo\n  RAW_SINK_ROOT=" + demoRoot + " sinkworker ls --long",
		Args:    cobra.NoArgs,
		PreRunE: func(*cobra.Command, []string) error { return isolateDemo() },
		RunE:    a.action(func(ctx context.Context, _ []string) error { return a.demo(ctx) }),
	}
}

// isolateDemo replaces the settings in this process's environment. It leaves
// OpenTelemetry's, so that a collector can show the demo's trace.
func isolateDemo() error {
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		for _, prefix := range []string{"NATS_", "RAW_SINK", "SINK_", "LOG_"} {
			if !strings.HasPrefix(name, prefix) {
				continue
			}
			if err := os.Unsetenv(name); err != nil {
				return err
			}
		}
	}
	for name, value := range map[string]string{"RAW_SINK_ROOT": demoRoot, "SINK_SHARDS": "4", "LOG_LEVEL": "error"} {
		if err := os.Setenv(name, value); err != nil {
			return err
		}
	}
	return nil
}

func (a *app) demo(ctx context.Context) error {
	if err := os.MkdirAll(demoRoot, 0o777); err != nil {
		return fmt.Errorf("%w; run the demo in a folder that you can write to", err)
	}
	b, err := a.startDemoBroker()
	if err != nil {
		return err
	}
	s, err := a.openSink(ctx)
	if err != nil {
		return err
	}
	meters, _, err := a.telemetry.StartMetrics(ctx)
	if err != nil {
		return usageError{err}
	}
	worker, err := a.newWorker(ctx, b, s, meters)
	if err != nil {
		return err
	}
	c, err := a.newClient(b)
	if err != nil {
		return err
	}
	store, err := client.OpenFolder(ctx, demoRoot)
	if err != nil {
		return err
	}

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	g, ctx := errgroup.WithContext(ctx)
	story := demoStory{out: a.out, client: c, store: store, loaded: make(chan demoLoad)}
	g.Go(func() error { return worker.Run(ctx) })
	g.Go(func() error { return c.Subscribe(ctx, client.Subscription{Name: "demo"}, story.load) })
	g.Go(func() error {
		defer stop()
		return story.tell(ctx)
	})
	return g.Wait()
}

// startDemoBroker starts a broker whose data goes when the command is over.
func (a *app) startDemoBroker() (*broker.Broker, error) {
	dir, err := os.MkdirTemp("", "sinkworker-demo-")
	if err != nil {
		return nil, err
	}
	a.onClose(func() {
		if err := os.RemoveAll(dir); err != nil {
			a.log.Error("could not remove the broker's folder", "error", err)
		}
	})
	if err := a.embedBroker("127.0.0.1:0", dir); err != nil {
		return nil, err
	}
	return a.connectAsWorker()
}
