package chaos

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/sinkworker/sinkworker/internal/testing/testbed"
	"github.com/sinkworker/sinkworker/loadtest/observe"
)

// This file is what the manual says to do after an accident.

// recover requires that workers stop at a restored RAW and stay stopped, with nothing
// trimmed. It then replaces the stream and starts them.
func (a *accident) recover(ctx context.Context, witnesses []*life) error {
	const advice = "run sinkworker recover"
	for _, l := range witnesses {
		if err := l.Wait(ctx); !reportedFailure(err) || !strings.Contains(l.Log(), advice) {
			return errors.Join(fmt.Errorf("process %d did not stop at the restored stream", l.PID()), err)
		}
	}
	if err := a.command(ctx, "run"); !reportedFailure(err) || !strings.Contains(err.Error(), advice) {
		return errors.Join(errors.New("a new worker did not stop at the restored stream"), err)
	}
	state, err := a.rawState(ctx)
	if err != nil {
		return err
	}
	if first := a.backups[0].Extent().FirstSeq; state.FirstSeq > first {
		return fmt.Errorf("the restored stream began at %d, and was trimmed up to %d", first, state.FirstSeq)
	}
	// It refuses until the workers' heartbeats have expired.
	if err := testbed.Poll(ctx, func() error { return a.command(ctx, "recover", "--yes") }); err != nil {
		return err
	}
	a.log.Info("recovered")
	for _, w := range a.fleet.workers[:steadyWorkers] {
		a.fleet.want(w)
	}
	return nil
}

// repair waits for every stream to exist, and makes up for what they have lost.
func (a *accident) repair(ctx context.Context, before []job) error {
	for _, stream := range allStreams {
		err := testbed.Poll(ctx, func() error {
			_, err := observe.OpenStream(ctx, a.observer, stream)
			return err
		})
		if err != nil {
			return err
		}
	}
	for _, j := range before {
		if !a.strikesRaw() {
			a.ledger.complete(j.firstFetch())
		} else if err := a.extractor.deliver(ctx, j.firstFetch().next()); err != nil {
			return err
		}
	}
	return nil
}
