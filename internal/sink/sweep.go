package sink

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sched"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// stagingFolders yields each partition's staging, with its files' full names. It passes
// over what cannot be listed.
func (s *RawSink) stagingFolders(ctx context.Context) folderSeq {
	return func(yield func(Folder, error) bool) {
		for folder, err := range s.readable(s.folders(ctx, stagingRoot, stagingFolder)) {
			if err != nil {
				yield(Folder{}, err)
				return
			}
			id, ours := parseStagingDir(folder.Path)
			if !ours {
				continue
			}
			staged := Folder{Path: folder.Path, ID: id}
			for _, file := range folder.Files {
				if !strings.Contains(file.Name, "/") {
					file.Name = folder.Path + "/" + file.Name
					staged.Files = append(staged.Files, file)
				}
			}
			if !yield(staged, nil) {
				return
			}
		}
	}
}

// stagingFolder returns the partition's folder that a file below stagingRoot lies in,
// at any depth.
func stagingFolder(name string) string {
	segments := strings.Split(name, "/")
	return path.Join(segments[:min(len(segments)-1, 3)]...)
}

// isolate keeps one folder's failure from stopping work on the others. It returns
// err only if the store fails as a whole.
func (s *RawSink) isolate(ctx context.Context, dir string, err error) error {
	if err == nil || s.Ping(ctx) != nil {
		return err
	}
	s.passOver(dir, err)
	return nil
}

func (s *RawSink) passOver(name string, err error) {
	s.warnings.warn(name, "passing over a folder that cannot be read or deleted", "path", s.store.URI(name), "error", err)
}

// examine returns a partition's staging, and whether it is finalized. With an error it
// still returns what the names in the listing say.
func (s *RawSink) examine(ctx context.Context, staged Folder) (st staging, finalized bool, err error) {
	if st, err = s.readStaging(ctx, staged.ID, staged.Files); err != nil {
		return st, false, err
	}
	folder, err := s.listFolder(ctx, staged.ID)
	return st, folder.Finalized(), err
}

// ClearStaging deletes the staging of a partition. Call it only once Finalize
// has succeeded or WritePartition has returned ErrFinalized.
func (s *RawSink) ClearStaging(ctx context.Context, id partition.ID) error {
	files, err := s.listStaged(ctx, id)
	if err != nil {
		return err
	}
	st, err := s.parseStaging(files)
	if err != nil || len(st.files) == 0 {
		return err
	}
	return s.store.Delete(ctx, st.namesUpTo(DeletedPosition-1)...)
}

// ClearAborted deletes what the Abort at position dropped. Call it only once no
// writer will be given input from before position again.
func (s *RawSink) ClearAborted(ctx context.Context, id partition.ID, position uint64) error {
	st, err := s.listStaging(ctx, id)
	if err != nil {
		return err
	}
	return s.clearAborted(ctx, id, st, position)
}

func (s *RawSink) clearAborted(ctx context.Context, id partition.ID, st staging, position uint64) error {
	names := st.namesUpTo(position)
	if len(names) == 0 {
		return nil
	}
	if err := s.createOnce(ctx, abortsDir(id)+"/"+abortName(position), store.Bytes(nil)); err != nil {
		return err
	}
	return s.store.Delete(ctx, names...)
}

// Swept sums up the unfinished partitions that a sweep left.
type Swept struct {
	Unfinished int
	// Oldest is when the oldest of them was first staged.
	Oldest time.Time
}

func (s *Swept) count(st staging) {
	if len(st.segments) == 0 {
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

// Sweep deletes what dead and frozen writers left: temporary files, and staging
// of partitions that are finalized, or were aborted at or before settled. To save
// requests, it asks whether a partition is finalized only if it was last staged after
// since, and then only for a few, chosen at random.
// A partition that fails is passed over with a warning.
func (s *RawSink) Sweep(ctx context.Context, settled uint64, since time.Time) (Swept, error) {
	var swept Swept
	sweep := func(folder Folder) error {
		st, err := s.sweepPartition(ctx, folder, settled)
		swept.count(st)
		return s.isolate(ctx, folder.Path, err)
	}
	suspects := sample{scheduler: s.scheduler, size: maxSuspects}
	for folder, err := range s.stagingFolders(ctx) {
		if err != nil {
			return Swept{}, err
		}
		switch st, unreadable := s.parseStaging(folder.Files); {
		case unreadable != nil:
			err = s.isolate(ctx, folder.Path, unreadable)
		case st.deleted():
			s.sweepDeleted(ctx, folder.ID, st, since)
		case st.aborted > 0:
			err = sweep(folder)
		case st.newest.Before(since):
			swept.count(st)
		default:
			passedOver, _ := parseStaging(suspects.add(folder).Files) // It has been parsed before.
			swept.count(passedOver)
		}
		if err != nil {
			return Swept{}, err
		}
	}
	for _, folder := range suspects.chosen {
		if err := sweep(folder); err != nil {
			return Swept{}, err
		}
	}
	return swept, s.isolate(ctx, store.TempDir, s.sweepTemp(ctx))
}

// sample is some of the folders that it has been given, each with the same chance.
type sample struct {
	scheduler  sched.Scheduler
	size, seen int
	chosen     []Folder
}

// add returns the folder that this leaves out, if any.
func (s *sample) add(folder Folder) Folder {
	s.seen++
	if s.seen <= s.size {
		s.chosen = append(s.chosen, folder)
		return Folder{}
	}
	if i := int(s.scheduler.Random(int64(s.seen))); i < s.size {
		s.chosen[i], folder = folder, s.chosen[i]
	}
	return folder
}

// sweepPartition returns what remains of the partition's staging.
func (s *RawSink) sweepPartition(ctx context.Context, staged Folder, settled uint64) (staging, error) {
	st, finalized, err := s.examine(ctx, staged)
	switch {
	case err != nil:
		return st, err
	case finalized:
		if err := s.store.Sync(ctx, staged.ID.Path()); err != nil {
			return st, err
		}
		return staging{}, s.store.Delete(ctx, st.namesUpTo(DeletedPosition-1)...)
	case st.aborted <= settled && !st.deleted():
		return st, s.clearAborted(ctx, staged.ID, st, st.aborted)
	default:
		return st, nil
	}
}

func (s *RawSink) sweepTemp(ctx context.Context) error {
	const abandonedAfter = time.Hour
	files, err := s.listFiles(ctx, store.TempDir)
	files = slices.DeleteFunc(files, func(file File) bool { return s.scheduler.Now().Sub(file.Modified) < abandonedAfter })
	for _, file := range files {
		err = errors.Join(err, s.store.Delete(ctx, file.Name))
	}
	return err
}
