package admin

import (
	"context"
	"encoding/json"
	"errors"
	"iter"
	"slices"
	"time"

	"github.com/sinkworker/sinkworker/internal/parking"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink"
)

// Finalized yields the folders of the finalized partitions that sel picks or, with
// latest, only that of each key's last run.
func Finalized(ctx context.Context, s *sink.RawSink, sel partition.Selection, latest bool) iter.Seq2[sink.Folder, error] {
	all := only(Walk(ctx, s, sel), sink.Folder.Finalized)
	if !latest {
		return all
	}
	// A key's runs come together and in order, so a folder is the last once the key changes.
	return func(yield func(sink.Folder, error) bool) {
		var previous *sink.Folder
		for folder, err := range all {
			if err != nil {
				yield(sink.Folder{}, err)
				return
			}
			if previous != nil && previous.ID.Key != folder.ID.Key && !yield(*previous, nil) {
				return
			}
			previous = &folder
		}
		if previous != nil {
			yield(*previous, nil)
		}
	}
}

// Details is a finalized partition as its listing and its metadata describe it.
type Details struct {
	Location
	// RecordCount and Metadata are absent if there is a Problem.
	RecordCount *int64 `json:"record_count,omitempty"`
	// StoredBytes is the size of the payload file, compressed if it is.
	StoredBytes int64           `json:"stored_bytes"`
	Finalized   time.Time       `json:"finalized_at"`
	Metadata    json.RawMessage `json:"metadata,omitempty"`
	Problem     string          `json:"problem,omitempty"`
}

// ListDetails reads the metadata of the partitions that Finalized yields.
func ListDetails(ctx context.Context, s *sink.RawSink, sel partition.Selection, latest bool) iter.Seq2[Details, error] {
	return overlap(ctx, Finalized(ctx, s, sel, latest), func(ctx context.Context, folder sink.Folder) (Details, error) {
		return readDetails(ctx, s, folder)
	})
}

func readDetails(ctx context.Context, s *sink.RawSink, folder sink.Folder) (Details, error) {
	payload, _ := folder.Payload()
	d := Details{Location: Locate(folder.ID), StoredBytes: payload.Size, Finalized: folder.FinalizedAt()}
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
	Location
	// State is "parked", "staged", or "no_metadata" for a folder that has only a payload.
	State string `json:"state"`
	// Attempt is known of a staged or parked one, and Rows only of a staged one.
	Attempt *int64    `json:"attempt,omitempty"`
	Rows    *int64    `json:"rows,omitempty"`
	Bytes   int64     `json:"bytes"`
	Written time.Time `json:"written_at"`
	// Reason is why it was parked.
	Reason string `json:"reason,omitempty"`
	// last is the sequence of its last parked message.
	last uint64
}

func staged(u sink.Unfinished) Incomplete {
	return Incomplete{Location: Locate(u.ID), State: "staged", Attempt: &u.Attempt, Rows: &u.Rows, Bytes: u.Bytes, Written: u.LastStaged.UTC()}
}

// listWaiting yields the parked partitions that sel picks, and then the others of unfinished. It
// adds to hasLog each that has parked messages, dropped or not.
func listWaiting(ctx context.Context, s *sink.RawSink, sel partition.Selection, unfinished iter.Seq2[sink.Unfinished, error], hasLog map[partition.ID]bool) iter.Seq2[Incomplete, error] {
	return func(yield func(Incomplete, error) bool) {
		logs, err := collect(parkedLogs(ctx, s, sel))
		if err != nil {
			yield(Incomplete{}, err)
			return
		}
		for _, log := range logs {
			hasLog[log.Describe().ID] = true
		}
		logs = slices.DeleteFunc(logs, func(log *parking.Log) bool { return log.Describe().Dropped })
		for p, err := range overlap(ctx, each(logs), func(ctx context.Context, log *parking.Log) (Incomplete, error) {
			return describeParked(ctx, s, log), ctx.Err()
		}) {
			if !yield(p, err) || err != nil {
				return
			}
		}
		for u, err := range only(unfinished, func(u sink.Unfinished) bool { return !hasLog[u.ID] }) {
			if !yield(staged(u), err) || err != nil {
				return
			}
		}
	}
}

// ListIncomplete yields the parked partitions that sel picks, then the staged ones, and then
// those that have only a payload.
func ListIncomplete(ctx context.Context, s *sink.RawSink, sel partition.Selection) iter.Seq2[Incomplete, error] {
	return func(yield func(Incomplete, error) bool) {
		sel, err := ResolveLatest(ctx, s, sel)
		if err != nil {
			yield(Incomplete{}, err)
			return
		}
		unfinished, orphans, err := findUnfinalized(ctx, s, sel)
		if err != nil {
			yield(Incomplete{}, err)
			return
		}
		hasLog := map[partition.ID]bool{}
		for p, err := range listWaiting(ctx, s, sel, each(unfinished), hasLog) {
			if !yield(p, err) || err != nil {
				return
			}
		}
		only(each(orphans), func(p Incomplete) bool { return !hasLog[p.ID] })(yield)
	}
}

// findUnfinalized returns the staged partitions, and those with nothing but a payload. The
// walk that finds the latter also shows which of the former are finalized.
func findUnfinalized(ctx context.Context, s *sink.RawSink, sel partition.Selection) (unfinished []sink.Unfinished, orphans []Incomplete, err error) {
	if unfinished, err = s.ListStaged(ctx, sel.Selector); err != nil {
		return nil, nil, err
	}
	isStaged := map[partition.ID]bool{}
	for _, u := range unfinished {
		isStaged[u.ID] = sel.Matches(u.ID)
	}
	for folder, err := range (descent{s, sel, s.WalkReadable}).walk(ctx) {
		switch payload, hasPayload := folder.Payload(); {
		case err != nil:
			return nil, nil, err
		case folder.Finalized():
			delete(isStaged, folder.ID)
		case hasPayload && !isStaged[folder.ID]: // A worker that died while finalizing may have left both.
			orphans = append(orphans, Incomplete{Location: Locate(folder.ID), State: "no_metadata", Bytes: payload.Size, Written: payload.Modified.UTC()})
		}
	}
	return slices.DeleteFunc(unfinished, func(u sink.Unfinished) bool { return !isStaged[u.ID] }), orphans, nil
}
