package parking

import (
	"context"
	"path"

	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// Erase removes a deleted partition's log, so that no crash brings it back.
func Erase(ctx context.Context, s store.Store, id partition.ID) error {
	log, err := Open(ctx, s, id)
	if err != nil {
		return err
	}
	if err := log.Delete(ctx); err != nil {
		return err
	}
	return s.Sync(ctx, folder(id))
}

// PartitionOf returns the partition whose log a file of the store belongs to, if any.
func PartitionOf(name string) (partition.ID, bool) { return parseFolder(path.Dir(name)) }
