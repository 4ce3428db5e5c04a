package query

import (
	"context"
	"encoding/json"
	"errors"
	"iter"
	"slices"
	"time"

	"github.com/sinkworker/sinkworker/internal/iterate"
	"github.com/sinkworker/sinkworker/internal/parking"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// Details is a finalized partition as its listing and its metadata describe it.
type Details struct {
	partition.Location
	// RecordCount and Metadata are absent if there is a Problem.
	RecordCount *int64 `json:"record_count,omitempty"`
	// StoredBytes is the size of the payload file, compressed if it is.
	StoredBytes int64           `json:"stored_bytes"`
	Finalized   time.Time       `json:"finalized_at"`
	Metadata    json.RawMessage `json:"metadata,omitempty"`
	Problem     string          `json:"problem,omitempty"`
}

// ListDetails reads the metadata of the partitions that Finalized yields.
func ListDetails(ctx context.Context, s *sink.Site, sel partition.Selection, latest bool) iter.Seq2[Details, error] {
	return iterate.Overlap(ctx, WithTimes(ctx, s, Finalized(ctx, s, sel, latest)), func(ctx context.Context, folder Dated) (Details, error) {
		return readDetails(ctx, s, folder)
	})
}

func readDetails(ctx context.Context, s *sink.Site, folder Dated) (Details, error) {
	payload, _ := folder.Payload()
	d := Details{Location: partition.Locate(folder.ID), StoredBytes: payload.Size, Finalized: folder.Time}
	reader, err := s.OpenPartition(ctx, folder.ID)
	if errors.Is(err, sink.ErrDamaged) {
		d.Problem = err.Error()
		return d, nil
	} else if err != nil {
		return d, err
	}
	d.RecordCount = new(reader.Metadata().RecordCount)
	d.Metadata = reader.MetadataObject()
	return d, nil
}

// Incomplete is a partition that has left traces in the store, and is not finalized.
type Incomplete struct {
	partition.Location
	// State is "parked", "staged", or "no_metadata" for a folder that has only a payload.
	State string `json:"state"`
	// Attempt is known of a staged or parked one, and Rows only of a staged one.
	Attempt *int64    `json:"attempt,omitempty"`
	Rows    *int64    `json:"rows,omitempty"`
	Bytes   int64     `json:"bytes"`
	Written time.Time `json:"written_at"`
	// Reason is why it was parked.
	Reason string `json:"reason,omitempty"`
	// Last is the sequence of its last parked message.
	Last uint64 `json:"-"`
}

func staged(u sink.Staged) (Incomplete, error) {
	return Incomplete{Location: partition.Locate(u.ID), State: "staged", Attempt: &u.Attempt, Rows: &u.Rows, Bytes: u.Bytes, Written: u.LastStaged.UTC()}, nil
}

// listWaiting yields the parked partitions that sel picks, and then the others of unfinished. It
// adds to hasLog each that has parked messages, dropped or not.
func listWaiting(ctx context.Context, s *sink.Site, sel partition.Selection, unfinished iter.Seq2[sink.Staged, error], hasLog map[partition.ID]bool) iter.Seq2[Incomplete, error] {
	return func(yield func(Incomplete, error) bool) {
		logs, err := iterate.Collect(parkedLogs(ctx, s, sel))
		if err != nil {
			yield(Incomplete{}, err)
			return
		}
		for _, log := range logs {
			hasLog[log.Describe().ID] = true
		}
		logs = slices.DeleteFunc(logs, func(log *parking.Log) bool { return log.Describe().Dropped })
		parked := iterate.Overlap(ctx, iterate.Each(logs), func(ctx context.Context, log *parking.Log) (Incomplete, error) {
			return describeParked(ctx, s, log), ctx.Err()
		})
		others := iterate.Only(unfinished, func(u sink.Staged) bool { return !hasLog[u.ID] })
		iterate.Concat(parked, iterate.OneByOne(others, staged))(yield)
	}
}

// ListWaiting yields the parked partitions that sel picks, and then the staged ones. sel must have
// been through Latest.
func ListWaiting(ctx context.Context, s *sink.Site, sel partition.Selection) iter.Seq2[Incomplete, error] {
	return listWaiting(ctx, s, sel, ListUnfinished(ctx, s, sel), map[partition.ID]bool{})
}

// ListUnfinished yields the staged partitions that sel picks. sel must have been through Latest.
func ListUnfinished(ctx context.Context, s *sink.Site, sel partition.Selection) iter.Seq2[sink.Staged, error] {
	return iterate.Flatten(iterate.Overlap(ctx, stagedOnes(ctx, s, sel), func(ctx context.Context, u sink.Staged) ([]sink.Staged, error) {
		finalized, err := InStore(ctx, s, []partition.ID{u.ID})
		if len(finalized) > 0 || err != nil && !store.FailsAlone(ctx, s.Store, err) {
			return nil, err
		}
		return []sink.Staged{u}, nil
	}))
}

// stagedOnes passes over what the store refuses, since that is what partitions are parked for.
func stagedOnes(ctx context.Context, s *sink.Site, sel partition.Selection) iter.Seq2[sink.Staged, error] {
	return func(yield func(sink.Staged, error) bool) {
		for u, err := range s.Staged(ctx, sel.Selector) {
			if errors.Is(err, sink.ErrUnreadable) || err == nil && !sel.Matches(u.ID) {
				continue
			}
			if !yield(u, err) || err != nil {
				return
			}
		}
	}
}

// ListIncomplete yields the parked partitions that sel picks, then the staged ones, and then
// those that have only a payload.
func ListIncomplete(ctx context.Context, s *sink.Site, sel partition.Selection) iter.Seq2[Incomplete, error] {
	return func(yield func(Incomplete, error) bool) {
		sel, err := System{Sink: s}.Latest(ctx, sel)
		if err != nil {
			yield(Incomplete{}, err)
			return
		}
		unfinished, orphans, walkErr := findUnfinalized(ctx, s, sel)
		if walkErr != nil && !errors.Is(walkErr, ErrMisnamed) {
			yield(Incomplete{}, walkErr)
			return
		}
		hasLog := map[partition.ID]bool{}
		for p, err := range listWaiting(ctx, s, sel, iterate.Each(unfinished), hasLog) {
			if !yield(p, err) || err != nil {
				return
			}
		}
		for _, p := range orphans {
			if !hasLog[p.ID] && !yield(p, nil) {
				return
			}
		}
		if walkErr != nil {
			yield(Incomplete{}, walkErr)
		}
	}
}

// findUnfinalized returns the staged partitions, and those with nothing but a payload. The
// walk that finds the latter also shows which of the former are finalized. With ErrMisnamed,
// it returns both all the same.
func findUnfinalized(ctx context.Context, s *sink.Site, sel partition.Selection) (unfinished []sink.Staged, orphans []Incomplete, err error) {
	if unfinished, err = iterate.Collect(stagedOnes(ctx, s, sel)); err != nil {
		return nil, nil, err
	}
	var misnamed error
	isStaged := map[partition.ID]bool{}
	for _, u := range unfinished {
		isStaged[u.ID] = true
	}
	for folder, err := range Walk(ctx, s, sel) {
		switch payload, hasPayload := folder.Payload(); {
		case errors.Is(err, sink.ErrUnreadable): // That is what partitions are parked for.
		case errors.Is(err, ErrMisnamed):
			misnamed = err
		case err != nil:
			return nil, nil, err
		case folder.Finalized():
			delete(isStaged, folder.ID)
		case hasPayload && !isStaged[folder.ID]: // A worker that died while finalizing may have left both.
			orphans = append(orphans, Incomplete{Location: partition.Locate(folder.ID), State: "no_metadata", Bytes: payload.Size, Written: payload.Modified.UTC()})
		}
	}
	return slices.DeleteFunc(unfinished, func(u sink.Staged) bool { return !isStaged[u.ID] }), orphans, misnamed
}
