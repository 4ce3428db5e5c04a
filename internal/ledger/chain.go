package ledger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// Dir is the chain's folder in the store.
const Dir = store.PrivateDir + "/ledger"

// filesPerFolder makes a folder one page of a bucket's listing.
const filesPerFolder = 1000

func folderName(folder uint64) string { return fmt.Sprintf("%s/%09d", Dir, folder) }

func fileName(number uint64) string {
	return fmt.Sprintf("%s/%012d.jsonl", folderName(number/filesPerFolder), number)
}

// numbered is a listed file, and the number in its name.
type numbered struct {
	store.File
	number uint64
}

// listNumbered returns, in order, the files below dir whose names are what name makes
// of a number.
func listNumbered(ctx context.Context, s store.Store, dir string, name func(uint64) string) ([]numbered, error) {
	var files []numbered
	for file, err := range s.List(ctx, dir) {
		if err != nil {
			return nil, err
		}
		if number := leadingNumber(file.Name); number > 0 && file.Name == name(number) {
			files = append(files, numbered{file, number})
		}
	}
	slices.SortFunc(files, func(a, b numbered) int { return cmp.Compare(a.number, b.number) })
	return files, nil
}

// leadingNumber returns the number that a file's base name starts with, or 0.
func leadingNumber(name string) uint64 {
	digits, _, _ := strings.Cut(path.Base(name), ".")
	number, _ := strconv.ParseUint(digits, 10, 64)
	return number
}

// listAfter returns the chain's files after a number. A listing is no snapshot: it can miss
// a file that is created meanwhile, and yet have a later one. So a gap counts only if it is
// still there in a listing that began once that later file was known.
func listAfter(ctx context.Context, s store.Store, after uint64) ([]numbered, error) {
	files, err := listOnce(ctx, s, after)
	if err != nil || len(files) == 0 {
		return nil, err
	}
	last := files[len(files)-1].number
	if last-after == uint64(len(files)) {
		return files, nil
	}
	files, err = listOnce(ctx, s, after)
	return slices.DeleteFunc(files, func(f numbered) bool { return f.number > last }), err
}

// listOnce lists the files after a number, without those long before.
func listOnce(ctx context.Context, s store.Store, after uint64) ([]numbered, error) {
	if after == 0 {
		return listNumbered(ctx, s, Dir, fileName)
	}
	var files []numbered
	for folder := (after + 1) / filesPerFolder; ; folder++ {
		more, err := listNumbered(ctx, s, folderName(folder), fileName)
		if err != nil || len(more) == 0 {
			return slices.DeleteFunc(files, func(f numbered) bool { return f.number <= after }), err
		}
		files = append(files, more...)
	}
}

// ErrEmpty means that the store has no ledger.
var ErrEmpty = errors.New("the store has no ledger yet; a worker starts one")

// Head returns the chain's last file, or ErrEmpty. It does not trust the index.
func Head(ctx context.Context, s store.Store) (File, error) {
	files, err := listAfter(ctx, s, 0)
	if err != nil {
		return File{}, err
	}
	if len(files) == 0 {
		return File{}, ErrEmpty
	}
	return readFile(ctx, s, files[len(files)-1].number)
}

// Link is a file of the chain, and how it joins the one before.
type Link struct {
	File
	// Break says why the chain does not lead to this file, if it does not.
	Break error
}

// Chain yields every file in order. The caller may go on past an error that has a Link
// with a Number: that file could not be read.
func Chain(ctx context.Context, s store.Store) iter.Seq2[Link, error] {
	return func(yield func(Link, error) bool) {
		files, err := listAfter(ctx, s, 0)
		if err != nil {
			yield(Link{}, err)
			return
		}
		var previous File
		for _, listed := range files {
			f, err := readFile(ctx, s, listed.number)
			if !yield(link(previous, f), err) {
				return
			}
			previous = f
		}
	}
}

func link(previous, f File) Link {
	unread := f.header.Version == 0 || previous.Number > 0 && previous.SHA256 == ""
	switch missing := f.Number - previous.Number - 1; {
	case missing == 1:
		return Link{f, fmt.Errorf("the file before it, %s, is missing", fileName(f.Number-1))}
	case missing > 1:
		return Link{f, fmt.Errorf("the %d files before it, from %s on, are missing", missing, fileName(previous.Number+1))}
	case unread || f.header.Previous == previous.SHA256:
		return Link{File: f}
	case previous.Number == 0:
		return Link{f, errors.New("it is the first file, and names one before it")}
	default:
		return Link{f, fmt.Errorf("it names %s as the SHA-256 of %s, which has %s; one of the two was changed", f.header.Previous, previous.Name(), previous.SHA256)}
	}
}
