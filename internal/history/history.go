// Package history keeps, in the store, how far workers have read the stream, with the
// broker's timestamp there. A sequence alone proves nothing: a stream that is restored from
// a backup gives the same sequences to other messages. It cannot give them the same times.
package history

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"time"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// Dir holds an empty file for each Entry. docs/storage.md describes their names.
const Dir = store.PrivateDir + "/history"

const nameFormat = "%020d_%020d_%d.v1.mark"

// Entry says that the stream with an origin had a message with a sequence and a time.
type Entry struct {
	Origin uint64
	Mark   events.Mark
}

func (e Entry) name() string {
	return Dir + "/" + fmt.Sprintf(nameFormat, e.Origin, e.Mark.Sequence, e.Mark.Time.UnixNano())
}

// List returns every entry, in order of origin and then of sequence.
func List(ctx context.Context, s store.Store) ([]Entry, error) {
	var entries []Entry
	for file, err := range s.List(ctx, Dir) {
		if err != nil {
			return nil, err
		}
		var e Entry
		var nanoseconds int64
		_, _ = fmt.Sscanf(path.Base(file.Name), nameFormat, &e.Origin, &e.Mark.Sequence, &nanoseconds) // Checked below.
		e.Mark.Time = time.Unix(0, nanoseconds)
		if e.name() == file.Name {
			entries = append(entries, e)
		}
	}
	slices.SortStableFunc(entries, func(a, b Entry) int {
		return cmp.Or(cmp.Compare(a.Origin, b.Origin), cmp.Compare(a.Mark.Sequence, b.Mark.Sequence))
	})
	return entries, nil
}

// Add makes an entry durable.
func Add(ctx context.Context, s store.Store, e Entry) error {
	if err := s.Create(ctx, e.name(), store.Bytes(nil)); !errors.Is(err, store.ErrExists) {
		return err
	}
	return nil
}

// Remove deletes entries that a later one has made needless.
func Remove(ctx context.Context, s store.Store, entries []Entry) error {
	if len(entries) == 0 {
		return nil
	}
	names := make([]string, len(entries))
	for i, e := range entries {
		names[i] = e.name()
	}
	return s.Delete(ctx, names...)
}
