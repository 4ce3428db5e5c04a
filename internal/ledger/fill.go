package ledger

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sched"
	"github.com/sinkworker/sinkworker/internal/sink"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// Describe returns the entry of a finalized partition, from its files.
func Describe(ctx context.Context, s *sink.Site, id partition.ID, finalized time.Time) (Entry, error) {
	reader, err := s.OpenPartition(ctx, id)
	if err != nil {
		return Entry{}, err
	}
	files, err := reader.Files(ctx)
	contents := Contents{reader.Metadata().RecordCount, files.PayloadBytes, files.PayloadSHA256, reader.MetadataSHA256()}
	return Entry{Action: Finalized, ID: id, Time: finalized, Contents: contents}, err
}

// Filled is what Fill did.
type Filled struct {
	Recorded int
	// PassedOver counts what is damaged or cannot be read, and Cause is the first's.
	PassedOver int
	Cause      error
	// unread is those of them that are not known to be damaged.
	unread []Entry
}

func (f *Filled) passOver(name string, cause error) {
	if f.PassedOver == 0 {
		f.Cause = fmt.Errorf("%s: %w", name, cause)
	}
	f.PassedOver++
}

// Fill records the finalized partitions among folders that the ledger lacks, as of the
// time of their metadata files. It makes no request for one that is recorded.
func (w *Writer) Fill(ctx context.Context, s *sink.Site, folders iter.Seq2[sink.Folder, error]) (Filled, error) {
	var filled Filled
	var batch []Entry
	flush := func() error {
		entries, err := w.complete(ctx, s, batch, &filled)
		if err != nil {
			return err
		}
		added, err := w.Append(ctx, entries)
		filled.Recorded += added
		batch = batch[:0]
		return err
	}
	for folder, err := range folders {
		if errors.Is(err, sink.ErrUnreadable) {
			filled.passOver(folder.Path, err)
			continue
		} else if err != nil {
			return filled, err
		}
		if folder.Finalized() {
			batch = append(batch, Entry{Action: Finalized, ID: folder.ID, Time: folder.FinalizedAt()})
		}
		if len(batch) == batchEntries {
			if err := flush(); err != nil {
				return filled, err
			}
		}
	}
	err := flush()
	return filled, err
}

// complete returns the entries with their Contents, which it reads from the files where
// they lack them. It drops those of the latter that are recorded already, gone or damaged.
func (w *Writer) complete(ctx context.Context, s *sink.Site, entries []Entry, filled *Filled) ([]Entry, error) {
	if !slices.ContainsFunc(entries, lacksContents) {
		return entries, nil
	}
	var fresh []Entry
	err := w.withView(ctx, func(v *View) (err error) {
		fresh, err = v.news(ctx, entries)
		return err
	})
	if err != nil {
		return nil, err
	}
	failures := w.describeAll(ctx, s, fresh)
	for i, err := range failures {
		switch {
		case err == nil || errors.Is(err, sink.ErrNotFound):
		case errors.Is(err, sink.ErrDamaged):
			filled.passOver(fresh[i].Path(), err)
		case failsAlone(ctx, s, fresh[i:i+1]):
			filled.passOver(fresh[i].Path(), err)
			filled.unread = append(filled.unread, fresh[i])
		case lacksContents(fresh[i]):
			return nil, err
		}
	}
	return slices.DeleteFunc(fresh, lacksContents), ctx.Err()
}

func lacksContents(e Entry) bool { return e.Action == Finalized && e.MetadataSHA256 == "" }

// describeAll is describeInto for a few shares of the entries at a time.
func (w *Writer) describeAll(ctx context.Context, s *sink.Site, entries []Entry) []error {
	const readers = 8
	failures := make([]error, len(entries))
	group, ctx := sched.NewGroup(ctx, w.scheduler)
	share := (len(entries) + readers - 1) / readers
	for from := 0; from < len(entries); from += share {
		group.Go(func() error {
			copy(failures[from:], describeInto(ctx, s, entries[from:min(from+share, len(entries))]))
			return nil
		})
	}
	_ = group.Wait() // None fails.
	return failures
}

// describeInto fills in the entries that lack their Contents, and returns an error or nil for each
// entry. They share a sync, since a writer may have died before syncing its files' names.
func describeInto(ctx context.Context, s *sink.Site, entries []Entry) []error {
	failures, described := make([]error, len(entries)), map[int]Entry{}
	var folders []string
	for i, e := range entries {
		if !lacksContents(e) {
			continue
		}
		if e, failures[i] = Describe(ctx, s, e.ID, e.Time); failures[i] == nil {
			described[i], folders = e, append(folders, e.Path())
		}
	}
	if folders == nil {
		return failures
	}
	err := s.Store.Sync(ctx, folders...)
	for i, e := range described {
		if failures[i] = err; err == nil {
			entries[i] = e
		}
	}
	return failures
}

// failsAlone tries a partition again, and reports whether it keeps failing while the store
// answers. Such a one must not keep all others out of the ledger.
func failsAlone(ctx context.Context, s *sink.Site, one []Entry) bool {
	const tries = 5
	for range tries {
		if !store.FailsAlone(ctx, s.Store, describeInto(ctx, s, one)[0]) {
			return false
		}
	}
	return true
}
