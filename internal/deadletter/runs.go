package deadletter

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/iterate"
	"github.com/sinkworker/sinkworker/internal/partition"
)

// Runs returns the valid run IDs of the letters that sel can pick, in no order. It goes by the
// letters' names, and reads only the newest of each run, and those of format 1.
func (l *Letters) Runs(ctx context.Context, sel partition.Selector) ([]partition.RunID, error) {
	places, err := l.places(ctx, searchFor(sel))
	if err != nil {
		return nil, err
	}
	runs := map[partition.RunID]bool{}
	// known has the checksums of those runs, and that which stands for an invalid one.
	known := map[string]bool{checksum(""): true}
	for _, at := range slices.Backward(places) {
		if run, _ := at.filing.split(); known[run] {
			continue
		}
		letter, err := l.get(ctx, at.filing, at.sequence)
		if err != nil && !errors.Is(err, ErrNotFound) && !errors.Is(err, ErrBroken) {
			return nil, err
		}
		if run := PartitionOf(letter.LetterSummary).RunID; partition.Run.Validate(string(run)) == nil {
			runs[run], known[checksum(string(run))] = true, true
		}
	}
	return slices.Collect(maps.Keys(runs)), nil
}

// places returns where the letters of a search are, in the order of their sequences.
func (l *Letters) places(ctx context.Context, search filing) ([]place, error) {
	subjects, err := l.stream.handle().Subjects(ctx, ">")
	if err != nil {
		return nil, err
	}
	places, err := iterate.Collect(l.files.search(ctx, search))
	for _, subject := range subjects {
		if c := asChunk(events.Stored{Subject: subject}); !c.foreign && search.takes(c.filing) {
			places = append(places, place{sequence: c.sequence, filing: c.filing})
		}
	}
	slices.SortFunc(places, bySequence)
	return places, err
}
