package ops

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"sync"
	"time"

	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/claim"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/history"
	"github.com/sinkworker/sinkworker/internal/iterate"
	"github.com/sinkworker/sinkworker/internal/parking"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/query"
)

// DiscardAction is what Discard did with an unfinished partition.
type DiscardAction string

// The actions.
const (
	// NotIdle means that its rows were staged or parked too recently.
	NotIdle DiscardAction = "not_idle"
	// Kept means that newer messages have reached it, which may complete it.
	Kept DiscardAction = "kept"
	// LeftParked means that it is parked, and the request did not ask for such.
	LeftParked DiscardAction = "parked"
	WouldAbort DiscardAction = "would_abort"
	Aborted    DiscardAction = "aborted"
)

// DiscardRequest says which unfinished partitions have been given up.
type DiscardRequest struct {
	Selection partition.Selection
	// OlderThan is how long ago their rows must have been staged or parked.
	OlderThan time.Duration
	// Parked includes the parked partitions. They may be complete, so a routine clean-up must not
	// drop them.
	Parked bool
	// Send has the aborts sent. Without it nothing changes.
	Send bool
}

// Discarded is a queued, staged or parked partition, and what was done with it.
type Discarded struct {
	query.Incomplete
	Action DiscardAction `json:"action"`
	Idle   time.Duration `json:"-"`
}

// Discard sends each idle partition an abort for its highest attempt, on which a worker
// drops the rows for good. It yields every unfinished partition that it looks at. It
// fails on any store but the workers' own, since only that shows what is idle.
func (s System) Discard(ctx context.Context, req DiscardRequest) iter.Seq2[Discarded, error] {
	return func(yield func(Discarded, error) bool) {
		raw, err := s.Broker.Raw(ctx)
		if err == nil && req.Send {
			err = s.Broker.CheckMayChange(ctx)
		}
		if err == nil {
			req.Selection, err = s.query().Latest(ctx, req.Selection)
		}
		var queued []Discarded
		if err == nil {
			queued, err = s.idleInRaw(ctx, req, raw) // A partition moves from there to the store.
		}
		if err != nil {
			yield(Discarded{}, err)
			return
		}
		checkClaimed := sync.OnceValue(func() error { return claim.CheckTaken(ctx, s.Broker, s.Sink) })
		inStore := map[partition.ID]bool{}
		waiting := iterate.OneByOne(query.ListWaiting(ctx, s.Sink, req.Selection), func(u query.Incomplete) (Discarded, error) {
			inStore[u.ID] = true
			return s.discardOne(ctx, req, raw, u, checkClaimed)
		})
		iterate.Concat(waiting, iterate.Only(iterate.Each(queued), func(d Discarded) bool { return !inStore[d.ID] }))(yield)
	}
}

func (s System) discardOne(ctx context.Context, req DiscardRequest, raw broker.Raw, u query.Incomplete, checkClaimed func() error) (Discarded, error) {
	d := Discarded{Incomplete: u, Action: NotIdle, Idle: raw.Now.Sub(u.Written)}
	if d.Idle < req.OlderThan {
		return d, nil
	}
	if u.State == "parked" && !req.Parked {
		d.Action = LeftParked
		return d, nil
	}
	if err := checkClaimed(); err != nil {
		return Discarded{}, err
	}
	action, err := s.abortIfUnchanged(ctx, u, req.Send)
	if err != nil {
		return Discarded{}, fmt.Errorf("%s: %w", u.ID, err)
	}
	if d.Action = action; action == Aborted {
		// The rows are given up in any case. Without the ending, their letters stay until they are dropped.
		_ = s.Sink.Endings().Discard(ctx, u.ID, raw.Last)
	}
	return d, nil
}

// idleInRaw returns the unfinalized partitions whose last message is old enough, and has yet to
// take durable effect. They are Kept, since those messages may complete them.
func (s System) idleInRaw(ctx context.Context, req DiscardRequest, raw broker.Raw) ([]Discarded, error) {
	if raw.First > raw.Last || raw.Now.Sub(raw.FirstTime) < req.OlderThan || req.Selection.WantsLatest() {
		return nil, nil
	}
	ids, err := s.Broker.Queued(ctx, req.Selection.Selector)
	if err != nil {
		return nil, err
	}
	return iterate.Collect(iterate.Flatten(iterate.Overlap(ctx, iterate.Only(iterate.Each(ids), req.Selection.Matches), func(ctx context.Context, id partition.ID) ([]Discarded, error) {
		if _, err := s.Broker.FindQuietPoint(ctx, id); !errors.Is(err, broker.ErrBusy) {
			return nil, err
		}
		last, err := s.Broker.LastMessage(ctx, id)
		if errors.Is(err, broker.ErrNoMessage) {
			return nil, nil
		}
		idle := raw.Now.Sub(last.Time)
		if err != nil || idle < req.OlderThan || last.Kind == events.Abort {
			return nil, err
		}
		if finalized, err := query.InStore(ctx, s.Sink, []partition.ID{id}); err != nil || len(finalized) > 0 {
			return nil, err
		}
		queued := query.Incomplete{
			Location: partition.Locate(id), State: "queued", Attempt: &last.Parsed.Attempt, Written: last.Time.UTC(),
			Reason: "its messages are queued, and no worker has staged them yet",
		}
		return []Discarded{{Incomplete: queued, Action: Kept, Idle: idle}}, nil
	})))
}

// abortIfUnchanged aborts a listed partition only if no message has reached it since.
// Such a message is caught in one of three places: it is still past its shard's
// checkpoint, or it is staged or parked by the second look at the store, or it comes after the
// quiet point and so makes RAW refuse the abort.
func (s System) abortIfUnchanged(ctx context.Context, listed query.Incomplete, send bool) (DiscardAction, error) {
	// RAW also refuses if old messages were trimmed meanwhile, which is worth another try.
	const tries = 3
	for range tries {
		quiet, err := s.Broker.FindQuietPoint(ctx, listed.ID)
		if errors.Is(err, broker.ErrBusy) {
			return Kept, nil
		} else if err != nil {
			return "", err
		}
		if unread, err := s.hasUnmarked(ctx, listed.ID); unread || err != nil {
			return Kept, err
		}
		switch unchanged, err := s.isUnchanged(ctx, listed); {
		case err != nil:
			return "", err
		case !unchanged:
			return Kept, nil
		case !send:
			return WouldAbort, nil
		}
		err = s.Broker.AbortIfQuiet(ctx, quiet, *listed.Attempt)
		if !errors.Is(err, broker.ErrBusy) {
			return Aborted, err
		}
	}
	return Kept, nil
}

// hasUnmarked reports whether RAW has a message of the partition that is newer than every mark.
// No worker has handled it, though in a stream that has gone back it lies behind the checkpoint.
func (s System) hasUnmarked(ctx context.Context, id partition.ID) (bool, error) {
	last, err := s.Broker.LastMessage(ctx, id)
	if errors.Is(err, broker.ErrNoMessage) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	marks, err := history.List(ctx, s.Sink.Store)
	covers := func(entry history.Entry) bool { return !entry.Mark.Time.Before(last.Time) }
	return len(marks) > 0 && !slices.ContainsFunc(marks, covers), err
}

// isUnchanged looks at the parked messages first, since they go only once they are staged.
func (s System) isUnchanged(ctx context.Context, listed query.Incomplete) (bool, error) {
	log, err := parking.Open(ctx, s.Sink.Store, listed.ID)
	if err != nil {
		return false, err
	}
	if listed.State == "parked" || !log.Empty() {
		return !log.Empty() && log.Describe().Last == listed.Last, nil
	}
	staged, err := iterate.Collect(s.Sink.Staged(ctx, query.Exactly(listed.ID).Selector))
	if err != nil || len(staged) == 0 {
		return false, err
	}
	if now := staged[0]; now.Attempt != *listed.Attempt || now.Rows != *listed.Rows || !now.LastStaged.Equal(listed.Written) {
		return false, nil
	}
	finalized, err := query.InStore(ctx, s.Sink, []partition.ID{listed.ID}) // Its staging outlasts that for a while.
	return err == nil && len(finalized) == 0, err
}
