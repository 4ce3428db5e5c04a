package sink

import (
	"context"
	"errors"
	"iter"
	"path"
	"time"

	"github.com/sinkworker/sinkworker/internal/partition"
)

// Unfinished describes a partition that has been staged and not finalized.
type Unfinished struct {
	ID partition.ID
	// Attempt, Rows and Bytes are as of the latest checkpoint.
	Attempt, Rows, Bytes int64
	// FirstStaged and LastStaged are by the store's clock.
	FirstStaged, LastStaged time.Time
}

// ListUnfinished yields the staged partitions that sel picks and that are
// neither finalized nor aborted. One younger than its writer's first checkpoint
// is not among them.
func (s *RawSink) ListUnfinished(ctx context.Context, sel partition.Selector) iter.Seq2[Unfinished, error] {
	return func(yield func(Unfinished, error) bool) {
		for folder, err := range s.stagingFolders(ctx) {
			if err != nil {
				yield(Unfinished{}, err)
				return
			}
			if listed, _ := parseStaging(folder.Files); !sel.Matches(folder.ID) || listed.deleted() {
				continue
			}
			st, finalized, err := s.examine(ctx, folder)
			if err := s.isolate(ctx, folder.Path, err); err != nil {
				yield(Unfinished{}, err)
				return
			}
			if !finalized && len(st.segments) > 0 && !yield(st.unfinished(folder.ID), nil) {
				return
			}
		}
	}
}

// ListStaged is ListUnfinished for a caller that finds out by itself which partitions are
// finalized: it returns those too. It makes two listings, and no request for each partition.
func (s *RawSink) ListStaged(ctx context.Context, sel partition.Selector) ([]Unfinished, error) {
	var ids []partition.ID
	byAborts := map[string]*staging{}
	for folder, err := range s.stagingFolders(ctx) {
		if err != nil {
			return nil, err
		}
		if !sel.Matches(folder.ID) {
			continue
		}
		if st, err := s.parseStaging(folder.Files); err != nil {
			s.passOver(folder.Path, err)
		} else if len(st.segments) > 0 {
			ids, byAborts[abortsDir(folder.ID)] = append(ids, folder.ID), &st
		}
	}
	if len(ids) == 0 {
		return nil, nil
	}
	for file, err := range s.listBelow(ctx, abortsRoot, sel) {
		if errors.Is(err, ErrUnreadable) {
			s.passOver(file.Name, err)
		} else if err != nil {
			return nil, err
		} else if st := byAborts[path.Dir(file.Name)]; st != nil {
			remembered, _ := parseStaging([]File{file}) // What it cannot read is no abort.
			st.abortAt(remembered.aborted)
		}
	}
	var staged []Unfinished
	for _, id := range ids {
		if st := byAborts[abortsDir(id)]; len(st.segments) > 0 {
			staged = append(staged, st.unfinished(id))
		}
	}
	return staged, nil
}

func (st *staging) unfinished(id partition.ID) Unfinished {
	head := st.segments[len(st.segments)-1]
	return Unfinished{id, head.attempt, head.rows, head.end, st.oldest, st.newest}
}

// FindUnfinished is ListUnfinished for one partition, without a listing of the
// others.
func (s *RawSink) FindUnfinished(ctx context.Context, id partition.ID) (u Unfinished, found bool, err error) {
	files, err := s.listStaged(ctx, id)
	if err != nil {
		return Unfinished{}, false, err
	}
	st, finalized, err := s.examine(ctx, Folder{ID: id, Files: files})
	err = s.isolate(ctx, stagingDir(id), err)
	if err != nil || finalized || len(st.segments) == 0 {
		return Unfinished{}, false, err
	}
	return st.unfinished(id), true, nil
}

// CountUnfinished sums up the staged partitions from one listing. Unlike
// ListUnfinished it makes no request for each, so it also counts one that has just
// been finalized, until its staging is deleted.
func (s *RawSink) CountUnfinished(ctx context.Context) (Swept, error) {
	var total Swept
	for folder, err := range s.stagingFolders(ctx) {
		if err != nil {
			return Swept{}, err
		}
		st, err := s.parseStaging(folder.Files)
		if err != nil {
			s.passOver(folder.Path, err)
		}
		total.count(st)
	}
	return total, nil
}
