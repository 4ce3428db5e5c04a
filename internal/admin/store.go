package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/sinkworker/sinkworker/internal/rawstate"
	"github.com/sinkworker/sinkworker/internal/retry"
	"github.com/sinkworker/sinkworker/internal/sched"
)

// A store alone cannot say whether it is the right one: a bare mount point looks like a
// new store, and a copy like the original. So the broker remembers which one it is.

// RememberStore has the broker remember the sink's store, once ready says that this
// worker has been accepted, and again should the broker forget. It runs until ctx ends.
func (s System) RememberStore(ctx context.Context, ready func(context.Context) error) {
	const whileStarting, afterwards = 100 * time.Millisecond, 10 * time.Second
	remembered := false
	for pause := whileStarting; sched.Sleep(ctx, sched.System{}, pause) == nil; pause = min(2*pause, afterwards) {
		if remembered {
			if known, err := s.Broker.Store(ctx); err != nil || known.ID != "" {
				continue
			}
		}
		if ready(ctx) != nil {
			continue
		}
		// What fails here fails the worker too, which reports it.
		if own, err := s.ownStore(ctx); err == nil {
			remembered = s.Broker.PutStore(ctx, own) == nil
		}
	}
}

func (s System) ownStore(ctx context.Context) (rawstate.Store, error) {
	id, fingerprint, err := s.Sink.Identify(ctx)
	return rawstate.Store{ID: id, URI: s.Sink.URI(), Fingerprint: fingerprint}, err
}

// workersStore returns the store that the workers last wrote to, or zero if nothing
// says. Those of the first release say it only in their heartbeats, with no fingerprint.
func (s System) workersStore(ctx context.Context) (rawstate.Store, error) {
	if known, err := s.Broker.Store(ctx); err != nil || known.ID != "" {
		return known, err
	}
	state, err := s.Broker.State(ctx)
	var latest rawstate.Worker
	for _, worker := range state.Workers {
		if worker.Revision > latest.Revision {
			latest = worker
		}
	}
	return rawstate.Store{ID: latest.StoreID, URI: latest.StoreURI}, err
}

// CheckMounted fails if the workers' store was in the sink's folder and is not there
// now, unless replaces is its ID. It writes nothing, so a worker calls it before it
// prepares what may be a bare mount point.
func (s System) CheckMounted(ctx context.Context, replaces string) error {
	if !strings.HasPrefix(s.Sink.URI(), "file:") {
		return nil
	}
	var known rawstate.Store
	// A cluster may be electing a leader.
	err := retry.Policy{Tries: 15}.Do(ctx, func() (err error) {
		known, err = s.workersStore(ctx)
		return err
	})
	if err != nil || known.URI != s.Sink.URI() || known.ID == replaces {
		return err
	}
	own, err := s.ownStore(ctx)
	if err == nil && own.ID == known.ID {
		return nil
	}
	return fmt.Errorf("%s held the store %s, and does not now (%w). If its volume is not mounted, mount it. "+
		"If that store is gone for good, with its unfinished partitions, set SINK_REPLACE_STORE=%[2]s",
		known.URI, known.ID, cmp.Or(err, fmt.Errorf("its ID is %s", own.ID)))
}

var errCopy = errors.New("looks like a copy of the workers' store")

// checkOriginal fails unless the sink's store is the very one that the workers write to.
func (s System) checkOriginal(ctx context.Context) error {
	known, err := s.workersStore(ctx)
	if err != nil {
		return err
	}
	if known.ID == "" {
		return errors.New("no worker has told this broker which store it writes to; check NATS_URL, or start a worker")
	}
	own, err := s.ownStore(ctx)
	switch {
	case err != nil:
		return err
	case own.ID != known.ID:
		return fmt.Errorf("%s has the ID %s, and the workers write to the store %s at %s; use their settings", own.URI, own.ID, known.ID, known.URI)
	case known.Fingerprint == "" && own.URI != known.URI, known.Fingerprint != "" && own.Fingerprint != known.Fingerprint:
		return fmt.Errorf("%s %w at %s, and may lack their newest rows; "+
			"use the original or, if this has taken its place, restart a worker on it first", own.URI, errCopy, known.URI)
	}
	return nil
}
