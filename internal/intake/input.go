package intake

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"time"

	"github.com/sinkworker/sinkworker/internal/intake/rowfile"
	"github.com/sinkworker/sinkworker/internal/sched"
)

// Input is a file of rows, or the output of a program.
type Input struct {
	Source io.Reader
	// Name is fit to print.
	Name string
	// RowsAt, if set, is the field of each object that holds the rows.
	RowsAt string
	// Piped means that the end of Source may be its writer's death.
	Piped bool
}

func (in Input) rows(ctx context.Context) iter.Seq2[rowfile.Run, error] {
	if in.RowsAt == "" {
		return rowfile.Rows(in.reader(ctx))
	}
	return rowfile.RowsAt(in.reader(ctx), in.RowsAt)
}

// explain words a failure to read the rows.
func (in Input) explain(err error) error {
	if failure, ok := errors.AsType[extractorError](err); ok {
		return failure
	}
	if errors.Is(err, rowfile.ErrBlank) {
		return fmt.Errorf("%s: %w; for an empty partition give [], or a record_count of 0 in --metadata", in.Name, rowfile.ErrBlank)
	}
	return fmt.Errorf("%s, %w", in.Name, err)
}

// reader returns the input's bytes. It fails as soon as
// ctx ends. A read of standard input cannot be called off, so the goroutine that
// makes it may last until the program exits.
func (in Input) reader(ctx context.Context) io.Reader {
	r, w := io.Pipe()
	context.AfterFunc(ctx, func() { w.CloseWithError(ctx.Err()) })
	go func() {
		_, err := io.CopyBuffer(w, in.Source, make([]byte, rowfile.BufferSize))
		w.CloseWithError(err)
	}()
	return r
}

// confirmEnd returns nil if the end of the input is the end of the rows. Ctrl-C
// kills the program at the other end of a pipe too, and its exit can be noticed
// just before the signal is. Finalizing then would seal half a partition for good.
func (in Input) confirmEnd(ctx context.Context) error {
	const signalDelay = 50 * time.Millisecond
	if in.Piped {
		_ = sched.Sleep(ctx, sched.System{}, signalDelay) // Its error is that of ctx.
	}
	return ctx.Err()
}
