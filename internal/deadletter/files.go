package deadletter

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

const (
	dir    = store.PrivateDir + "/dead-letters"
	suffix = ".letter"
	// perFolder is how many sequences share a folder.
	perFolder = 10_000
)

// files is the letters in a store. Each is a file that holds what RAW_DLQ would, as a
// single chunk. Without a store there are none.
type files struct{ store store.Store }

func fileName(sequence uint64) string {
	return fmt.Sprintf("%s/%016d/%020d%s", dir, sequence/perFolder, sequence, suffix)
}

func (f files) put(ctx context.Context, letter events.DeadLetter) error {
	content, err := letter.Chunks(math.MaxInt32)[0].Encode()
	if err != nil {
		return err
	}
	if err := f.store.Create(ctx, fileName(letter.Sequence), store.Bytes(content)); !errors.Is(err, store.ErrExists) {
		return err
	}
	return nil
}

func (f files) get(ctx context.Context, sequence uint64) (events.DeadLetter, error) {
	chunk, err := f.read(ctx, sequence, io.ReadAll)
	if err != nil {
		return events.DeadLetter{}, err
	}
	return events.JoinChunks([]events.Chunk{chunk})
}

// read parses as much of a letter's file as part returns.
func (f files) read(ctx context.Context, sequence uint64, part func(io.Reader) ([]byte, error)) (events.Chunk, error) {
	if f.store == nil {
		return events.Chunk{}, ErrNotFound
	}
	name := fileName(sequence)
	file, err := f.store.Open(ctx, name)
	if errors.Is(err, store.ErrNotFound) {
		return events.Chunk{}, ErrNotFound
	} else if err != nil {
		return events.Chunk{}, err
	}
	defer file.Close()
	var chunk events.Chunk
	content, err := part(file)
	if err == nil {
		chunk, err = events.ParseChunk(content)
	}
	if err != nil {
		return events.Chunk{}, fmt.Errorf("%s: %w", f.store.URI(name), err)
	}
	return chunk, nil
}

func firstLine(r io.Reader) ([]byte, error) { return bufio.NewReader(r).ReadBytes('\n') }

type letterFile struct {
	store.File
	sequence uint64
}

// list passes over files that are no letters.
func (f files) list(ctx context.Context) iter.Seq2[letterFile, error] {
	return func(yield func(letterFile, error) bool) {
		if f.store == nil {
			return
		}
		for file, err := range f.store.List(ctx, dir) {
			sequence, _ := strconv.ParseUint(strings.TrimSuffix(path.Base(file.Name), suffix), 10, 64) // Checked below.
			if (err != nil || file.Name == fileName(sequence)) && !yield(letterFile{file, sequence}, err) {
				return
			}
		}
	}
}

// folders yields the letters of one folder at a time, all in the order of their sequences.
func (f files) folders(ctx context.Context) iter.Seq2[[]letterFile, error] {
	return func(yield func([]letterFile, error) bool) {
		var folder []letterFile
		flush := func() bool {
			slices.SortFunc(folder, func(a, b letterFile) int { return cmp.Compare(a.sequence, b.sequence) })
			return len(folder) == 0 || yield(folder, nil)
		}
		for file, err := range f.list(ctx) {
			if err != nil {
				yield(nil, err)
				return
			}
			if len(folder) > 0 && folder[0].sequence/perFolder != file.sequence/perFolder {
				if !flush() {
					return
				}
				folder = nil
			}
			folder = append(folder, file)
		}
		flush()
	}
}

func (f files) summaries(ctx context.Context) iter.Seq2[events.LetterSummary, error] {
	return func(yield func(events.LetterSummary, error) bool) {
		for folder, err := range f.folders(ctx) {
			if err != nil {
				yield(events.LetterSummary{}, err)
				return
			}
			for _, file := range folder {
				chunk, err := f.read(ctx, file.sequence, firstLine)
				if errors.Is(err, ErrNotFound) {
					continue // It was replayed, or expired, since the listing.
				}
				if !yield(chunk.LetterSummary, err) || err != nil {
					return
				}
			}
		}
	}
}

func (f files) delete(ctx context.Context, sequence uint64) error {
	if f.store == nil {
		return nil
	}
	return f.store.Delete(ctx, fileName(sequence))
}

func (f files) deleteBefore(ctx context.Context, cutoff time.Time) error {
	for folder, err := range f.folders(ctx) {
		if err != nil {
			return err
		}
		var expired []string
		for _, file := range folder {
			if file.Modified.Before(cutoff) {
				expired = append(expired, file.Name)
			}
		}
		if err := f.store.Delete(ctx, expired...); err != nil {
			return err
		}
	}
	return nil
}
