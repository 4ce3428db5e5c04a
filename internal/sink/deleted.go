package sink

import (
	"context"
	"errors"
	"time"

	"github.com/sinkworker/sinkworker/internal/codec"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink/spool"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// ErrDeleted means that an operator deleted the partition. It is also an ErrConflict.
var ErrDeleted error = conflictError("the partition was deleted, and stays so; use a new run ID")

// IsDeleted reports whether the partition has a deletion's ending.
func (s *RawSink) IsDeleted(ctx context.Context, id partition.ID) (bool, error) {
	ended, err := s.ended(ctx, id)
	return ended.Deleted, err
}

// RemoveDeleted removes the files and the staged rows of a partition that has a deletion's
// ending. It refuses any other.
func (s *RawSink) RemoveDeleted(ctx context.Context, id partition.ID) error {
	st, err := s.findStaging(ctx, id)
	if err != nil {
		return err
	}
	if !st.ended.Deleted {
		return errors.New("the partition has not been deleted")
	}
	// Staged rows go first, since a worker may have no right to delete the rest.
	if err := s.deleteForGood(ctx, st.names(), stagingDir(id)); err != nil {
		return err
	}
	folder, err := s.listFolder(ctx, id)
	if err != nil {
		return err
	}
	if err := s.RemoveFolders(ctx, folder); err != nil {
		return err
	}
	return s.abortPayloadUploads(ctx, id)
}

// abortPayloadUploads goes by name, which finds even those that a bucket does not list.
func (s *RawSink) abortPayloadUploads(ctx context.Context, id partition.ID) (err error) {
	if bucket, ok := s.store.(store.Uploader); ok {
		for _, c := range codec.All {
			err = errors.Join(err, bucket.AbortUploads(ctx, id.Prefix()+partition.PayloadFile+c.Suffix()))
		}
	}
	return err
}

// RemoveFolders removes the folders of many partitions at the price of one, given their files.
// The caller must have written their deletions' endings.
func (s *RawSink) RemoveFolders(ctx context.Context, folders ...Folder) error {
	var dirs, metadata, rest []string
	for _, folder := range folders {
		dirs = append(dirs, folder.Path)
		for _, file := range folder.Files {
			if name := folder.Path + "/" + file.Name; file.Name == partition.MetadataFile {
				metadata = append(metadata, name)
			} else {
				rest = append(rest, name)
			}
		}
		if len(folder.Files) == 0 { // An earlier try may have died before the folder itself went.
			rest = append(rest, folder.Path+"/"+partition.PayloadFile)
		}
	}
	// The metadata goes first, and for good: a store may delete names in any order, a crash may
	// bring any back, and no reader may find a finalized partition without its payload.
	if err := s.deleteForGood(ctx, metadata, dirs...); err != nil {
		return err
	}
	return s.deleteForGood(ctx, rest, dirs...)
}

// deleteForGood deletes files of dirs so that no crash brings them back, nor any that an earlier
// try has deleted.
func (s *RawSink) deleteForGood(ctx context.Context, names []string, dirs ...string) error {
	if err := s.store.Delete(ctx, names...); err != nil {
		return err
	}
	return s.store.Sync(ctx, dirs...)
}

// WithStaging returns the partitions that have any file in staging, or whose folder there cannot be listed.
func (s *RawSink) WithStaging(ctx context.Context, sel partition.Selector) (ids []partition.ID, err error) {
	for st, err := range s.stagings(ctx, sel) {
		if err != nil && !errors.Is(err, ErrUnreadable) {
			return nil, err
		}
		ids = append(ids, st.id)
	}
	return ids, nil
}

func labelOf(id partition.ID) spool.Label { return spool.Label(hashOf(id)) }

// EraseScratch removes what dead and frozen workers have left of partitions in the scratch that
// this process shares with them, and the half-written files that are older than a time. A writer
// that still needs one only does its work again.
func (s *RawSink) EraseScratch(ctx context.Context, ids []partition.ID, before time.Time) error {
	labels := map[spool.Label]bool{}
	for _, id := range ids {
		labels[labelOf(id)] = true
	}
	if err := errors.Join(s.volume.Erase(labels), s.sweepTemp(ctx, before)); err != nil {
		return err
	}
	return s.store.Sync(ctx, store.TempDir)
}

// DoubtWhen gives the writer a way to ask whether its caller has been out of touch for so
// long that an operator may have deleted the partition meanwhile, unnoticed.
func (w *PartitionWriter) DoubtWhen(late func() bool) { w.isLate = late }

func (w *PartitionWriter) late() bool { return w.isLate != nil && w.isLate() }

// refuseIfDeleted returns ErrDeleted if the partition is. To save a request, it looks only
// if there is a doubt.
func (w *PartitionWriter) refuseIfDeleted(ctx context.Context, doubt bool) error {
	if !doubt {
		return nil
	}
	if deleted, err := w.sink.IsDeleted(ctx, w.id); err != nil || !deleted {
		return err
	}
	w.sink.removeLeftovers(ctx, w.id)
	return ErrDeleted
}

// removeLeftovers removes what a late writer added to a deleted partition, if it may.
func (s *RawSink) removeLeftovers(ctx context.Context, id partition.ID) {
	if err := s.RemoveDeleted(ctx, id); err != nil && ctx.Err() == nil {
		s.warnings.warn(id.Path(), "could not remove the files of a deleted partition; run sinkworker delete on it again", "partition", id, "error", err)
	}
}
