package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"
)

// input is the file that publish sends.
type input struct {
	file *os.File
	// name is fit to print.
	name string
	// size is unknownTotal for a pipe, and noProgress for a terminal.
	size int64
}

func openInput(args []string) (input, error) {
	in := input{file: os.Stdin, name: "standard input", size: unknownTotal}
	if len(args) > 0 && args[0] != "-" {
		file, err := openFile(args[0])
		if err != nil {
			return input{}, err
		}
		in.file, in.name = file, printable(args[0])
	}
	if info, err := in.file.Stat(); err == nil && info.Mode().IsRegular() {
		in.size = info.Size()
	} else if isTerminal(in.file) {
		in.size = noProgress
	}
	return in, nil
}

// openFile opens a file that a user named. Its error is fit to print.
func openFile(name string) (*os.File, error) {
	if info, err := os.Stat(name); err == nil && info.IsDir() {
		return nil, fmt.Errorf("%s is a folder; name a file in it", printable(name))
	}
	file, err := os.Open(name)
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, fmt.Errorf("cannot open %s: %w", printable(name), cause.Err)
	}
	return file, err
}

// reader returns the input's bytes, and copies them to seen. It fails as soon as
// ctx ends. A read of standard input cannot be called off, so the goroutine that
// makes it may last until the program exits.
func (in input) reader(ctx context.Context, seen io.Writer) io.Reader {
	r, w := io.Pipe()
	context.AfterFunc(ctx, func() { w.CloseWithError(ctx.Err()) })
	go func() {
		_, err := io.Copy(io.MultiWriter(w, seen), in.file)
		w.CloseWithError(err)
	}()
	return r
}

// confirmEnd returns nil if the end of the input is the end of the rows. Ctrl-C
// kills the program at the other end of a pipe too, and its exit can be noticed
// just before the signal is. Finalizing then would seal half a partition for good.
func (in input) confirmEnd(ctx context.Context) error {
	const signalDelay = 50 * time.Millisecond
	if in.size == unknownTotal {
		pause(ctx, signalDelay)
	}
	return ctx.Err()
}
