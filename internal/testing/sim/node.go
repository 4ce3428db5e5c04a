package sim

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/metric"
	metricnoop "go.opentelemetry.io/otel/metric/noop"
	tracenoop "go.opentelemetry.io/otel/trace/noop"

	"github.com/sinkworker/sinkworker/internal/consumer"
	"github.com/sinkworker/sinkworker/internal/ledger"
	"github.com/sinkworker/sinkworker/internal/loaders"
	"github.com/sinkworker/sinkworker/internal/plan"
	"github.com/sinkworker/sinkworker/internal/sink"
	"github.com/sinkworker/sinkworker/internal/sink/memory"
	"github.com/sinkworker/sinkworker/internal/sink/spool"
)

// node is one life of a worker: the real code, on a simulated machine.
type node struct {
	name    string
	journal *journal
	process *process
	// toBroker and toStore carry its calls.
	toBroker, toStore *link
	scratch           *memory.Volume
	stop              context.CancelFunc
	keeper            *loaders.Keeper
}

func newNode(name string, j *journal, latency time.Duration, mishaps func(*node) mishap) *node {
	n := &node{name: name, journal: j, process: &process{kernel: j.kernel}, scratch: memory.NewVolume()}
	newLink := func() *link {
		return &link{journal: j, process: n.process, who: name, latency: latency, mishaps: func() mishap { return mishaps(n) }}
	}
	n.toBroker, n.toStore = newLink(), newLink()
	return n
}

// start runs the worker, and calls exited with what its Run returns.
func (n *node) start(config consumer.Config, limits spool.Limits, c *checker, trouble *storeTrouble, exited func(error)) {
	log := n.journal.logger(n.name)
	conn := &connection{link: n.toBroker, server: c.server, checker: c, silence: config.LeaseTimeout}
	s := sink.NewSite(remoteStore{c.store, n.toStore, c, trouble}, sink.Options{Volume: n.scratch, Limits: limits, Scheduler: n.process, Log: log})
	var ctx context.Context
	ctx, n.stop = context.WithCancel(context.Background())
	n.process.Go(func() {
		recorder := ledger.NewRecorder(s, conn, n.process, config.CheckpointInterval, log)
		plans := &plan.Keeper{Sink: s, Recorder: recorder, Scheduler: n.process, Interval: config.CheckpointInterval, Log: log}
		n.keeper = loaders.NewKeeper(keepersBroker{conn}, s, recorder, n.process, config.CheckpointInterval/2, log)
		worker, err := consumer.New(config, consumer.Parts{
			Broker: conn, DeadLetters: conn, Plans: plans, Sink: s, StoreID: "store", Scheduler: n.process, Chores: []func(context.Context){recorder.Run, plans.Run, n.keeper.Run},
			Log: log, Traces: tracenoop.NewTracerProvider(), Meters: assertionMeters{node: n},
		})
		if err == nil {
			plans.Events = worker
			err = worker.Run(ctx)
		}
		if err == nil {
			recorder.Flush(ctx)
		}
		if left := n.scratch.Used(); left != 0 {
			n.journal.fail("invariant 4: %s has stopped, and its spools still hold %d bytes", n.name, left)
		}
		exited(err)
	})
}

// terminate is SIGTERM.
func (n *node) terminate() { n.process.whenThawed(n.stop) }

// kill is SIGKILL. The worker's goroutines run to their ends, but nothing that they do
// reaches the outside any more.
func (n *node) kill() {
	n.toBroker.dead, n.toStore.dead = true, true
	n.process.thaw()
	n.process.kernel.after(0, n.terminate)
}

// assertionMeters is a metric.MeterProvider that fails the run if the worker counts a failed
// assertion.
type assertionMeters struct {
	metricnoop.MeterProvider
	node *node
}

func (m assertionMeters) Meter(string, ...metric.MeterOption) metric.Meter {
	return assertionMeter{node: m.node}
}

type assertionMeter struct {
	metricnoop.Meter
	node *node
}

func (m assertionMeter) Int64Counter(name string, _ ...metric.Int64CounterOption) (metric.Int64Counter, error) {
	if name == "sinkworker.assertions.failed" {
		return assertionCounter{node: m.node}, nil
	}
	return metricnoop.Int64Counter{}, nil
}

type assertionCounter struct {
	metricnoop.Int64Counter
	node *node
}

func (c assertionCounter) Add(_ context.Context, n int64, _ ...metric.AddOption) {
	if n > 0 {
		c.node.journal.fail("an assertion failed in %s", c.node.name)
	}
}
