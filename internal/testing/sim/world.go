package sim

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/consumer"
	"github.com/sinkworker/sinkworker/internal/sched"
	"github.com/sinkworker/sinkworker/internal/sink/memory"
	"github.com/sinkworker/sinkworker/internal/sink/spool"
	"github.com/sinkworker/sinkworker/internal/sink/store"
	"github.com/sinkworker/sinkworker/internal/testing/model"
)

// pick returns one of the choices.
func pick[T any](roll model.Dice, choices ...T) T { return choices[roll(0, len(choices)-1)] }

// world is a deployment: a broker, a store, workers under a supervisor, and extractors. The
// seed picks its settings too, mostly so small that every bound is reached.
type world struct {
	kernel  *kernel
	roll    model.Dice
	journal *journal
	checker *checker
	server  *server

	config  consumer.Config
	limits  spool.Limits
	latency time.Duration
	// mishaps decides what happens to each call of a worker.
	mishaps func(*node) mishap

	nodes []*node
	lives int
	// supervised means that a worker which exits is started again.
	supervised bool

	// mayStop means that RAW has been restored, so that workers are right to stop. stopped is
	// called when one has.
	mayStop bool
	stopped func()

	trouble storeTrouble
	// outside is the process of the extractors. They run until extractors ends.
	outside    *process
	extractors context.Context
	stormy     func() bool
}

func newWorld(seed uint64, trace io.Writer) *world {
	k := newKernel(seed)
	roll := k.dice()
	w := &world{
		kernel: k, roll: roll, outside: &process{kernel: k}, supervised: true,
		journal: &journal{kernel: k, trace: trace, faults: map[string]int{}},
		server:  newServer(k, roll(1, 4), pick(roll, 12, 40, 10_000)),
		latency: pick(roll, time.Millisecond, 10*time.Millisecond, 50*time.Millisecond),
		limits:  spool.Limits{Buffer: pick(roll, 16, 64, 0), Memory: pick[int64](roll, 256, 0), Resting: pick[int64](roll, 64, 0), Disk: pick[int64](roll, 512, 0, 0), Overflow: pick[int64](roll, 64, 0)},
		config: consumer.Config{
			LeaseTimeout: 2 * time.Second, CheckpointInterval: pick(roll, 400*time.Millisecond, time.Second, 6*time.Second),
			GapTimeout: pick(roll, 3*time.Second, 8*time.Second), Concurrency: pick(roll, 1, 2, 8),
			Bounds: consumer.Bounds{
				Inbox: pick[int64](roll, 4<<10, 16<<10, 1<<20), Held: pick[int64](roll, 0, 2<<10, 1<<20),
				Open: pick(roll, 1, 4, 100), Runners: pick(roll, 2, 4, 100),
			},
		},
	}
	w.checker = &checker{journal: w.journal, server: w.server, store: memory.NewStore(w.outside.Now), byCustomer: map[string]*expected{}}
	w.journal.note("world", "%d shards, room for %d messages, latency %s, %+v, spools %+v", w.server.raw.shards, w.server.raw.capacity, w.latency, w.config, w.limits)
	return w
}

func (w *world) startWorker() {
	if !w.supervised {
		return
	}
	w.lives++
	n := newNode(fmt.Sprint("worker", w.lives), w.journal, w.latency, w.mishaps)
	w.nodes = append(w.nodes, n)
	n.start(w.config, w.limits, w.checker, &w.trouble, func(err error) {
		w.journal.note(n.name, "exits: %v", outcome{err})
		switch {
		case errors.Is(err, broker.ErrUnusable) && w.checker.rewound:
			w.stopped()
		case errors.Is(err, store.ErrUnsound):
			w.kernel.after(w.kernel.between(0, 5*time.Second), w.repairDisk)
		case err != nil:
			w.journal.fail("invariant 5: %s stopped: %v", n.name, err)
		}
		w.nodes = slices.DeleteFunc(w.nodes, func(other *node) bool { return other == n })
		w.kernel.after(w.kernel.between(0, 2*time.Second), w.startWorker)
	})
}

// cutPower stops the machine that has the disk, and all the workers with it.
func (w *world) cutPower() {
	for _, n := range w.nodes {
		n.kill()
	}
	odds := pick(w.roll, 2, 1000)
	w.checker.store.CutPower(func() bool { return w.roll.OneIn(odds) })
	w.checker.poweredUp()
}

// repairDisk does what a worker asks for when it stops at a failed sync. To the store, stopping
// the workers and checking the volume is the same as a power cut.
func (w *world) repairDisk() {
	if w.checker.store.Sound() != nil {
		w.journal.note("operator", "repairs the disk")
		w.cutPower()
	}
}

// newExtractor returns the extractor of a new partition, whose customer ID has a prefix.
func (w *world) newExtractor(prefix string, pace time.Duration) extractor {
	e := newExpected(fmt.Sprint(prefix, len(w.checker.partitions)), w.config.GapTimeout)
	w.checker.expect(e)
	return extractor{
		journal: w.journal, process: w.outside, server: w.server, partition: e, roll: w.roll,
		gapTimeout: w.config.GapTimeout, pace: pace, stormy: w.stormy,
	}
}

// extract has an extractor do something after a delay.
func (w *world) extract(x extractor, delay time.Duration, do func(extractor, context.Context) error) {
	x.partition.extracting = true
	w.outside.Go(func() {
		if sched.Sleep(w.extractors, w.outside, delay) == nil && do(x, w.extractors) == nil {
			x.partition.extracting = false
		}
	})
}

// startExtractor has a new partition sent, after a delay.
func (w *world) startExtractor(delay time.Duration) {
	prefix, do := "c", extractor.careful
	kind := w.roll(0, 15)
	switch {
	case kind == 0:
		prefix, do = "c-", extractor.careless // Hyphens are invalid.
	case kind <= 2:
		do = func(x extractor, ctx context.Context) error { return x.doomed(ctx, w.checker) }
	case kind < 8:
		do = extractor.careless
	}
	x := w.newExtractor(prefix, pick(w.roll, time.Millisecond, 100*time.Millisecond, time.Second))
	x.partition.toBeDoomed = kind == 1 || kind == 2
	w.extract(x, delay, do)
}

// runFor lets time pass, unless an invariant is broken first.
func (w *world) runFor(d time.Duration) {
	const tooManySteps = 20_000_000
	elapsed := false
	w.kernel.after(d, func() { elapsed = true })
	for !elapsed && w.journal.failure == nil && w.kernel.step() {
		if w.kernel.steps > tooManySteps {
			w.journal.fail("something spins without waiting for time to pass")
		}
	}
}

// await fails the run unless pending, which says what is still to happen, comes to return "".
func (w *world) await(pending func() string) { w.awaitFor(usualPatience, pending) }

const usualPatience = 5 * time.Minute

// awaitSweep waits until finalized partitions have no staged files.
func (w *world) awaitSweep() {
	patience := usualPatience
	// A worker whose clock is minutes ahead takes every file for old, and finds what a late
	// writer left only in a thorough sweep.
	if slices.ContainsFunc(w.nodes, func(n *node) bool { return n.process.clockError > 4*time.Minute }) {
		patience += 120 * w.config.CheckpointInterval
	}
	w.awaitFor(patience, func() string {
		if files := w.checker.leftovers(); len(files) > 0 {
			return files[0].Name + " is still there"
		}
		return ""
	})
}

func (w *world) awaitFor(patience time.Duration, pending func() string) {
	deadline := w.kernel.now.Add(patience)
	for w.journal.failure == nil && pending() != "" {
		if w.kernel.now.After(deadline) {
			w.journal.fail("%s after the last fault, %s", patience, pending())
		}
		w.runFor(500 * time.Millisecond)
	}
}

// shutDown ends every process, and checks that every goroutine ends with it.
func (w *world) shutDown(stopExtractors context.CancelFunc) {
	w.supervised = false
	w.outside.whenThawed(stopExtractors)
	for _, n := range w.nodes {
		n.process.thaw()
		n.terminate()
	}
	for deadline := w.kernel.now.Add(time.Minute); w.kernel.tasks > 0 && w.kernel.now.Before(deadline); {
		if !w.kernel.step() {
			break
		}
	}
	if w.kernel.tasks > 0 {
		w.journal.fail("%d goroutines outlive their workers", w.kernel.tasks)
	}
}
