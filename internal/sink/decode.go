package sink

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/sinkworker/sinkworker/internal/codec"
)

// decode passes the decompressed content of a file to use. An error in reading
// it is errCorrupt only if the store itself did not fail.
func (s *RawSink) decode(ctx context.Context, name string, c codec.Codec, use func(io.Reader) error) error {
	f, err := s.store.Open(ctx, name)
	if err != nil {
		return err
	}
	defer f.Close()
	r := &decoder{source: watchedReader{ctx: ctx, Reader: f}, codec: c}
	defer r.close()
	return use(r)
}

// decoder takes a decompressor from its pool only once it is read.
type decoder struct {
	source  watchedReader
	codec   codec.Codec
	content io.ReadCloser
}

func (d *decoder) Read(p []byte) (n int, err error) {
	if d.content == nil {
		d.content, err = d.codec.NewReader(&d.source)
	}
	if err == nil {
		n, err = d.content.Read(p)
	}
	switch {
	case d.source.err != nil:
		return n, d.source.err
	case err == nil || errors.Is(err, io.EOF):
		return n, err
	default:
		return n, fmt.Errorf("%w %s data: %w", errCorrupt, d.codec, err)
	}
}

func (d *decoder) close() {
	if d.content != nil {
		_ = d.content.Close() // It only repeats what Read has reported.
	}
}

// watchedReader stops with its context, and remembers a failure.
type watchedReader struct {
	ctx context.Context
	io.Reader
	err error
}

func (r *watchedReader) Read(p []byte) (int, error) {
	if r.err == nil {
		r.err = r.ctx.Err()
	}
	if r.err != nil {
		return 0, r.err
	}
	n, err := r.Reader.Read(p)
	if err != nil && err != io.EOF { // A wrapped EOF is a broken connection, not the end.
		r.err = fmt.Errorf("reading from the store: %v", err) //nolint:errorlint // Nor may it pass for one later.
		return n, r.err
	}
	return n, err
}
