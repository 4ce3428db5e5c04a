package sink

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// This file is what a plan has beyond a partition's two files: its outcome.

func outcomeName(run partition.RunID) string { return partition.PlanOf(run).Path() + "/outcome.json" }

// PlannedRuns returns, in order, the runs that have a plan or are being given one.
func (s *RawSink) PlannedRuns(ctx context.Context) (runs []partition.RunID, err error) {
	names, err := s.store.Subfolders(ctx, partition.PlansDir)
	for _, name := range names {
		if partition.Run.Validate(name) == nil {
			runs = append(runs, partition.RunID(name))
		}
	}
	return runs, err
}

// Plan returns a run's outcome or, if it has none yet, its plan. Its errors are those of OpenPartition.
func (s *RawSink) Plan(ctx context.Context, run partition.RunID) (events.Run, error) {
	id := partition.PlanOf(run)
	if err := id.ValidateStorable(); err != nil {
		return events.Run{}, err
	}
	if file, err := store.ReadFile(ctx, s.store, outcomeName(run)); err == nil {
		var outcome events.Run
		if json.Unmarshal(file, &outcome) != nil || outcome.RunID != run || !outcome.Ended() {
			return events.Run{}, fmt.Errorf("%w: %s is no outcome of a plan", ErrDamaged, outcomeName(run))
		}
		return outcome, nil
	} else if !errors.Is(err, store.ErrNotFound) {
		return events.Run{}, err
	}
	r, err := s.OpenPartition(ctx, id)
	if err != nil {
		return events.Run{}, err
	}
	plan, err := events.PlanIn(events.Finalized{ID: id, RecordCount: r.meta.RecordCount, PayloadSHA256: r.meta.PayloadSHA256, Metadata: r.file})
	if err != nil {
		return plan, fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	return plan, nil
}

// CheckPlanIsComing fails if a run has had the keys of a plan, and no metadata, for longer than it takes to store that.
func (s *RawSink) CheckPlanIsComing(ctx context.Context, run partition.RunID) error {
	const ample = time.Minute
	folder, err := s.listFolder(ctx, partition.PlanOf(run))
	isOld := func(file File) bool { return isPayload(file.Name) && s.scheduler.Now().Sub(file.Modified) > ample }
	if err != nil || folder.Finalized() || !slices.ContainsFunc(folder.Files, isOld) {
		return err
	}
	return fmt.Errorf("the plan of run %s has no metadata; unless workers are held up, send it again, or restore or remove %s", run, folder.Path)
}

// EndPlan gives a plan an outcome unless it has one, and returns that which stands, once it and
// the plan are durable.
func (s *RawSink) EndPlan(ctx context.Context, outcome events.Run) (events.Run, error) {
	file, err := json.Marshal(outcome)
	if err != nil {
		return events.Run{}, err
	}
	// Whoever stored the plan may have died before syncing its names.
	if err := s.store.Sync(ctx, partition.PlanOf(outcome.RunID).Path()); err != nil {
		return events.Run{}, err
	}
	if err := store.CreateOnce(ctx, s.store, outcomeName(outcome.RunID), append(file, '\n')); err != nil {
		return events.Run{}, err
	}
	return s.Plan(ctx, outcome.RunID)
}
