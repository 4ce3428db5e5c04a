// Package sink stores raw partitions: it is the RawSink of the contract. The
// rules stand here once, above a store.Store, and it knows nothing of NATS.
//
// A partition is finalized exactly when its folder holds metadata.json. Until
// then its rows are in a writer's spool, which a crash may take, and in
// segments under _staging/, which it may not.
package sink

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/sinkworker/sinkworker/internal/codec"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// What the sink can answer, apart from the store's own failures. Those pass
// through unchanged, and the call that met one may be repeated.
var (
	// ErrNotFound means that the partition is missing or unfinished.
	ErrNotFound = errors.New("no such finalized partition")
	// ErrFinalized means that the partition was sealed earlier, and stands untouched.
	ErrFinalized = errors.New("the partition is finalized")
	// ErrConflict means that a different payload lies in the folder without metadata.
	ErrConflict = errors.New("a different payload without metadata lies in the partition's folder")
	// ErrCountMismatch means that metadata disagrees with the number of rows.
	ErrCountMismatch = errors.New("record_count disagrees with the rows")
	// ErrDigestMismatch means that metadata disagrees with the payload's bytes.
	ErrDigestMismatch = errors.New("the metadata disagrees with the payload")
	// ErrDamaged means that a finalized partition's files are not what they should be.
	ErrDamaged = errors.New("the partition is damaged")
	// ErrReopen means that a writer has lost rows and is of no more use. A new
	// one resumes from what is staged.
	ErrReopen = errors.New("the writer must be opened again")
	// ErrClosed means that a writer was closed, or has begun to finalize.
	ErrClosed = errors.New("the writer takes no more rows")
	// ErrUnusable marks a failure of Prepare that waiting will not cure.
	ErrUnusable = store.ErrUnusable
)

// Options are the settings that do not depend on the back end.
type Options struct {
	// Compression applies to the payloads that are written. Any can be read.
	Compression codec.Codec
	// ScratchDir is the local folder in which writers spool. It defaults to the
	// system's temporary folder.
	ScratchDir string
}

// RawSink writes, opens and lists partitions. It is safe for concurrent use.
type RawSink struct {
	store       store.Store
	compression codec.Codec
	scratch     *scratch
	// coders bounds the memory that compressors and decompressors hold.
	coders limiter
}

// New returns a sink that keeps its partitions in s.
func New(s store.Store, opts Options) *RawSink {
	if opts.Compression == "" {
		opts.Compression = codec.None
	}
	return &RawSink{store: s, compression: opts.Compression, scratch: newScratch(opts.ScratchDir), coders: make(limiter, 8)}
}

// Close removes the sink's scratch files. Its writers are of no more use.
func (s *RawSink) Close() error { return s.scratch.close() }

// URI says where the store is.
func (s *RawSink) URI() string { return s.store.URI("") }

// Compression returns the codec of the payloads that the sink writes.
func (s *RawSink) Compression() codec.Codec { return s.compression }

const idFile = store.PrivateDir + "/store.json"

type storeIdentity struct {
	Version int    `json:"version"`
	ID      string `json:"id"`
}

// Prepare checks that partitions can be written safely, and returns the store's
// ID, which tells whether two processes see the same files.
func (s *RawSink) Prepare(ctx context.Context) (string, error) {
	if err := s.store.Prepare(ctx); err != nil {
		return "", err
	}
	if err := s.scratch.create(); err != nil {
		return "", fmt.Errorf("%w: %w; set SINK_SCRATCH_DIR to a writable folder", ErrUnusable, err)
	}
	file, err := s.readFile(ctx, idFile)
	if errors.Is(err, store.ErrNotFound) {
		file, err = s.createID(ctx)
	}
	if err != nil {
		return "", err
	}
	var identity storeIdentity
	if err := json.Unmarshal(file, &identity); err != nil || identity.ID == "" {
		return "", fmt.Errorf("%w: %s is unreadable; stop all workers and delete it", ErrUnusable, s.store.URI(idFile))
	}
	return identity.ID, nil
}

// createID returns the ID file of whichever process creates it first.
func (s *RawSink) createID(ctx context.Context) ([]byte, error) {
	file, err := json.Marshal(storeIdentity{Version: 1, ID: rand.Text()})
	if err != nil {
		return nil, err
	}
	if err := s.createOnce(ctx, idFile, store.Bytes(file)); err != nil {
		return nil, err
	}
	return s.readFile(ctx, idFile)
}

// Ping returns nil if the store answers.
func (s *RawSink) Ping(ctx context.Context) error {
	if _, err := s.readFile(ctx, idFile); !errors.Is(err, store.ErrNotFound) {
		return err
	}
	return nil
}

func (s *RawSink) readFile(ctx context.Context, name string) ([]byte, error) {
	f, err := s.store.Open(ctx, name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(f)
}

// createOnce creates a file whose name determines its meaning, so that one
// found in its place serves as well.
func (s *RawSink) createOnce(ctx context.Context, name string, body store.Body) error {
	if err := s.store.Create(ctx, name, body); !errors.Is(err, store.ErrExists) {
		return err
	}
	return nil
}

func (s *RawSink) listFiles(ctx context.Context, dir string) ([]store.File, error) {
	var files []store.File
	for file, err := range s.store.List(ctx, dir) {
		if err != nil {
			return nil, err
		}
		files = append(files, file)
	}
	return files, nil
}

// limiter admits as many holders as it has capacity.
type limiter chan struct{}

func (l limiter) acquire() (release func()) {
	l <- struct{}{}
	return func() { <-l }
}
