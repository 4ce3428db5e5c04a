package bench

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/sinkworker/sinkworker/internal/testing/testbed"
	"github.com/sinkworker/sinkworker/loadtest/check"
	"github.com/sinkworker/sinkworker/loadtest/wire"
)

// command is a command line to time, from its start to its exit, beside one worker of the same release.
type command struct {
	args []string
	// load is what the store must hold afterwards.
	load
	// prepare, if set, is called before the clock starts.
	prepare func(*site) error
	// events is how many the broker must have stored in the end.
	events int
}

func (b *bench) publishScenario(ctx context.Context) error {
	p := nthPartition(0, b.scaled(1_360_000))
	p.Attempt.Number = check.AnyAttempt
	file, payload := filepath.Join(b.dir, "rows.jsonl"), p.Report.Payload()
	if err := os.WriteFile(file, payload, 0o644); err != nil {
		return err
	}
	defer os.Remove(file)
	id := p.Attempt.ID
	return b.compareCommand(ctx, command{
		args: []string{
			"publish", file, "--customer-id", id.CustomerID, "--query-name", id.QueryName, "--logical-date", id.LogicalDate, "--run-id", id.RunID,
			"--schema-version", wire.SchemaVersion, "--api-version", wire.APIVersion, "--query-hash", wire.QueryHash,
		},
		load:   load{about: fmt.Sprintf("a file of %d MB", len(payload)/1e6), Sent: check.Sent{Partitions: []check.Partition{p}}},
		events: 1,
	})
}

func (b *bench) importScenario(ctx context.Context) error {
	l, dir := small(b.scaled(10_000)), filepath.Join(b.dir, "import")
	for i, p := range l.Partitions {
		l.Partitions[i].Attempt.Number = check.AnyAttempt
		f, err := filesOf(p)
		if err == nil {
			err = writeUnsynced(filepath.Join(dir, f.folder), f)
		}
		if err != nil {
			return err
		}
	}
	return b.compareCommand(ctx, command{args: []string{"import", dir}, load: l, events: l.events()})
}

func (b *bench) announceScenario(ctx context.Context) error {
	l := small(b.scaled(10_000))
	return b.compareCommand(ctx, command{args: []string{"announce"}, load: l, events: 2 * l.events(), prepare: func(at *site) error {
		if err := publish(ctx, at.js, l.messages); err != nil {
			return err
		}
		_, err := at.awaitEvents(ctx, l.events())
		return err
	}})
}

// compareCommand has this release take turns with the other, if there is one.
func (b *bench) compareCommand(ctx context.Context, c command) error {
	for _, backend := range b.Backends {
		s := setup{name: c.args[0], backend: backend}
		b.heading(s, c.about)
		var ours, others drainages
		turns := []func() error{func() error { return b.timeCommand(ctx, c, s, &ours) }}
		if b.other != "" {
			withOther := setup{name: s.name + "-other", backend: backend, binary: b.other}
			turns = append(turns, func() error { return b.timeCommand(ctx, c, withOther, &others) })
		}
		if err := b.inTurns(turns...); err != nil {
			return err
		}
		b.speed("command", ours.elapsed(), c.load)
		b.figure("command's usage", ours.usage())
		if b.other != "" {
			b.speed("other command", others.elapsed(), c.load)
			b.figure("other command's usage", others.usage())
			b.figure("command against other", ours.elapsed().against(others.elapsed()))
		}
	}
	return nil
}

func (b *bench) timeCommand(ctx context.Context, c command, s setup, runs *drainages) error {
	return b.withSite(ctx, s, func(at *site) error {
		if err := at.startBalanced(ctx, 1); err != nil {
			return err
		}
		if c.prepare != nil {
			if err := c.prepare(at); err != nil {
				return err
			}
		}
		syscall.Sync()
		began := time.Now()
		process, err := testbed.StartSinkworker(testbed.Command{
			Path: s.binary, Args: c.args, Env: slices.Concat(at.broker.Env(testbed.WorkerUser), at.storage.Env(), at.env),
			LogFile: filepath.Join(at.dir, "command.log"),
		})
		if err != nil {
			return err
		}
		defer process.Kill()
		if err := process.Wait(ctx); err != nil {
			return fmt.Errorf("%w\nits output ends:\n%s", err, lastLines(process.Log()))
		}
		*runs = append(*runs, drainage{time.Since(began), process.Usage()})
		if _, err := at.awaitEvents(ctx, c.events); err != nil {
			return err
		}
		return at.stopAndCheck(ctx, c.Sent)
	})
}
