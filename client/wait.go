package client

import (
	"context"
	"fmt"
	"time"

	"github.com/sinkworker/sinkworker/internal/query"
)

type (
	// State is where a partition stands.
	State = query.State

	// Whereabouts has a partition's ID, its Path and its State. Reason is that of a rejection
	// or a deletion, and Detail is a sentence for a person.
	Whereabouts = query.Whereabouts
)

// The states, as `sinkworker where` gives them.
const (
	StateFinalized  = query.StateFinalized
	StateDeleted    = query.StateDeleted
	StateParked     = query.StateParked
	StateRejected   = query.StateRejected
	StateAborted    = query.StateAborted
	StateUnfinished = query.StateUnfinished
	StateMissing    = query.StateMissing
)

// Expectation is what to wait for: Partitions; a Run alone, until its plan is met; or a Run with
// one of Count and Like.
type Expectation struct {
	Partitions []ID

	Run RunID
	// Count is how many partitions the run should have.
	Count int
	// Like is a run with as many partitions for each source, customer and query. It is not
	// met while any known partition of Run is neither finalized nor deleted.
	Like RunID
	// OrLater has a later run's partition do for Partitions and Like, as it does for a plan.
	OrLater bool

	// Timeout is when to give up with a *NotFinalizedError. 0 is never.
	Timeout time.Duration
}

// NotFinalizedError says what was still lacking when a wait's Timeout passed.
type NotFinalizedError struct {
	Expected, Finalized int
	// Lacking has the state of each partition that is not finalized. Where only a number of
	// them is known to be missing, one element stands for them, with a part of an ID.
	Lacking []Whereabouts
}

func (e *NotFinalizedError) Error() string {
	text := fmt.Sprintf("%d of %d expected partitions are not finalized", e.Expected-e.Finalized, e.Expected)
	if len(e.Lacking) > 0 {
		text += fmt.Sprintf("; the first, %s, is %s", e.Lacking[0].Path, e.Lacking[0].State)
	}
	return text
}

// Wait returns nil once all that is expected is finalized, at once if it is already. It
// leaves nothing behind on the broker, and outlasts an outage of that or of the store.
//
// With a store, any user's credentials will do. The store may be nil for a loader's, and
// then only the partitions whose events the broker still has count. A plan and OrLater need it.
func (c *Client) Wait(ctx context.Context, store *Sink, want Expectation) error {
	if want.Run != "" && want.Partitions == nil && want.Count == 0 && want.Like == "" {
		return c.waitPlan(ctx, store, want)
	}
	req := query.WaitRequest{Partitions: want.Partitions, Count: want.Count, Like: want.Like, OrLater: want.OrLater, Timeout: want.Timeout}
	req.Selection = req.Selection.InRun(want.Run)
	waited, err := c.system(store).Wait(ctx, req)
	if err != nil || waited.Done() && want.Like == "" {
		return err
	}
	c.warnOfUnchecked(ctx, waited.Unchecked)
	if waited.Done() {
		return nil
	}
	return &NotFinalizedError{waited.Expected, waited.Finalized, waited.Lacking}
}

// WaitPartition is Wait for one partition, until ctx ends.
func (c *Client) WaitPartition(ctx context.Context, store *Sink, key Key, run RunID) error {
	return c.Wait(ctx, store, Expectation{Partitions: []ID{{Key: key, RunID: run}}})
}

// State returns where a partition stands. The store may be nil, as for Wait.
//
// It goes by what the credentials may read, and logs what they may not: an extractor's see
// no rejection, and a loader's no queued rows.
func (c *Client) State(ctx context.Context, store *Sink, key Key, run RunID) (Whereabouts, error) {
	state, unchecked, err := c.system(store).StateOf(ctx, ID{Key: key, RunID: run})
	c.warnOfUnchecked(ctx, unchecked)
	return state, err
}

func (c *Client) system(store *Sink) query.System {
	system := query.System{Broker: c.broker}
	if store != nil {
		system.Sink = store.sink
	}
	return system
}

func (c *Client) warnOfUnchecked(ctx context.Context, unchecked []query.Unchecked) {
	for _, u := range unchecked {
		c.log.WarnContext(ctx, "could not check "+u.What, "error", u.Why)
	}
}
