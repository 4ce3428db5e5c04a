// Package sink stores raw partitions: it is the RawSink of the contract. The
// rules stand here once, above a store.Store, and it knows nothing of NATS.
//
// A partition is finalized exactly when its folder holds metadata.json. Until
// then its rows are in a writer's spool, which a crash may take, and in
// segments under _staging/, which it may not.
package sink

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/sinkworker/sinkworker/internal/codec"
	"github.com/sinkworker/sinkworker/internal/retry"
	"github.com/sinkworker/sinkworker/internal/sched"
	"github.com/sinkworker/sinkworker/internal/sink/endings"
	"github.com/sinkworker/sinkworker/internal/sink/spool"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// What the sink can answer, apart from the store's own failures. Those pass
// through unchanged, and the call that met one may be repeated. All but the last
// two are retry.Final.
var (
	// ErrNotFound means that the partition is missing or unfinished.
	ErrNotFound = retry.Final(errors.New("no such finalized partition"))
	// ErrFinalized means that the partition was finalized earlier, and stands untouched.
	ErrFinalized = retry.Final(errors.New("the partition is finalized"))
	// ErrConflict means that the partition's folder is taken: by a different payload
	// without metadata or, on a volume that ignores case, by another spelling of its ID.
	ErrConflict = retry.Final(errors.New("the partition's folder is taken"))
	// ErrCountMismatch means that metadata disagrees with the number of rows.
	ErrCountMismatch = retry.Final(errors.New("record_count disagrees with the rows"))
	// ErrDigestMismatch means that metadata disagrees with the payload's bytes.
	ErrDigestMismatch = retry.Final(errors.New("the metadata disagrees with the payload"))
	// ErrDamaged means that a finalized partition's files are not what they should be.
	ErrDamaged = retry.Final(errors.New("the partition is damaged"))
	// ErrReopen means that a writer has lost rows and is of no more use. A new
	// one resumes from what is staged.
	ErrReopen = spool.ErrLost
	// ErrClosed means that a writer was closed, or has begun to finalize.
	ErrClosed = retry.Final(errors.New("the writer takes no more rows"))
	// ErrUnreadable means that a listing could not read one folder or file.
	ErrUnreadable = store.ErrUnreadable
	// ErrUnusable marks a failure of Prepare that waiting will not cure.
	ErrUnusable = store.ErrUnusable
)

// conflictError is ErrConflict in words of its own.
type conflictError string

func (e conflictError) Error() string { return string(e) }
func (e conflictError) Unwrap() error { return ErrConflict }

// Options are the settings that do not depend on the back end.
type Options struct {
	// Compression applies to the payloads that are written. Any can be read.
	Compression codec.Codec
	// ScratchDir is the local folder in which writers spool. It defaults to the
	// system's temporary folder.
	ScratchDir string
	// Volume, if set, takes the place of ScratchDir.
	Volume spool.Volume
	// Limits bound what the writers' spools use.
	Limits spool.Limits
	// Scheduler is the sink's source of time and chance, and its only way to wait
	// outside the store. It defaults to the system's.
	Scheduler sched.Scheduler
	// Log, if set, is warned of what the sink works around.
	Log *slog.Logger
}

// RawSink writes, opens and lists partitions. It is safe for concurrent use.
type RawSink struct {
	store       store.Store
	endings     *endings.Tree
	compression codec.Codec
	scheduler   sched.Scheduler
	volume      spool.Volume
	scratch     *spool.Scratch
	// encoders and decoders bound the memory that compressing and decompressing take.
	// Whoever needs both takes the encoder first.
	encoders, decoders sched.Limiter
	// streams bounds the files that go to the store without a spool, since the store
	// may buffer megabytes of each. It is taken before the other two.
	streams  sched.Limiter
	warnings warnings
	traced   tracedSet
	// deletions counts the calls of NoteDeletion.
	deletions atomic.Uint64
	// ignoresCase is what Prepare found out about the store's names.
	ignoresCase atomic.Bool
}

// New returns a sink that keeps its partitions in s.
func New(s store.Store, opts Options) *RawSink {
	if opts.Compression == "" {
		opts.Compression = codec.None
	}
	if opts.Volume == nil {
		opts.Volume = spool.NewDir(opts.ScratchDir)
	}
	if opts.Scheduler == nil {
		opts.Scheduler = sched.System{}
	}
	if opts.Log == nil {
		opts.Log = slog.New(slog.DiscardHandler)
	}
	return &RawSink{
		store: s, endings: endings.New(s, opts.Scheduler), compression: opts.Compression, scheduler: opts.Scheduler,
		volume: opts.Volume, scratch: spool.NewScratch(opts.Volume, opts.Limits),
		encoders: sched.NewLimiter(opts.Scheduler, 8), decoders: sched.NewLimiter(opts.Scheduler, 8),
		streams: sched.NewLimiter(opts.Scheduler, 2), warnings: warnings{log: opts.Log, scheduler: opts.Scheduler},
	}
}

// Close removes the sink's scratch files. Its writers are of no more use.
func (s *RawSink) Close() error { return s.volume.Close() }

// TidyScratch marks this process's scratch files as in use, and removes those
// that no process has marked for abandonedAfter. One that was only frozen gets
// ErrReopen from its writers, and loses nothing.
func (s *RawSink) TidyScratch(abandonedAfter time.Duration) error {
	return s.volume.Tidy(abandonedAfter)
}

// URI says where the store is.
func (s *RawSink) URI() string { return s.store.URI("") }

// Compression returns the codec of the payloads that the sink writes.
func (s *RawSink) Compression() codec.Codec { return s.compression }

// Endings returns the store's aborts, discards and deletions.
func (s *RawSink) Endings() *endings.Tree { return s.endings }

// readOrCreate returns the content of a file, which is that of whoever creates it first.
func (s *RawSink) readOrCreate(ctx context.Context, name string, content []byte) ([]byte, error) {
	if stored, err := store.ReadFile(ctx, s.store, name); !errors.Is(err, store.ErrNotFound) {
		return stored, err
	}
	if err := store.CreateOnce(ctx, s.store, name, content); err != nil {
		return nil, err
	}
	return store.ReadFile(ctx, s.store, name)
}

// holding calls use with a place of l.
func holding(ctx context.Context, l sched.Limiter, use func() error) error {
	if err := l.Acquire(ctx); err != nil {
		return err
	}
	defer l.Release()
	return use()
}
