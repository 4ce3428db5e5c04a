// Package store is what the sink needs of a storage back end: named, immutable
// files. The rules about partitions stand above it, in package sink.
//
// Names are relative to the store's root, with "/" between their segments.
package store

import (
	"bytes"
	"context"
	"errors"
	"io"
	"iter"
	"time"
)

const (
	// PrivateDir holds the files that belong to no partition.
	PrivateDir = "_sinkworker"
	// IDFile holds the ID that tells one store from another.
	IDFile = PrivateDir + "/store.json"
	// TempDir is where a back end may put probes and half-written files. The
	// sink deletes what a dead process left there.
	TempDir = PrivateDir + "/tmp"
)

var (
	// ErrNotFound means that the store is there and the file is not. A missing
	// root or bucket is another error.
	ErrNotFound = errors.New("no such file")
	// ErrNoRoot means that the store's folder does not exist, or that the keys open no bucket.
	ErrNoRoot = errors.New("the store's root is missing")
	// ErrExists means that the name is taken, perhaps by the caller's own
	// earlier try.
	ErrExists = errors.New("file exists")
	// ErrUnreadable means that a listing could not read one folder or file, though
	// the store is there.
	ErrUnreadable = errors.New("cannot be listed")
	// ErrBusy means that a call has waited minutes for the store, and that another would too.
	ErrBusy = errors.New("gave up waiting")
	// ErrUnusable marks a failure of Prepare that waiting will not cure.
	ErrUnusable = errors.New("unusable store")
	// ErrUnsound means that the disk has lost writes, so that a file which can be read
	// may not be on it, and no sync would tell. Trying again cures nothing.
	ErrUnsound = errors.New("the store's disk has lost writes")
)

// Store keeps files. It is safe for concurrent use, and no call blocks for
// ever. After an error not named here a call may or may not have taken effect,
// and may be repeated.
type Store interface {
	// Prepare checks that the store can be written with the guarantees below.
	// Writers call it first; readers never do.
	Prepare(ctx context.Context) error

	// Create stores body under name unless the name is taken, which is
	// ErrExists. The file appears whole or not at all, and not if reading the
	// body fails. After nil and after ErrExists, the file under that name
	// survives a crash.
	Create(ctx context.Context, name string, body Body) error

	// Open streams a file, or returns ErrNotFound. A read that is cut short
	// ends in an error other than io.EOF.
	Open(ctx context.Context, name string) (io.ReadCloser, error)

	// List streams every file at any depth below dir ("" is the root), each
	// once. The files of one folder come together unless it also has
	// subfolders, and sibling folders of equal name length come in ascending
	// order. A missing dir is empty. An error ends the sequence, except that
	// the caller may go on past ErrUnreadable.
	List(ctx context.Context, dir string) iter.Seq2[File, error]

	// Subfolders returns the names of the folders directly in dir, sorted and
	// each once. It may include some that hold no file. A missing dir has none.
	Subfolders(ctx context.Context, dir string) ([]string, error)

	// Sync makes each of dirs survive a crash as it is now, whoever created or deleted its files
	// and however that process ended. Call it before relying on a file that was found.
	Sync(ctx context.Context, dirs ...string) error

	// Delete removes files, in any order. A missing one is no error. Until Sync, a crash may bring
	// any of them back.
	Delete(ctx context.Context, names ...string) error

	// URI names a file for programs outside this one.
	URI(name string) string
}

// Fingerprinter is a Store that can tell a file from a copy of it.
type Fingerprinter interface {
	// Fingerprint returns a text that is the same for whoever reaches this very file,
	// by whatever route, and differs for a copy.
	Fingerprint(ctx context.Context, name string) (string, error)
}

// Versioned is a Store that may keep a file's content after the file is deleted.
type Versioned interface {
	// KeepsVersions reports whether it does so, or ever has.
	KeepsVersions(ctx context.Context) (bool, error)
	// EarlierVersions yields what it keeps of files at any depth below dir, besides what Open gives.
	EarlierVersions(ctx context.Context, dir string) iter.Seq2[Version, error]
	// DeleteVersions removes such versions for good.
	DeleteVersions(ctx context.Context, versions ...Version) error
}

// Version is what a file once held.
type Version struct{ Name, ID string }

// Uploader is a Store that keeps, unseen by List, the parts of a file whose writer has died.
type Uploader interface {
	// Uploading returns the names of files that have such parts, or are being created. Some
	// servers know only of those that were begun through them since they started.
	Uploading(ctx context.Context) ([]string, error)
	// AbortUploads removes a file's parts, whether or not Uploading names it. A live writer starts over.
	AbortUploads(ctx context.Context, name string) error
}

// Disk is a Store that shows files before they are durable, and can lose them.
type Disk interface {
	// Sound returns ErrUnsound once the disk has lost writes. From then on so do
	// Create and Sync.
	Sound() error
}

// Sound returns ErrUnsound if s is a Disk that has lost writes.
func Sound(s Store) error {
	if disk, ok := s.(Disk); ok {
		return disk.Sound()
	}
	return nil
}

// File describes a stored file.
type File struct {
	Name     string
	Size     int64
	Modified time.Time
}

// Body is the content of a file to create. It can be read any number of times.
type Body struct {
	io.ReaderAt
	Size int64
	// Path, if set, is a local file with exactly this content. The store may
	// link to it rather than copy it, so it must not be written again. The
	// store still reads the body through first, since reading is what checks it.
	Path string
	// Stream, if set, takes the place of all the above. It writes the content,
	// whose size is not known beforehand, and may itself call the store.
	Stream func(io.Writer) error
}

// Bytes returns a Body that reads b.
func Bytes(b []byte) Body {
	return Body{ReaderAt: bytes.NewReader(b), Size: int64(len(b))}
}

// Reader returns a new reader of the whole body, which must not be a stream.
func (b Body) Reader() *io.SectionReader {
	return io.NewSectionReader(b.ReaderAt, 0, b.Size)
}

// CopyTo writes the body's content to w.
func (b Body) CopyTo(w io.Writer) error {
	if b.Stream != nil {
		return b.Stream(w)
	}
	if inMemory, ok := b.ReaderAt.(*bytes.Reader); ok && inMemory.Size() == b.Size {
		unread := *inMemory
		_, err := unread.WriteTo(w)
		return err
	}
	// Hiding w's ReadFrom keeps the buffer as small as the body.
	n, err := io.CopyBuffer(struct{ io.Writer }{w}, b.Reader(), make([]byte, min(b.Size+1, 128<<10)))
	if err == nil && n != b.Size {
		return io.ErrUnexpectedEOF
	}
	return err
}

// ReadAll returns a copy of the body's content.
func (b Body) ReadAll() ([]byte, error) {
	var content bytes.Buffer
	err := b.CopyTo(&content)
	return content.Bytes(), err
}
