package endings_test

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink/endings"
	"github.com/sinkworker/sinkworker/internal/sink/store"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
)

// The samples never change.
const (
	sampleLines = "ads.2/clicks.2024-06-01." + monday + "\nads.4/clicks.2024-06-01." + monday + "\n"
	sampleList  = "_sinkworker/endings/v1/deletions/" + monday + "/2.4.2b9e5449b81b8273e126f2c4ae0fc2aa"
	sampleNote  = "_sinkworker/deleting/v2/2b9e5449b81b8273e126f2c4ae0fc2aa"
	// oldNote is how earlier releases noted a deletion under way.
	oldNote = "_sinkworker/deleting/v1/ads.3/clicks.2024-06-01." + tuesday
)

var listed = []partition.ID{idOf("2", monday), idOf("4", monday)}

func TestDeletionsOfOneRunShareAListOfFormat1AndOnlyAPrunesIsNotWatched(t *testing.T) {
	for suffix, watched := range map[string][]partition.ID{".deleted": listed, ".pruned": nil} {
		ctx, disk := t.Context(), diskWith(t)
		tree := treeOn(disk)
		end := tree.Delete
		if watched == nil {
			end = tree.Prune
		}
		rig.Check(t, end(ctx, listed...))
		if content, _ := disk.Content(sampleList + suffix); string(content) != sampleLines {
			t.Errorf("the list %s has %q", suffix, content)
		}
		for _, id := range append(listed, idOf("1", monday), idOf("3", monday), idOf("2", tuesday)) {
			if ended, err := treeOn(disk).Of(ctx, id); err != nil || ended.Deleted != slices.Contains(listed, id) {
				t.Errorf("a writer of %s finds %+v, %v", id, ended, err)
			}
		}
		lone := idOf("9", monday)
		rig.Check(t, tree.Delete(ctx, lone))
		var got []partition.ID
		for e, err := range tree.Watched(ctx, time.Time{}) {
			rig.Check(t, err)
			got = append(got, e.ID)
		}
		if !slices.Equal(got, slices.Concat(watched, []partition.ID{lone})) {
			t.Errorf("with the list %s it watches %v", suffix, got)
		}
	}
}

func TestADamagedListIsNamedAndStopsOnlyThePartitionsThatItMayHold(t *testing.T) {
	ctx, disk := t.Context(), diskWith(t)
	rig.Check(t, store.CreateOnce(ctx, disk, sampleList+".pruned", []byte(sampleLines[:20])))
	if _, err := treeOn(disk).Of(ctx, listed[1]); !errors.Is(err, store.ErrUnreadable) || !strings.Contains(err.Error(), sampleList) {
		t.Errorf("a writer of a listed partition gets %v", err)
	}
	for _, id := range []partition.ID{idOf("5", monday), idOf("2", tuesday)} {
		if ended, err := treeOn(disk).Of(ctx, id); err != nil || ended != (endings.Ended{}) {
			t.Errorf("a writer of %s finds %+v, %v", id, ended, err)
		}
	}
}

func TestNotesOfFormats1And2AreReadAndEndedInParts(t *testing.T) {
	ctx, disk := t.Context(), diskWith(t, oldNote)
	tree := treeOn(disk)
	rig.Check(t, tree.BeginDeletion(ctx, listed...))
	if content, _ := disk.Content(sampleNote); string(content) != sampleLines {
		t.Errorf("the note has %q", content)
	}
	for left := append([]partition.ID{idOf("3", tuesday)}, listed...); len(left) > 0; left = left[1:] {
		if got, err := tree.Deleting(ctx); err != nil || !slices.Equal(got, left) {
			t.Fatalf("the deletions under way are %v, %v; want %v", got, err, left)
		}
		rig.Check(t, tree.EndDeletion(ctx, left[0]))
	}
	wantFiles(t, disk)
}
