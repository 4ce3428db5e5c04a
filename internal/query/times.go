package query

import (
	"context"
	"fmt"
	"iter"
	"time"

	"github.com/sinkworker/sinkworker/internal/iterate"
	"github.com/sinkworker/sinkworker/internal/ledger"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink"
	"github.com/sinkworker/sinkworker/internal/sink/endings"
)

// Dated is the folder of a finalized partition, and when it was finalized.
type Dated struct {
	sink.Folder
	Time time.Time
}

// WithTimes gives each folder the time that the ledger records, since a copy of the store
// changes that of the files. Only an unrecorded partition has the time of its metadata file.
func WithTimes(ctx context.Context, s *sink.Site, folders iter.Seq2[sink.Folder, error]) iter.Seq2[Dated, error] {
	var view *ledger.View
	return iterate.Flatten(iterate.OneByOne(batches(folders), func(batch []sink.Folder) (dated []Dated, err error) {
		if view == nil {
			if view, err = ledger.Open(ctx, s.Store); err != nil {
				return nil, fmt.Errorf("reading the ledger for the times of partitions: %w", err)
			}
		}
		ids := make([]partition.ID, len(batch))
		for i, folder := range batch {
			ids[i] = folder.ID
		}
		recorded, err := view.Find(ctx, ids)
		for _, folder := range batch {
			at := folder.FinalizedAt()
			if e := recorded[folder.ID]; e.Action == ledger.Finalized {
				at = e.Time
			}
			dated = append(dated, Dated{folder, at})
		}
		return dated, err
	}))
}

// batches groups items for look-ups in the ledger. A walk goes by key and the index by run, so
// each batch may read every page, and they are as large as memory allows.
func batches[Item any](items iter.Seq2[Item, error]) iter.Seq2[[]Item, error] {
	return iterate.Batches(items, 1<<15)
}

// Standing is Finalized without the partitions whose deletion has begun, and without those that
// were finalized before since.
func Standing(ctx context.Context, s *sink.Site, sel partition.Selection, latest bool, since time.Time) iter.Seq2[sink.Folder, error] {
	return StandingAmong(ctx, s, sel, Walk(ctx, s, sel), latest, since)
}

// StandingAmong is Standing for a caller that has its own use for the Walk of sel.
func StandingAmong(ctx context.Context, s *sink.Site, sel partition.Selection, walk iter.Seq2[sink.Folder, error], latest bool, since time.Time) iter.Seq2[sink.Folder, error] {
	return func(yield func(sink.Folder, error) bool) {
		deleted := map[partition.ID]bool{}
		listed := sel.Selector
		if sel.WantsLatest() {
			listed = sel.AnyRun().Selector
		}
		for e, err := range s.Endings().List(ctx, listed, endings.Deletion) {
			if err != nil {
				yield(sink.Folder{}, err)
				return
			}
			deleted[e.ID] = true
		}
		folders := iterate.Only(finalizedAmong(walk, latest), func(folder sink.Folder) bool { return !deleted[folder.ID] })
		if since.IsZero() {
			folders(yield)
			return
		}
		recent := iterate.Only(WithTimes(ctx, s, folders), func(d Dated) bool { return !d.Time.Before(since) })
		iterate.OneByOne(recent, func(d Dated) (sink.Folder, error) { return d.Folder, nil })(yield)
	}
}
