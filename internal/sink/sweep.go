package sink

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sched"
	"github.com/sinkworker/sinkworker/internal/sink/endings"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// isolate keeps one folder's failure from stopping work on the others. It returns
// err only if the store fails as a whole.
func (s *RawSink) isolate(ctx context.Context, dir string, err error) error {
	if !store.FailsAlone(ctx, s.store, err) {
		return err
	}
	s.passOver(dir, err)
	return nil
}

func (s *RawSink) passOver(name string, err error) {
	s.warnings.warn(name, "passing over a folder that cannot be read or deleted", "path", s.store.URI(name), "error", err)
}

// ClearStaging deletes the staging of a partition. Call it only once Finalize
// has succeeded or WritePartition has returned ErrFinalized.
func (s *RawSink) ClearStaging(ctx context.Context, id partition.ID) error {
	st, err := s.listStaging(ctx, id)
	if err != nil || len(st.files) == 0 {
		return err
	}
	return s.store.Delete(ctx, st.names()...)
}

// Swept sums up the unfinished partitions that a sweep left.
type Swept struct {
	Unfinished int
	// Oldest is when the oldest of them was first staged.
	Oldest time.Time
}

func (s *Swept) count(st staging) {
	if len(st.segments) == 0 || st.id.IsPlan() {
		return
	}
	s.Unfinished++
	if s.Oldest.IsZero() || st.oldest.Before(s.Oldest) {
		s.Oldest = st.oldest
	}
}

// maxSuspects is how many partitions a sweep asks about only because they have staging. A
// finalized one keeps some only by a rare accident, and it does no harm until it is found.
const maxSuspects = 16

// Sweep deletes what dead and frozen writers left: temporary files, staging of partitions that
// are finalized, aborted or deleted, and files of deleted partitions. To save requests, it
// suspects only what was staged or deleted after since, and asks whether a partition is
// finalized only for a few, chosen at random. A partition that fails is passed over with a warning.
func (s *RawSink) Sweep(ctx context.Context, since time.Time) (Swept, error) {
	var swept Swept
	suspects := sample{scheduler: s.scheduler, size: maxSuspects}
	for st, err := range s.withEndings(ctx, s.stagings(ctx, partition.Selector{}), since) {
		if err != nil && !errors.Is(err, ErrUnreadable) {
			return Swept{}, err
		}
		if len(st.dropped()) > 0 {
			err = errors.Join(err, s.sweepEnded(ctx, st.id))
		}
		if err := s.isolate(ctx, stagingDir(st.id), err); err != nil {
			return Swept{}, err
		}
		if len(st.files) > len(st.dropped()) && !st.newest.Before(since) {
			st = suspects.add(st)
		}
		swept.count(st)
	}
	for _, st := range suspects.chosen {
		finalized, err := s.sweepIfFinalized(ctx, st)
		if err := s.isolate(ctx, stagingDir(st.id), err); err != nil {
			return Swept{}, err
		}
		if !finalized {
			swept.count(st)
		}
	}
	if err := s.sweepDeleted(ctx, since); err != nil {
		return Swept{}, err
	}
	const abandonedAfter = time.Hour
	return swept, s.isolate(ctx, store.TempDir, s.sweepTemp(ctx, s.scheduler.Now().Add(-abandonedAfter)))
}

// sample is some of the partitions that it has been given, each with the same chance.
type sample struct {
	scheduler  sched.Scheduler
	size, seen int
	chosen     []staging
}

// add returns the partition that this leaves out, if any.
func (s *sample) add(st staging) staging {
	s.seen++
	if s.seen <= s.size {
		s.chosen = append(s.chosen, st)
		return staging{}
	}
	if i := int(s.scheduler.Random(int64(s.seen))); i < s.size {
		s.chosen[i], st = st, s.chosen[i]
	}
	return st
}

// sweepEnded looks at the partition again, since an ending in a listing may not be durable.
func (s *RawSink) sweepEnded(ctx context.Context, id partition.ID) error {
	st, err := s.findStaging(ctx, id)
	if err != nil {
		return err
	}
	if st.ended.Deleted {
		s.removeLeftovers(ctx, id)
		return nil
	}
	return s.store.Delete(ctx, st.dropped()...)
}

func (s *RawSink) sweepIfFinalized(ctx context.Context, st staging) (finalized bool, err error) {
	folder, err := s.listFolder(ctx, st.id)
	if err != nil || !folder.Finalized() {
		return false, err
	}
	if err := s.store.Sync(ctx, folder.Path); err != nil {
		return false, err
	}
	return true, s.store.Delete(ctx, st.names()...)
}

// sweepDeleted removes what late writers have added to the folders of deleted partitions.
func (s *RawSink) sweepDeleted(ctx context.Context, since time.Time) error {
	for e, err := range s.endings.Watched(ctx, since) {
		folder := Folder{Path: endings.WatchRoot}
		if err == nil {
			folder, err = s.listFolder(ctx, e.ID)
		}
		if len(folder.Files) > 0 {
			s.removeLeftovers(ctx, e.ID)
		}
		if err := s.isolate(ctx, folder.Path, err); err != nil {
			return err
		}
	}
	return nil
}

func (s *RawSink) sweepTemp(ctx context.Context, before time.Time) error {
	files, err := store.ListAll(ctx, s.store, store.TempDir)
	files = slices.DeleteFunc(files, func(file File) bool { return file.Modified.After(before) })
	for _, file := range files {
		err = errors.Join(err, s.store.Delete(ctx, file.Name))
	}
	return err
}
