package query

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sinkworker/sinkworker/internal/claim"
	"github.com/sinkworker/sinkworker/internal/iterate"
	"github.com/sinkworker/sinkworker/internal/partition"
)

// WaitRequest says what to wait for: Partitions or, with a Selection that names a run,
// either Count or Like.
type WaitRequest struct {
	Partitions []partition.ID
	Selection  partition.Selection
	Count      int
	// Like expects as many partitions for each source, customer and query as that run has, and
	// every other that is known of the run and is not deleted.
	Like partition.RunID
	// OrLater has a later run's partition stand in for one of Partitions or Like. It needs the store.
	OrLater bool

	// Timeout is 0 for none. However short it is, there is one whole look.
	Timeout time.Duration
	// Progress, unless nil, is called whenever there may be news.
	Progress func(Waited)
}

// Waited is how far a wait got.
type Waited struct {
	// Run is the one that is waited for, unless the partitions are of several.
	Run partition.RunID

	Expected, Finalized int
	// Lacking is set once the time is up. Where only a number of partitions is known to be
	// missing, one row stands for them, with the parts of the identity that are known.
	Lacking   []Whereabouts
	Unchecked []Unchecked
}

// Done reports whether all that was expected is finalized.
func (w Waited) Done() bool { return w.Finalized == w.Expected }

// Wait returns once all that is expected is finalized, or the time is up. It listens for
// events, and now and then looks at the store and the stream, so it needs no consumer and
// outlasts an outage of either. Before it succeeds it sees each partition in the store, if
// there is one to look at.
func (s System) Wait(ctx context.Context, req WaitRequest) (Waited, error) {
	if req.OrLater && (s.Sink == nil || req.Count > 0) {
		return Waited{}, errors.New("for a later run to do, the wait needs the store, and either named partitions or a run to be like")
	}
	listening, cancel := within(ctx, req.Timeout)
	defer cancel()
	if err := claim.RefuseOther(ctx, s.Broker, s.Sink); err != nil {
		return Waited{}, err
	}
	s = s.Remembering()
	g, err := s.goalOf(ctx, req)
	if err != nil {
		return Waited{}, err
	}
	w := &waiter{System: s, goal: g, progress: req.Progress, orLater: req.OrLater, absent: map[partition.ID]bool{}, repaired: map[partition.ID]bool{}}
	// Whatever is finalized after this is heard, and whatever before is found.
	news := s.listenFor(g.sel.Selector)
	defer news.close()
	began := time.Now()
	met, err := w.look(ctx, glance)
	if err != nil && !errors.Is(err, errCannotTell) { // An outage may pass.
		return Waited{}, err
	}
	for pause := time.Second / 2; !met; pause = min(2*pause, 8*time.Second) {
		// A look that is slow is also rare.
		news.listen(listening, max(pause, 4*time.Since(began)), w.hear)
		if listening.Err() != nil {
			return w.explain(ctx)
		}
		began = time.Now()
		met, _ = w.look(listening, glance) // The next may get through, and the last one reports.
	}
	return w.result(), nil
}

func (s System) goalOf(ctx context.Context, req WaitRequest) (*goal, error) {
	sel := req.Selection
	switch {
	case len(req.Partitions) > 0 && req.Count == 0 && req.Like == "":
		for _, id := range req.Partitions {
			if err := id.Validate(); err != nil {
				return nil, err
			}
		}
		return goalOfNames(req.Partitions), nil
	case len(req.Partitions) > 0 || runOf(sel) == "" || req.Count < 0 || (req.Count > 0) == (req.Like != ""):
		return nil, errors.New("expect some partitions, or a run with either a count or a run that it should be like")
	case sel.WantsLatest():
		q, err := s.open(ctx, sel, routeFor(sel), holders, nil)
		if err != nil {
			return nil, err
		}
		if sel = q.Selection; sel.WantsLatest() {
			return nil, errors.New("there is no run yet, so none is the latest")
		}
	}
	if req.Count > 0 {
		return goalOfCount(sel, req.Count), sel.Validate()
	}
	if s.Broker != nil {
		if _, err := s.Broker.EventStream(ctx); errors.Is(err, nats.ErrPermissionViolation) {
			return nil, fmt.Errorf("to compare runs, the NATS user must be able to read rejections, as loader and operator are: %w", err)
		}
	}
	model, err := s.readModel(ctx, sel, req.Like)
	return goalOfModel(sel, model), err
}

// readModel returns the finalized partitions of the run that sel's should be like, even those whose
// files are gone.
func (s System) readModel(ctx context.Context, sel partition.Selection, like partition.RunID) (model []partition.ID, err error) {
	if err := errors.Join(sel.Validate(), partition.Run.Validate(string(like))); err != nil {
		return nil, err
	}
	if sel == sel.InRun(like) {
		return nil, fmt.Errorf("run %s is always like itself; name an earlier one", like)
	}
	q, err := s.open(ctx, sel.InRun(like), routeFor(sel), nil, []reader{records})
	if err != nil {
		return nil, err
	}
	for row, err := range iterate.Only(q.Partitions(ctx), func(row Row) bool { return row.State == StateFinalized || row.State == StateMissing }) {
		if err != nil {
			return nil, err
		}
		model = append(model, row.ID)
	}
	if model == nil {
		return nil, fmt.Errorf("run %s has no finalized partition to go by; `sinkworker runs` lists the runs", like)
	}
	return model, nil
}
