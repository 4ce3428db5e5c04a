// Package demo plays two planned nights on a broker and a worker of its own, lets things go
// wrong in the second, repairs it, and checks that a loader has read exactly what was sent.
package demo

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"

	"go.opentelemetry.io/otel/trace"
	"golang.org/x/sync/errgroup"

	"github.com/sinkworker/sinkworker/client"
	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/broker/embedded"
	"github.com/sinkworker/sinkworker/internal/config"
	"github.com/sinkworker/sinkworker/internal/daemon"
	"github.com/sinkworker/sinkworker/internal/query"
	"github.com/sinkworker/sinkworker/internal/sink/backend"
)

// Root is the demo's store, which stays.
const Root = "data/demo"

// Isolate replaces the settings in this process's environment, which its workers
// inherit. It leaves OpenTelemetry's, so that a collector can show the demo's trace.
func Isolate() error {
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
	for name, value := range map[string]string{
		"RAW_SINK_ROOT": Root, "SINK_SHARDS": "4", "SINK_HTTP_ADDR": "off", "LOG_LEVEL": "error",
		// A worker stages its rows soon, and is soon given up for dead.
		"SINK_CHECKPOINT_INTERVAL": "300ms", "SINK_LEASE_TIMEOUT": "2s",
	} {
		if err := os.Setenv(name, value); err != nil {
			return err
		}
	}
	return nil
}

// Show is one performance. Its workers are this program, started with the argument "run".
type Show struct {
	// Config is read from the environment after Isolate.
	Config config.Config
	Log    *slog.Logger
	Traces trace.TracerProvider
	// Say prints some lines of the story.
	Say func(text string) error
	// Then is called once the check has passed, while the broker and the worker still run.
	Then func(context.Context, query.System) error
}

// Run starts a broker whose data goes when the show is over, and tells the story.
func (show Show) Run(ctx context.Context) error {
	if err := os.MkdirAll(Root, 0o777); err != nil {
		return fmt.Errorf("%w; run the demo in a folder that you can write to", err)
	}
	dir, err := os.MkdirTemp("", "sinkworker-demo-")
	if err != nil {
		return err
	}
	defer func() {
		if err := os.RemoveAll(dir); err != nil {
			show.Log.Error("could not remove the broker's folder", "error", err)
		}
	}()
	server, err := embedded.Start("127.0.0.1:0", filepath.Join(dir, "nats"), show.Log)
	if err != nil {
		return err
	}
	defer server.Close()
	nc, err := broker.Connect(broker.Config{URL: server.URL()}, "sinkworker", show.Log)
	if err != nil {
		return err
	}
	defer nc.Close()

	s := &story{print: show.Say, sent: map[client.ID][]string{}}
	s.worker.env = []string{"NATS_URL=" + server.URL(), "SINK_SCRATCH_DIR=" + dir}
	if s.system.Broker, err = broker.New(nc); err != nil {
		return err
	}
	if _, err := daemon.EnsureAssets(ctx, s.system.Broker, show.Config.Assets(), nil, show.Log); err != nil {
		return err
	}
	// Both only read, and so have no scratch folder to remove.
	if s.system.Sink, err = backend.Open(ctx, show.Config.Sink()); err != nil {
		return err
	}
	if s.loader.store, err = client.OpenFolder(ctx, Root); err != nil {
		return err
	}
	if s.client, err = client.New(nc, client.WithLogger(show.Log), client.WithTracerProvider(show.Traces)); err != nil {
		return err
	}
	return show.play(ctx, s)
}

// play tells the story while its loader listens.
func (show Show) play(ctx context.Context, s *story) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	s.worker.died = stop
	defer s.worker.stop()

	g, groupCtx := errgroup.WithContext(ctx)
	g.Go(func() error {
		return s.client.Subscribe(groupCtx, client.Subscription{Name: "warehouse"}, s.loader.load)
	})
	g.Go(func() error {
		defer stop(nil)
		if err := s.tell(groupCtx); err != nil {
			return err
		}
		return show.Then(groupCtx, s.system)
	})
	err := g.Wait()
	if cause := context.Cause(ctx); errors.Is(cause, errWorkerDied) {
		return cause
	}
	return err
}
