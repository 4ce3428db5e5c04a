package ops

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"slices"

	"github.com/sinkworker/sinkworker/internal/iterate"
	"github.com/sinkworker/sinkworker/internal/ledger"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sched"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// KeepsVersions reports whether the store is a bucket in which deleted files remain as earlier versions.
func (s System) KeepsVersions(ctx context.Context) (bool, error) {
	if bucket, ok := s.Sink.Store.(store.Versioned); ok {
		return bucket.KeepsVersions(ctx)
	}
	return false, nil
}

// DeleteVersions removes the earlier versions of the selected partitions that the ledger has as
// deleted: of their files, staged rows and parked messages. A dead letter's name does not say whose
// it is, so it removes those of every letter that is gone. It returns how many that was, and
// goes on past any that is locked.
func (s System) DeleteVersions(ctx context.Context, sel partition.Selection) (deleted int, err error) {
	if keeps, err := s.KeepsVersions(ctx); err == nil && !keeps {
		return 0, nil
	}
	bucket := s.Sink.Store.(store.Versioned)
	dirs := []string{sel.Dir()}
	if sel.Dir() != "" {
		dirs = append(dirs, "_staging", store.PrivateDir)
	}
	listed := iterate.Expand(iterate.Each(dirs), func(dir string) iter.Seq2[store.Version, error] { return bucket.EarlierVersions(ctx, dir) })
	picked := iterate.Only(listed, func(v store.Version) bool { return mayHold(v.Name, sel) })
	var kept int
	var firstRefusal error
	for versions, err := range iterate.Batches(picked, 2*batchSize) {
		if err == nil {
			versions, err = s.withoutStanding(ctx, versions)
		}
		if err != nil {
			return deleted, err
		}
		var refused []refusal[store.Version]
		if err = bucket.DeleteVersions(ctx, versions...); store.FailsAlone(ctx, s.Sink.Store, err) {
			refused, err = tryEach(ctx, s.Sink.Store, versions, func(ctx context.Context, v store.Version) error { return bucket.DeleteVersions(ctx, v) })
		}
		if err != nil {
			return deleted, err
		}
		if deleted += len(versions) - len(refused); len(refused) > 0 {
			kept, firstRefusal = kept+len(refused), cmp.Or(firstRefusal, refused[0].err)
		}
	}
	if kept > 0 {
		return deleted, fmt.Errorf("the store refused %d of %d, the first with: %w", kept, kept+deleted, firstRefusal)
	}
	return deleted, nil
}

// withoutStanding leaves out the versions of partitions that are not on record as deleted.
func (s System) withoutStanding(ctx context.Context, versions []store.Version) ([]store.Version, error) {
	view, err := ledger.NewWriter(s.Sink.Store, sched.System{}).View(ctx)
	if err != nil {
		return nil, err
	}
	ids := make([]partition.ID, len(versions))
	for i, v := range versions {
		ids[i], _ = partitionOf(v.Name)
	}
	recorded, err := view.Find(ctx, ids)
	return slices.DeleteFunc(versions, func(v store.Version) bool {
		id, found := partitionOf(v.Name)
		return found && recorded[id].Action != ledger.Deleted
	}), err
}
