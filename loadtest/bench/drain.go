package bench

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"
)

type workload struct {
	name string
	load func(*bench) load
}

var workloads = []workload{
	{"single", func(b *bench) load { return interleaved(64, b.scaled(4000), 1) }},
	{"batched", func(b *bench) load { return interleaved(64, b.scaled(32_000), batchRows) }},
	{"small", func(b *bench) load { return small(b.scaled(5000)) }},
	{"realistic", func(b *bench) load { return realistic(b.scaled(1000)) }},
}

// Workloads returns the names that Options.Workloads takes.
func Workloads() (names []string) {
	for _, w := range workloads {
		names = append(names, w.name)
	}
	return names
}

// drainScenario sets one worker against the limits of the broker and the
// storage, and against the obvious design.
func (b *bench) drainScenario(ctx context.Context) error {
	for _, w := range workloads {
		if !slices.Contains(b.Workloads, w.name) {
			continue
		}
		if err := b.drainWorkload(ctx, w); err != nil {
			return fmt.Errorf("%s: %w", w.name, err)
		}
	}
	return nil
}

// drainWorkload gives each worker a backlog of its own, since a release refuses a later one's streams.
func (b *bench) drainWorkload(ctx context.Context, w workload) error {
	l := w.load(b)
	return b.withBacklog(ctx, l, "", func(full backlog) error {
		onEachBackend := func(others backlog) error {
			for _, backend := range b.Backends {
				if err := b.compare(ctx, full, others, setup{name: w.name, backend: backend}); err != nil {
					return err
				}
			}
			return nil
		}
		if b.other == "" {
			return onEachBackend(backlog{})
		}
		return b.withBacklog(ctx, l, b.other, onEachBackend)
	})
}

// rival does some or all of a worker's job at a site, in this process.
type rival struct {
	label string
	run   func(context.Context, *site, load) (time.Duration, error)
	runs  timings
}

// compare has the worker and its rivals take turns, each at a new site.
func (b *bench) compare(ctx context.Context, full, others backlog, s setup) error {
	b.heading(s, full.about)
	read := &rival{label: "limit (a): read", run: readAndDiscard}
	write := &rival{label: "limit (b): write", run: writeFromMemory}
	rivals := []*rival{read, write}
	if b.Baseline {
		rivals = append(rivals, &rival{label: "baseline", run: consumeRowByRow})
	}

	s.backlog = full.dir
	turnOf := func(full backlog, s setup, runs *drainages) func() error {
		return func() error {
			d, err := b.drain(ctx, full, s)
			*runs = append(*runs, d)
			return err
		}
	}
	var worker, other drainages
	turns := []func() error{turnOf(full, s, &worker)}
	if b.other != "" {
		withOther := s
		withOther.name += "-other"
		turns = append(turns, turnOf(others, withOther, &other))
	}
	for _, r := range rivals {
		turns = append(turns, func() error { return b.timeRival(ctx, r, s, full.load) })
	}
	if err := b.inTurns(turns...); err != nil {
		return err
	}

	for _, r := range rivals {
		b.speed(r.label, r.runs, full.load)
	}
	elapsed := worker.elapsed()
	b.speed("worker", elapsed, full.load)
	b.figure("worker's usage", worker.usage())
	b.figure("share of the limit", fmt.Sprintf("%.2f", max(read.runs.over(elapsed), write.runs.over(elapsed))))
	if b.other != "" {
		b.speed("other worker", other.elapsed(), full.load)
		b.figure("other worker's usage", other.usage())
		b.figure("worker against other", elapsed.against(other.elapsed()))
	}
	return nil
}

// inTurns makes each measurement once for each run, so that a machine whose speed drifts affects
// them alike. The order is random, since a run is faster after one that has just freed memory.
func (b *bench) inTurns(turns ...func() error) error {
	for range b.Runs {
		for _, i := range rand.Perm(len(turns)) {
			if err := turns[i](); err != nil {
				return err
			}
		}
	}
	return nil
}

func (b *bench) timeRival(ctx context.Context, r *rival, s setup, l load) error {
	err := b.withSite(ctx, s, func(at *site) error {
		elapsed, err := r.run(ctx, at, l)
		r.runs = append(r.runs, elapsed)
		return err
	})
	if err != nil {
		return fmt.Errorf("%s: %w", r.label, err)
	}
	return nil
}
