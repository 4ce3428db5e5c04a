// Package sim runs whole workers, with their real dispatchers, leases, assemblers and sinks,
// against a broker and a store in memory and a simulated clock. One seed fixes every choice,
// the order in which goroutines run included, so a failure replays exactly.
//
// A run is a storm of faults, throughout which every change is checked against the
// invariants of docs/architecture.md, and then a calm, in which every partition must come to
// what the model says and the stream must empty.
package sim

import (
	"context"
	"io"
	"runtime/debug"
	"time"
)

// Result is what came of one seed.
type Result struct {
	// Faults counts those that were injected, by kind.
	Faults map[string]int
	// Failure is the first broken invariant, or nil.
	Failure error
}

// Run simulates one seed. It writes what happens to trace, unless that is nil.
func Run(seed uint64, trace io.Writer) (result Result) {
	const stormLength = 30 * time.Second
	w := newWorld(seed, trace)
	defer func() {
		if cause := recover(); cause != nil {
			w.journal.fail("panic: %v\n%s", cause, debug.Stack())
		}
		result = Result{w.journal.faults, w.journal.failure}
	}()

	o := &operator{world: w}
	o.backUp()
	s := newStorm(w, o)
	w.mishaps, w.stormy = s.mishap, s.isOn
	w.stopped = func() { w.kernel.after(w.kernel.between(0, 10*time.Second), o.recover) }
	for range w.roll(1, 3) {
		w.startWorker()
	}
	var stopExtractors context.CancelFunc
	w.extractors, stopExtractors = context.WithCancel(context.Background())
	lull := pick(w.roll, 0, 0, 0, stormLength*2/3) // In which workers come to rest.
	for range w.roll(4, 24) {
		w.startExtractor(w.kernel.between(lull, stormLength))
	}
	w.startPlanners(stormLength)
	subscribed := w.startLoaders(stormLength)
	s.blow()
	w.runFor(stormLength)

	s.calm, w.trouble.syncOdds = true, 0
	w.journal.note("world", "the faults stop")
	w.await(func() string {
		if o.busy {
			return "an asset is being restored"
		}
		return w.checker.unsettled() // Invariant 6: refused partitions hold up nothing.
	})
	w.journal.note("world", "the store is mended")
	o.mend()
	w.await(w.checker.unsettled)
	w.awaitSweep()
	w.await(w.checker.unrecorded)
	w.await(w.checker.unended)
	if w.server.setAsideFull {
		w.runFor(2 * w.config.CheckpointInterval) // An operator makes room once workers have reported it.
		w.server.setAsideFull = false
	}
	w.await(func() string { return w.unheard(subscribed) })
	w.journal.trace = nil
	w.shutDown(stopExtractors)
	return result
}
