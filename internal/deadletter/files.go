package deadletter

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"iter"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/iterate"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

const (
	// filedDir has <run>/<sequence>.<rest of the filing>.letter.
	filedDir = store.PrivateDir + "/letters/v2"
	// unfiledDir has format 1: <sequence / perFolder>/<sequence>.letter.
	unfiledDir = store.PrivateDir + "/dead-letters"
	perFolder  = 10_000
	suffix     = ".letter"
)

// files is the letters in a store. Each is a file that holds what RAW_DLQ would, as a
// single chunk with a checksum. Without a store there are none.
type files struct{ store store.Store }

func (p place) file() string {
	if p.filing == unfiled {
		return fmt.Sprintf("%s/%016d/%020d%s", unfiledDir, p.sequence/perFolder, p.sequence, suffix)
	}
	run, key := p.filing.split()
	return fmt.Sprintf("%s/%s/%020d.%s%s", filedDir, run, p.sequence, key, suffix)
}

// placeOf is the inverse of place.file. It reports false for a file with another name.
func placeOf(file store.File) (place, bool) {
	number, key, _ := strings.Cut(strings.TrimSuffix(path.Base(file.Name), suffix), ".")
	at := place{size: file.Size, stored: file.Modified}
	at.sequence, _ = strconv.ParseUint(number, 10, 64) // Checked below.
	if filed := path.Base(path.Dir(file.Name)) + "." + key; wellFiled.MatchString(filed) {
		at.filing = filing(filed)
	}
	return at, at.file() == file.Name
}

// put replaces a damaged file, which may be what an earlier try has left.
func (f files) put(ctx context.Context, letter events.DeadLetter) error {
	chunk := letter.Chunks(math.MaxInt32)[0]
	chunk.CRC32 = crc32.ChecksumIEEE(chunk.Part)
	content, err := chunk.Encode()
	if err != nil {
		return err
	}
	at := place{sequence: letter.Sequence, filing: filingOf(letter.Subject)}
	name := at.file()
	if err := f.store.Create(ctx, name, store.Bytes(content)); !errors.Is(err, store.ErrExists) {
		return err
	}
	if found, err := f.read(ctx, name, io.ReadAll); err != nil || !IsBroken(decodeFile(at, found).LetterSummary) {
		return err
	}
	if err := f.store.Delete(ctx, name); err != nil {
		return err
	}
	return f.store.Create(ctx, name, store.Bytes(content))
}

// places returns where a letter may be. A search lists names to find out.
func (f files) places(ctx context.Context, search filing, sequence uint64) ([]place, error) {
	if f.store == nil {
		return nil, nil
	}
	if !search.isSearch() {
		return []place{{sequence: sequence, filing: search}, {sequence: sequence}}, nil
	}
	found, err := iterate.Collect(iterate.Only(f.listBelow(ctx, search.folder()), func(at place) bool { return at.sequence == sequence }))
	return append(found, place{sequence: sequence}), err
}

// get returns a letter, which may be a broken one, or ErrNotFound.
func (f files) get(ctx context.Context, search filing, sequence uint64) (events.DeadLetter, error) {
	places, err := f.places(ctx, search, sequence)
	if err != nil {
		return events.DeadLetter{}, err
	}
	for _, at := range places {
		at.name = f.store.URI(at.file())
		content, err := f.read(ctx, at.file(), io.ReadAll)
		if errors.Is(err, ErrNotFound) {
			continue
		} else if err != nil {
			return f.unreadable(ctx, at, err)
		}
		at.size = int64(len(content))
		return decodeFile(at, content), nil
	}
	return events.DeadLetter{}, ErrNotFound
}

func decodeFile(at place, content []byte) events.DeadLetter {
	chunk, err := at.parse(content)
	if err == nil && len(chunk.Part) == chunk.Size && chunk.CRC32 != 0 && chunk.CRC32 != crc32.ChecksumIEEE(chunk.Part) {
		err = errors.New("it fails its checksum")
	}
	if err != nil {
		return at.damaged(chunk.Subject, err)
	}
	return at.join(chunk)
}

// summary is get for a listed file, of which it reads only the summary and the subject.
func (f files) summary(ctx context.Context, at place) (events.LetterSummary, error) {
	at.name = f.store.URI(at.file())
	head, err := f.read(ctx, at.file(), twoLines)
	if err != nil {
		letter, err := f.unreadable(ctx, at, err)
		return letter.LetterSummary, err
	}
	chunk, err := at.parse(head)
	if err == nil && at.size != int64(len(head)-len(chunk.Part)+chunk.Size) {
		err = errCut
	}
	if err != nil {
		return at.damaged(chunk.Subject, err).LetterSummary, nil
	}
	return chunk.LetterSummary, nil
}

// read returns as much of a file as part takes, or ErrNotFound.
func (f files) read(ctx context.Context, name string, part func(io.Reader) ([]byte, error)) ([]byte, error) {
	file, err := f.store.Open(ctx, name)
	if errors.Is(err, store.ErrNotFound) {
		return nil, ErrNotFound
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	return part(file)
}

// unreadable takes a failure to read a letter for the letter's own, if the store reads another file.
func (f files) unreadable(ctx context.Context, at place, cause error) (events.DeadLetter, error) {
	if errors.Is(cause, ErrNotFound) {
		return events.DeadLetter{}, cause
	}
	if _, err := f.read(ctx, store.IDFile, io.ReadAll); err != nil {
		return events.DeadLetter{}, cause
	}
	return at.broken(Unreadable, "", fmt.Sprintf("cannot be read (%v); cure that", cause)), nil
}

func twoLines(r io.Reader) ([]byte, error) {
	var head bytes.Buffer
	lines := bufio.NewReader(r)
	for range 2 {
		line, err := lines.ReadBytes('\n')
		if err != nil && !errors.Is(err, io.EOF) {
			return nil, err
		}
		head.Write(line)
	}
	return head.Bytes(), nil
}

// folder returns the one below which all the filed letters of a search are.
func (f filing) folder() string {
	if run, _ := f.split(); run != "*" {
		return filedDir + "/" + run
	}
	return filedDir
}

// listBelow yields the letters below some folders, and passes over files with other names.
// The caller may go on past an error.
func (f files) listBelow(ctx context.Context, folders ...string) iter.Seq2[place, error] {
	return func(yield func(place, error) bool) {
		if f.store == nil {
			return
		}
		for _, folder := range folders {
			for file, err := range f.store.List(ctx, folder) {
				if at, isLetter := placeOf(file); (isLetter || err != nil) && !yield(at, err) {
					return
				}
			}
		}
	}
}

// search yields the letters with some filings and those without one, in the order of the sequences.
// Any errors come first, and the caller may go on past them.
func (f files) search(ctx context.Context, search filing) iter.Seq2[place, error] {
	return func(yield func(place, error) bool) {
		var found []place
		for at, err := range f.listBelow(ctx, unfiledDir, search.folder()) {
			if err != nil && !yield(place{}, err) {
				return
			}
			if err == nil && search.takes(at.filing) {
				found = append(found, at)
			}
		}
		slices.SortFunc(found, bySequence)
		iterate.Each(found)(yield)
	}
}

func (f files) delete(ctx context.Context, search filing, sequence uint64) error {
	places, err := f.places(ctx, search, sequence)
	for _, at := range places {
		err = errors.Join(err, f.store.Delete(ctx, at.file()))
	}
	return err
}
