package query

import (
	"context"
	"errors"
	"fmt"

	"github.com/sinkworker/sinkworker/internal/claim"
	"github.com/sinkworker/sinkworker/internal/ledger"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink"
)

// Target is a partition that a deletion picks, and what there is of it.
type Target struct {
	partition.Location
	// Finalized means that its metadata is in the store.
	Finalized   bool `json:"finalized"`
	DeadLetters int  `json:"dead_letters"`
	// Latest means that it is its key's latest run.
	Latest bool `json:"latest"`
	// Remaining is the latest run that its key has once all targets are deleted, or "".
	Remaining partition.RunID `json:"-"`
	// AsOf is the last sequence that RAW_EVENTS had before any target was looked for.
	AsOf uint64 `json:"-"`
	// Gone means that an earlier deletion has left nothing to do.
	Gone bool `json:"-"`
	// Problem is why it cannot be deleted, or not all of it.
	Problem string `json:"problem,omitempty"`

	Folder sink.Folder `json:"-"`
}

// IsPartition is false for the dead letters of an invalid identity, which are only dropped,
// and for a folder that is misnamed, or is above the partitions and cannot be listed.
func (t Target) IsPartition() bool { return t.Validate() == nil }

// Targets returns, by path, every partition that sel picks and that has left anything
// in the store, the ledger or the broker, or that is planned. Unlike Open, it fails unless all of them answer.
// A folder that cannot be listed or parsed is a target with a Problem, and comes last unless it
// is a partition's. So is a broken dead letter that may be anyone's.
func (s System) Targets(ctx context.Context, sel partition.Selection) ([]Target, error) {
	if sel == (partition.Selection{}) || sel.WantsLatest() {
		return nil, errors.New("a deletion needs a selection, and one that means the same when it is run again")
	}
	if err := sel.Validate(); err != nil {
		return nil, err
	}
	if err := claim.Check(ctx, s.Broker, s.Sink); err != nil {
		return nil, err
	}
	stream, err := s.Broker.EventStream(ctx)
	if err != nil {
		return nil, err
	}
	view, err := s.openLedger(ctx)
	if err != nil {
		return nil, err
	}
	src, found, recorded := sources{System: s, view: view}, leads{}, leads{}
	for _, r := range []reader{queue, parkedOnes, staging, deletions, ended} {
		// Deleting a partition whose staging is hidden fails by itself, and must stop no other.
		if err := r.read(src, ctx, sel, found); err != nil && !errors.Is(err, errPassedOver) {
			return nil, err
		}
	}
	rejected := leads{}
	if err := src.readRejections(ctx, sel, rejected); err != nil {
		return nil, err
	}
	for id := range rejected.within(func(id partition.ID) bool { return id.Validate() == nil }) {
		found.on(id)
	}
	if err := src.readEntries(ctx, sel, recorded); err != nil {
		return nil, err
	}
	for id := range recorded {
		found.on(id)
	}
	if err := src.readPlanned(ctx, sel, found); err != nil {
		return nil, err
	}
	broken, err := s.listLetters(ctx, sel, found)
	if err != nil {
		return nil, err
	}
	var targets, others []Target
	for _, letter := range broken {
		others = append(others, Target{Location: partition.Location{Path: fmt.Sprint("dead letter ", letter.Sequence)}, Problem: letter.Detail})
	}
	folders := map[partition.ID]Sighting{}
	for seen, err := range Search(ctx, s.Sink, sel) {
		switch {
		case err != nil:
			return nil, err
		case seen.ID != partition.ID{}:
			folders[seen.ID] = seen
			found.on(seen.ID)
		case seen.Problem != nil:
			others = append(others, Target{Location: partition.Location{Path: seen.Path}, Problem: seen.Problem.Error()})
		}
	}
	for _, id := range found.ids() {
		known := found[id]
		folder, hasFolder := folders[id]
		t := Target{Location: partition.Locate(id), Finalized: folder.Finalized(), DeadLetters: len(known.letters), Folder: folder.Folder}
		deleted := known.facts.have(Deleted) && recorded.on(id).facts.have(Deleted)
		t.Gone = deleted && !known.facts.have(Deleting) && known.parked == nil && !hasFolder && t.DeadLetters == 0
		if folder.Problem != nil {
			t.Problem = folder.Problem.Error()
		}
		targets = append(targets, t)
	}
	err = src.compareWithOtherRuns(ctx, sel, targets)
	targets = append(targets, others...)
	for i := range targets {
		targets[i].AsOf = stream.Last
	}
	return targets, err
}

// compareWithOtherRuns sets Latest and Remaining. A run whose deletion is unfinished does not remain.
func (src sources) compareWithOtherRuns(ctx context.Context, sel partition.Selection, targets []Target) error {
	latest, remaining := map[partition.Key]partition.RunID{}, map[partition.Key]partition.RunID{}
	for _, t := range targets {
		if t.Finalized {
			latest[t.Key] = max(latest[t.Key], t.RunID)
		}
	}
	if runOf(sel) != "" { // Any other selection takes all runs of its keys.
		begun, err := src.Sink.Endings().Deleting(ctx)
		if err != nil {
			return err
		}
		recorded, err := src.find(ctx, begun)
		if err != nil {
			return err
		}
		for seen, err := range Sightings(ctx, src.Sink, sel.AnyRun()) {
			if err != nil {
				return err
			}
			if seen.Finalized() && !sel.Matches(seen.ID) && recorded[seen.ID].Action != ledger.Deleted {
				remaining[seen.ID.Key] = seen.ID.RunID
			}
		}
	}
	for i, t := range targets {
		targets[i].Remaining = remaining[t.Key]
		targets[i].Latest = t.Finalized && t.RunID == max(latest[t.Key], remaining[t.Key])
	}
	return nil
}
