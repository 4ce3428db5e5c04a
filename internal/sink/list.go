package sink

import (
	"context"
	"errors"
	"iter"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// File describes a stored file.
type File = store.File

// Folder is a folder of the store that holds files.
type Folder struct {
	// Path is relative to the root.
	Path string
	// ID is zero if Path is not a partition's.
	ID partition.ID
	// Files are named relative to Path.
	Files []File
}

type folderSeq = iter.Seq2[Folder, error]

// Finalized reports whether the folder is that of a finalized partition.
func (f Folder) Finalized() bool {
	return f.ID != partition.ID{} && slices.ContainsFunc(f.Files, func(file File) bool {
		return file.Name == partition.MetadataFile
	})
}

// FinalizedAt returns when the folder's metadata was written, by the store's clock.
func (f Folder) FinalizedAt() time.Time {
	for _, file := range f.Files {
		if file.Name == partition.MetadataFile {
			return file.Modified.UTC()
		}
	}
	return time.Time{}
}

func (f Folder) payloads() []string {
	var names []string
	for _, file := range f.Files {
		if isPayload(file.Name) {
			names = append(names, file.Name)
		}
	}
	slices.Sort(names)
	return names
}

// ListPartitions returns the run IDs of key's finalized partitions in ascending
// order.
func (s *RawSink) ListPartitions(ctx context.Context, key partition.Key) ([]partition.RunID, error) {
	if err := key.Validate(); err != nil {
		return nil, err
	}
	var runs []partition.RunID
	for folder, err := range s.Walk(ctx, partition.Selector(partition.ID{Key: key}.Parts())) {
		if err != nil {
			return nil, err
		}
		if folder.Finalized() {
			runs = append(runs, folder.ID.RunID)
		}
	}
	slices.Sort(runs)
	return slices.Compact(runs), nil
}

// Walk yields the folders of the partitions that sel picks, finalized or not,
// and any other folder with files in it below sel.Dir, which is all that it
// lists. A key's runs come together and in ascending order. It holds one folder
// at a time. The caller may go on past ErrUnreadable.
func (s *RawSink) Walk(ctx context.Context, sel partition.Selector) iter.Seq2[Folder, error] {
	return func(yield func(Folder, error) bool) {
		if err := sel.Validate(); err != nil {
			yield(Folder{}, err)
			return
		}
		for folder, err := range s.folders(ctx, sel.Dir(), partitionFolder) {
			if id, err := partition.ParsePath(folder.Path); err == nil {
				if !sel.Matches(id) {
					continue
				}
				folder.ID = id
			}
			if !yield(folder, err) {
				return
			}
		}
	}
}

// readable passes over what cannot be listed, with a warning.
func (s *RawSink) readable(folders folderSeq) folderSeq {
	return func(yield func(Folder, error) bool) {
		for folder, err := range folders {
			if errors.Is(err, ErrUnreadable) {
				s.passOver(folder.Path, err)
			} else if !yield(folder, err) {
				return
			}
		}
	}
}

// partitionFolder returns the folder that a file counts towards, or "" if the
// file is the sink's own.
func partitionFolder(name string) string {
	segments := strings.Split(name, "/")
	if segments[0] == stagingRoot || segments[0] == store.PrivateDir {
		return ""
	}
	return path.Join(".", path.Join(segments[:min(len(segments)-1, len(partition.Parts{}))]...))
}

// folders groups the files below dir by folderOf. What cannot be read keeps its place among them.
func (s *RawSink) folders(ctx context.Context, dir string, folderOf func(name string) string) folderSeq {
	return func(yield func(Folder, error) bool) {
		var folder Folder
		for file, err := range s.store.List(ctx, dir) {
			if errors.Is(err, ErrUnreadable) && folderOf(file.Name+"/") == "" {
				continue // The caller has no use for what is in there.
			}
			next := folderOf(file.Name)
			if errors.Is(err, ErrUnreadable) {
				next = folderOf(file.Name + "/")
			} else if err != nil {
				yield(Folder{Path: file.Name}, err)
				return
			}
			if next != folder.Path {
				if folder.Files != nil && !yield(folder, nil) {
					return
				}
				folder = Folder{Path: next}
			}
			if err != nil {
				if !yield(Folder{Path: file.Name}, err) {
					return
				}
			} else if folder.Path != "" {
				file.Name = strings.TrimPrefix(file.Name, folder.Path+"/")
				folder.Files = append(folder.Files, file)
			}
		}
		if folder.Files != nil {
			yield(folder, nil)
		}
	}
}

func (s *RawSink) listFolder(ctx context.Context, id partition.ID) (Folder, error) {
	folder := Folder{Path: id.Path(), ID: id}
	files, err := store.ListAll(ctx, s.store, folder.Path)
	for _, file := range files {
		file.Name = strings.TrimPrefix(file.Name, id.Prefix())
		folder.Files = append(folder.Files, file)
	}
	return folder, err
}
