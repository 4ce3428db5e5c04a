// Package bench times real workers against a real broker that syncs every write,
// and has the checker verify whatever they wrote. It reports figures and passes
// no judgement on them.
package bench

import (
	"context"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/sinkworker/sinkworker/internal/testing/testbed"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/stores"
)

// Options says what to measure.
type Options struct {
	Scenarios []string
	// Workloads selects among those of the drain scenario.
	Workloads []string
	Backends  []stores.Backend
	// Runs is how many measurements stand behind each median.
	Runs int
	// Scale multiplies the size of every load.
	Scale    float64
	Baseline bool
	// Against, when set, is another worker that takes turns at draining and at the commands:
	// the path of a program, or else a commit of this clone.
	Against string
	// ProfileDir, when set, receives a CPU profile of each worker.
	ProfileDir string
	// Env is added to every worker's environment.
	Env []string
	// Timeout bounds each scenario.
	Timeout time.Duration
}

type scenario struct {
	name string
	run  func(*bench, context.Context) error
}

var scenarios = []scenario{
	{"drain", (*bench).drainScenario},
	{"publish", (*bench).publishScenario},
	{"import", (*bench).importScenario},
	{"announce", (*bench).announceScenario},
	{"memory", (*bench).memoryScenario},
	{"delay", (*bench).delayScenario},
	{"scale-out", (*bench).scaleOutScenario},
	{"latency", (*bench).latencyScenario},
	{"client", (*bench).clientScenario},
	{"history", (*bench).historyScenario},
	{"plans", (*bench).plansScenario},
	{"fill", (*bench).fillScenario},
	{"prune", (*bench).pruneScenario},
	{"year", (*bench).yearScenario},
	{"isolation", (*bench).isolationScenario},
	{"idle", (*bench).idleScenario},
	{"console", (*bench).consoleScenario},
}

// Scenarios returns the names that Options.Scenarios takes.
func Scenarios() (names []string) {
	for _, s := range scenarios {
		names = append(names, s.name)
	}
	return names
}

type bench struct {
	Options
	out      io.Writer
	dir      string
	profiles int
	// other is the program that Against names.
	other string
}

// Run prints each figure to out as soon as it is known. It stops at the first
// error, which damage found by the checker is too.
func Run(ctx context.Context, opts Options, out io.Writer) error {
	if err := opts.validate(); err != nil {
		return err
	}
	if err := testbed.Build(); err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "sinkworker-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	b := &bench{Options: opts, out: out}
	if b.dir, err = filepath.Abs(dir); err != nil {
		return err
	}
	if opts.Against != "" {
		if b.other, err = findWorker(opts.Against); err != nil {
			return err
		}
	}
	for _, s := range scenarios {
		if !slices.Contains(opts.Scenarios, s.name) {
			continue
		}
		bounded, cancel := context.WithTimeoutCause(ctx, opts.Timeout, fmt.Errorf("ran past its --timeout of %s", opts.Timeout))
		err := s.run(b, bounded)
		cancel()
		if err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
	}
	return nil
}

func findWorker(pathOrCommit string) (string, error) {
	if info, err := os.Stat(pathOrCommit); err == nil && !info.IsDir() {
		return filepath.Abs(pathOrCommit)
	}
	return testbed.WorkerBinaryAt(pathOrCommit)
}

func (o Options) validate() error {
	for _, name := range o.Scenarios {
		if !slices.Contains(Scenarios(), name) {
			return fmt.Errorf("unknown scenario %q; choose from %v", name, Scenarios())
		}
		if inTurns := []string{"drain", "publish", "import", "announce"}; o.Against != "" && !slices.Contains(inTurns, name) {
			return fmt.Errorf("only the scenarios %v can be run --against another program", inTurns)
		}
	}
	for _, name := range o.Workloads {
		if !slices.Contains(Workloads(), name) {
			return fmt.Errorf("unknown workload %q; choose from %v", name, Workloads())
		}
	}
	if o.Runs < 1 || o.Scale <= 0 {
		return fmt.Errorf("runs (%d) and scale (%g) must be above zero", o.Runs, o.Scale)
	}
	return nil
}

// scaled returns n at the chosen scale, and at least 1.
func (b *bench) scaled(n int) int { return max(1, int(math.Round(float64(n)*b.Scale))) }
