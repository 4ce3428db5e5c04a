package ledger

import (
	"bytes"
	"context"
	"iter"
	"slices"
	"sync"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/partition"
)

// Entries yields the latest entry of each partition of a run, or of every run if that is
// empty, in the order of their runs and then of their keys.
func (v *View) Entries(ctx context.Context, run partition.RunID) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		for _, batch := range v.Batches(run) {
			entries, err := batch(ctx)
			for _, e := range entries {
				if !yield(e, nil) {
					return
				}
			}
			if err != nil {
				yield(Entry{}, err)
				return
			}
		}
	}
}

// Batch reads some thousands of entries, with at most one request. With an error, it
// returns those that came before it.
type Batch func(context.Context) ([]Entry, error)

// pageBuffers saves allocating two megabytes for each page of a large run.
var pageBuffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// Batches is Entries in parts, for a caller that reads several at once.
func (v *View) Batches(run partition.RunID) []Batch {
	first, last := max(string(run), firstRun), string(run)+"~" // No key has a character that sorts later.
	var batches []Batch
	for _, sec := range v.sections() {
		if !sec.pageMayHold(first, last) {
			sec.page = page{}
		}
		if sec.page.Name == "" && len(sec.recent) == 0 {
			continue
		}
		batches = append(batches, func(ctx context.Context) ([]Entry, error) {
			buffer := pageBuffers.Get().(*bytes.Buffer)
			defer pageBuffers.Put(buffer)
			rows, err := v.read(ctx, sec, buffer)
			if err != nil {
				return nil, err
			}
			from, _ := search(rows, first)
			to, _ := search(rows, last)
			return parseRows(rows[from:to])
		})
	}
	return batches
}

// Find returns the latest entry of each of ids that has one. It reads no page twice.
func (v *View) Find(ctx context.Context, ids []partition.ID) (map[partition.ID]Entry, error) {
	keys := make([]string, len(ids))
	for i, id := range ids {
		keys[i] = keyOf(id)
	}
	slices.Sort(keys)
	found := map[partition.ID]Entry{}
	note := func(rows []row, keys []string) error {
		for _, key := range keys {
			if i, ok := search(rows, key); ok {
				e, err := rows[i].parse()
				if err != nil {
					return err
				}
				found[e.ID] = e
			}
		}
		return nil
	}
	var buffer bytes.Buffer
	for _, p := range v.catalog.Pages {
		from, _ := slices.BinarySearch(keys, p.First)
		to, _ := slices.BinarySearch(keys, p.Last+"\x00")
		if from >= to {
			continue
		}
		rows, err := v.readPage(ctx, p, &buffer)
		if err == nil {
			err = note(rows, keys[from:to])
		}
		if err != nil {
			return nil, err
		}
	}
	return found, note(v.recent, keys) // The tail is newer, so it comes last.
}

// Runs yields a tally of each run, newest first. Unless picks is nil, it counts only the
// partitions that picks accepts, and passes over runs with none.
func (v *View) Runs(ctx context.Context, picks func(partition.ID) bool) iter.Seq2[Tally, error] {
	return func(yield func(Tally, error) bool) {
		var current Tally
		for _, sec := range slices.Backward(v.sections()) {
			if current.Run != "" && !sec.mayHold(current.Run) {
				// The caller may want no more, which saves reading the section.
				if !yield(current, nil) {
					return
				}
				current = Tally{}
			}
			tallies, err := v.tally(ctx, sec, picks)
			if err != nil {
				yield(Tally{}, err)
				return
			}
			for _, t := range slices.Backward(tallies) {
				if t.Run == current.Run {
					current.add(t)
					continue
				}
				if current.Run != "" && !yield(current, nil) {
					return
				}
				current = t
			}
		}
		if current.Run != "" {
			yield(current, nil)
		}
	}
}

// mayHold reports whether the section reaches as far as a run.
func (sec section) mayHold(run partition.RunID) bool {
	return runOf(sec.page.Last) >= run || len(sec.recent) > 0 && runOf(sec.recent[len(sec.recent)-1].key) >= run
}

// tally sums up a section's runs, oldest first.
func (v *View) tally(ctx context.Context, sec section, picks func(partition.ID) bool) ([]Tally, error) {
	if picks == nil && sec.page.Tally != nil && len(sec.recent) == 0 {
		return []Tally{*sec.page.Tally}, nil
	}
	rows, err := v.read(ctx, sec, new(bytes.Buffer))
	if err != nil {
		return nil, err
	}
	var tallies []Tally
	for _, r := range rows {
		if r.key < firstRun || picks != nil && !picks(idOf(r.key)) {
			continue
		}
		e, err := r.parse()
		if err != nil {
			return nil, err
		}
		if len(tallies) == 0 || tallies[len(tallies)-1].Run != e.RunID {
			tallies = append(tallies, Tally{Run: e.RunID})
		}
		tallies[len(tallies)-1].Count(e)
	}
	return tallies, nil
}

// LastEvent returns the sequence in a stream up to which the view has taken in its events,
// and false if events have been lost that it has not.
func (v *View) LastEvent(stream events.Stream) (sequence uint64, unbroken bool) {
	at := v.tip.Events
	if !at.Created.Equal(stream.Created) || at.Sequence > stream.Last {
		return 0, false
	}
	return at.Sequence, at.Sequence+1 >= stream.First
}
