package sink

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink/endings"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// This file lists the staging.

// Staged describes a partition's staged rows that no ending has dropped.
type Staged struct {
	ID partition.ID
	// Position, Attempt, Rows and Bytes are as of the latest checkpoint.
	Position             uint64
	Attempt, Rows, Bytes int64
	// FirstStaged and LastStaged are by the store's clock.
	FirstStaged, LastStaged time.Time
}

// Staged yields the partitions that sel picks and that have staged rows. One that has just been
// finalized is among them until its staging is deleted. It lists the staging, and the endings of
// each run that it finds there. The caller may go on past ErrUnreadable, which comes with the ID
// of the partition that it is about, if any.
func (s *RawSink) Staged(ctx context.Context, sel partition.Selector) iter.Seq2[Staged, error] {
	return func(yield func(Staged, error) bool) {
		for st, err := range s.withEndings(ctx, s.stagings(ctx, sel), time.Time{}) {
			if (err != nil || len(st.segments) > 0 && !st.id.IsPlan()) && !yield(st.describe(), err) {
				return
			}
		}
	}
}

func (st *staging) describe() Staged {
	var head segment
	if len(st.segments) > 0 {
		head = st.segments[len(st.segments)-1]
	}
	return Staged{st.id, head.position, head.attempt, head.rows, head.end, st.oldest, st.newest}
}

type stagingSeq = iter.Seq2[staging, error]

// stagings yields what the names in staging say of each partition that sel picks, before any
// ending is applied. Its errors are those of Staged.
func (s *RawSink) stagings(ctx context.Context, sel partition.Selector) stagingSeq {
	return func(yield func(staging, error) bool) {
		for folder, err := range s.folders(ctx, path.Join(stagingRoot, sel.FlatDir()), stagingFolder) {
			flat := strings.TrimPrefix(stagingFolder(folder.Path+"/"), stagingRoot+"/")
			id, ours := partition.ParseFlatPath(flat)
			st := staging{id: id}
			switch picked := ours && sel.Matches(id); {
			case err == nil && picked:
				st, err = s.parseStaging(id, folder.Files)
			case err == nil, errors.Is(err, ErrUnreadable) && !picked && strings.Contains(flat, "/"):
				continue
			}
			if !yield(st, err) {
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

// listStaging is stagings for one partition.
func (s *RawSink) listStaging(ctx context.Context, id partition.ID) (staging, error) {
	for st, err := range s.stagings(ctx, partition.Selector(id.Parts())) {
		s.traced.add(id)
		return st, err
	}
	return staging{id: id}, nil
}

// findStaging is listStaging, with the partition's endings applied. Those may be acted on.
func (s *RawSink) findStaging(ctx context.Context, id partition.ID) (staging, error) {
	st, err := s.listStaging(ctx, id)
	if err != nil {
		return st, err
	}
	ended, err := s.ended(ctx, id)
	st.end(ended)
	return st, err
}

func (s *RawSink) ended(ctx context.Context, id partition.ID) (endings.Ended, error) {
	ended, err := s.endings.Of(ctx, id)
	if ended.UpTo != 0 {
		s.traced.add(id)
	}
	return ended, err
}

// withEndings applies their endings to the partitions that were last staged after since. It
// looks for those afterwards, since an ending is written before the segments that it drops go.
func (s *RawSink) withEndings(ctx context.Context, listed stagingSeq, since time.Time) stagingSeq {
	const mostHeld = 1 << 14
	return func(yield func(staging, error) bool) {
		var held []staging
		for st, err := range listed {
			switch {
			case err != nil || st.newest.Before(since):
				if !yield(st, err) || err != nil && !errors.Is(err, ErrUnreadable) {
					return
				}
			case len(st.files) > 0:
				held = append(held, st)
			}
			if len(held) == mostHeld {
				if !s.yieldEnded(ctx, held, yield) {
					return
				}
				held = nil
			}
		}
		s.yieldEnded(ctx, held, yield)
	}
}

// yieldEnded reports whether the listing is to go on.
func (s *RawSink) yieldEnded(ctx context.Context, held []staging, yield func(staging, error) bool) bool {
	byRun := map[partition.RunID][]partition.ID{}
	for _, st := range held {
		byRun[st.id.RunID] = append(byRun[st.id.RunID], st.id)
	}
	ended, unknown := map[partition.ID]endings.Ended{}, map[partition.ID]error{}
	for _, run := range slices.Sorted(maps.Keys(byRun)) {
		if err := s.findEnded(ctx, byRun[run], ended, unknown); err != nil {
			yield(staging{}, err)
			return false
		}
	}
	for _, st := range held {
		st.end(ended[st.id])
		if !yield(st, unknown[st.id]) {
			return false
		}
	}
	return true
}

// findEnded adds partitions of one run to ended, and also to unknown if their endings cannot be
// listed. It fails only with the whole store.
func (s *RawSink) findEnded(ctx context.Context, ids []partition.ID, ended map[partition.ID]endings.Ended, unknown map[partition.ID]error) error {
	common := partition.Selector(ids[0].Parts())
	for _, id := range ids {
		ended[id] = endings.Ended{}
		for d, value := range id.Parts() {
			if common[d] != value {
				common[d] = ""
			}
		}
	}
	for e, err := range s.endings.List(ctx, common, endings.Abort, endings.Deletion) {
		switch _, wanted := ended[e.ID]; {
		case err != nil && e.ID == partition.ID{}:
			if !store.FailsAlone(ctx, s.store, err) {
				return err
			}
			for _, id := range ids {
				unknown[id] = fmt.Errorf("the endings of %s %w: %w", id, ErrUnreadable, err)
			}
		case err != nil:
			unknown[e.ID] = err
		case wanted:
			ended[e.ID] = ended[e.ID].With(e)
		}
	}
	return nil
}
