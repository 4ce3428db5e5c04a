package ops

import (
	"cmp"
	"testing"

	"github.com/sinkworker/sinkworker/internal/iterate"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/query"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
)

func wantLatestInEvent(t *testing.T, s System, id partition.ID, want partition.RunID) {
	t.Helper()
	if got := *cmp.Or(deletedEvent(t, s, id).LatestRunID, new(partition.RunID)); got != want {
		t.Errorf("the deletion of %s leaves %q as the latest run, want %q", id, got, want)
	}
}

func TestADeletionsEventKnowsWhatBecameOfItsKeyAfterTheListing(t *testing.T) {
	t.Parallel()
	s := idleSystem(t)
	s = s.on(threeNights(t, s, "1"))
	req := DeleteRequest{Selection: partition.Selection{}.InRun(night(2)), By: "me", Reason: "asked"}
	targets, err := s.query().Targets(t.Context(), req.Selection)
	rig.Check(t, err)
	arrive(t, s, fetch("1", 0, 3))
	rig.Check(t, deleteAll(t.Context(), s, query.Exactly(fetch("1", 1, 1))))
	_, err = iterate.Collect(s.Delete(t.Context(), req, targets))
	rig.Check(t, err)
	wantLatestInEvent(t, s, fetch("1", 0, 2), night(3))
	wantLatestInEvent(t, s, fetch("1", 1, 2), night(0))
}

func TestAPrunesEventKnowsOfARunThatCameMeanwhile(t *testing.T) {
	t.Parallel()
	s := idleSystem(t)
	disk := threeNights(t, s, "1")
	prune(t, s.on(when(disk, "Delete", "ads/", func() error { arrive(t, s.on(disk), fetch("1", 0, 3)); return nil })), keeping(1))
	wantLatestInEvent(t, s, fetch("1", 0, 0), night(3))
	wantLatestInEvent(t, s, fetch("1", 1, 0), night(2))
}

func TestWhatAnInterruptedPruneHasLeftDoesNotRemainWhenTheLatestRunIsDeleted(t *testing.T) {
	t.Parallel()
	s, latest := idleSystem(t), fetch("1", 0, 2)
	s = s.on(interruptedPrune(t, s))
	targets, err := s.query().Targets(t.Context(), query.Exactly(latest))
	if err != nil || !targets[0].Latest || targets[0].Remaining != "" {
		t.Errorf("the targets are %+v, %v", targets, err)
	}
	rig.Check(t, deleteAll(t.Context(), s, query.Exactly(latest)))
	wantLatestInEvent(t, s, latest, "")
}
