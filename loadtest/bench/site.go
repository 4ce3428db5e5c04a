package bench

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sinkworker/sinkworker/internal/testing/testbed"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/stores"
	"github.com/sinkworker/sinkworker/loadtest/check"
	"github.com/sinkworker/sinkworker/loadtest/observe"
	"github.com/sinkworker/sinkworker/loadtest/wire"
)

// setup says how a site differs from an empty one with workers on their defaults.
type setup struct {
	// name goes into the names of CPU profiles.
	name string
	// binary is the workers' program, if not that of the current source.
	binary  string
	backend stores.Backend
	// backlog is a broker's folder to start from.
	backlog string
	// delay holds up each request to a bucket.
	delay time.Duration
	// proxied puts a proxy before a bucket even without a delay.
	proxied bool
	// brokerEnv is for the broker, and env for the workers.
	brokerEnv []string
	env       []string
	maxFiles  int
	// prepare, if set, is called before anything is measured.
	prepare func(context.Context, *site) error
}

// site is the broker, storage and workers of one measurement.
type site struct {
	setup
	bench   *bench
	dir     string
	broker  *testbed.Broker
	js      jetstream.JetStream
	storage stores.Store
	workers []*testbed.Process
}

// withSite calls use with a new site, and leaves nothing of it running.
func (b *bench) withSite(ctx context.Context, s setup, use func(*site) error) (err error) {
	at := &site{setup: s, bench: b}
	at.env = slices.Concat(b.Env, s.env)
	if at.dir, err = os.MkdirTemp(b.dir, "site-"); err != nil {
		return err
	}
	defer freeSpace(at.dir)
	if at.storage, err = stores.Open(ctx, s.backend, at.dir); err != nil {
		return err
	}
	defer at.storage.Close()
	if bucket, ok := at.storage.(*stores.Bucket); ok && (s.proxied || s.delay > 0) {
		proxy, err := bucket.Interpose()
		if err != nil {
			return err
		}
		proxy.SetDelay(s.delay)
	}

	if s.backlog != "" {
		if err := os.CopyFS(at.dir, os.DirFS(s.backlog)); err != nil {
			return err
		}
	}
	if at.broker, err = testbed.StartBroker(ctx, testbed.BrokerOptions{Dir: at.dir, Env: s.brokerEnv}); err != nil {
		return err
	}
	defer at.broker.Close()
	if s.backlog == "" {
		if err := at.broker.InitWith(ctx, s.binary, at.env...); err != nil {
			return err
		}
	}
	if at.js, err = observe.Connect(at.broker.URL()); err != nil {
		return err
	}
	defer at.js.Conn().Close()

	if s.prepare != nil {
		if err := s.prepare(ctx, at); err != nil {
			return err
		}
	}
	syscall.Sync() // or the measurement would pay for writing the copy back
	err = use(at)
	for _, worker := range at.workers {
		worker.Kill()
		if err != nil {
			err = fmt.Errorf("%w\nthe log of worker %d ends:\n%s", err, worker.PID(), lastLines(worker.Log()))
		}
	}
	return err
}

// freeSpace removes the large files under dir, and leaves the many small ones to
// the end of the benchmark. ext4 without a journal searches past every recently
// freed inode when it creates a file, so removing them would slow the next run.
func freeSpace(dir string) {
	const large = 64 << 10
	// What cannot be removed now is removed at the end.
	_ = filepath.Walk(dir, func(name string, info fs.FileInfo, err error) error {
		if err != nil || info.IsDir() || info.Size() < large {
			return err
		}
		return os.Remove(name)
	})
}

func lastLines(text string) string {
	const n = 5
	lines := slices.Collect(strings.Lines(text))
	return strings.Join(lines[max(0, len(lines)-n):], "")
}

func (s *site) startWorker() (*testbed.Process, error) {
	command := testbed.Command{
		Path:     s.binary,
		Args:     []string{"run"},
		Env:      slices.Concat(s.broker.Env(testbed.WorkerUser), s.storage.Env(), s.env, []string{"TMPDIR=" + s.dir}),
		LogFile:  filepath.Join(s.dir, fmt.Sprintf("worker-%d.log", len(s.workers))),
		MaxFiles: s.maxFiles,
	}
	if dir := s.bench.ProfileDir; dir != "" {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return nil, err
		}
		s.bench.profiles++
		name := fmt.Sprintf("%s-%s-%d.pprof", s.name, s.backend, s.bench.profiles)
		command.Env = append(command.Env, "SINK_CPU_PROFILE="+filepath.Join(dir, name))
	}
	worker, err := testbed.StartSinkworker(command)
	if err == nil {
		s.workers = append(s.workers, worker)
	}
	return worker, err
}

// startBalanced starts workers and returns once they have shared out the shards.
func (s *site) startBalanced(ctx context.Context, workers int) error {
	for range workers {
		if _, err := s.startWorker(); err != nil {
			return err
		}
	}
	return observe.AwaitBalance(ctx, s.js, workers)
}

// awaitEvents waits until the broker has stored n events, and returns its
// timestamp on the last, which polling does not blur.
func (s *site) awaitEvents(ctx context.Context, n int) (last time.Time, err error) {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	err = testbed.Poll(ctx, func() error {
		if slices.ContainsFunc(s.workers, (*testbed.Process).Exited) {
			fail(errors.New("a worker has exited"))
		}
		events, err := observe.OpenStream(ctx, s.js, wire.EventStream)
		if err != nil {
			return err
		}
		state := events.CachedInfo().State
		if last = state.LastTime; state.Msgs < uint64(n) {
			return fmt.Errorf("%d of %d events", state.Msgs, n)
		}
		return nil
	})
	return last, err
}

// stopAndCheck returns nil if the workers exit cleanly and the checker finds no damage.
// heard are events that the broker may no longer hold.
func (s *site) stopAndCheck(ctx context.Context, sent check.Sent, heard ...wire.Event) error {
	for _, worker := range s.workers {
		if err := worker.Stop(ctx); err != nil {
			return err
		}
	}
	checker := check.New(s.storage)
	for _, event := range heard {
		if err := checker.Event(ctx, event); err != nil {
			return err
		}
	}
	if err := errors.Join(observe.NewFeed(s.js, checker).CatchUp(ctx), observe.ReadStoredLetters(ctx, s.storage, checker)); err != nil {
		return err
	}
	result, err := checker.Verdict(ctx, sent)
	if err == nil && !result.Clean() {
		err = fmt.Errorf("the checker has %d findings, among them %s", len(result.Findings), result.Findings[0])
	}
	return err
}
