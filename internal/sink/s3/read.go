package s3

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/sinkworker/sinkworker/internal/sink/store"
)

var errCannotResume = errors.New("the connection broke, and the store did not send the rest of the same object")

// Open streams a file for as long as ctx lasts. When the connection breaks or
// stalls, the reader asks for the rest on another.
func (s *Store) Open(ctx context.Context, name string) (io.ReadCloser, error) {
	object, err := call(ctx, s, s.client.GetObject, &s3.GetObjectInput{Bucket: &s.bucket, Key: aws.String(s.key(name))})
	// The status would not do: a missing bucket is a 404 too.
	if hasCode(err, "NoSuchKey") {
		err = store.ErrNotFound
	}
	if err != nil {
		return nil, s.about("open", name, err)
	}
	return &reader{ctx: ctx, store: s, name: name, etag: aws.ToString(object.ETag), body: object.Body}, nil
}

// reader reads one version of an object over as many requests as it takes.
type reader struct {
	ctx   context.Context
	store *Store
	name  string
	etag  string

	body   io.ReadCloser
	offset int64
	err    error // what every later Read returns
}

func (r *reader) Read(p []byte) (int, error) {
	if r.err != nil {
		return 0, r.err
	}
	n, err := r.readBody(p)
	if err != nil {
		err = r.store.retry(r.ctx, func() (err error) {
			if err := r.resume(); err != nil {
				return err
			}
			n, err = r.readBody(p)
			return err
		})
	}
	if err != nil {
		r.err = r.store.about("read", r.name, err)
	}
	return n, r.err
}

// readBody reads from the current request, and fails if that has broken. It notes the
// end of the object in r.err.
func (r *reader) readBody(p []byte) (int, error) {
	n, err := r.body.Read(p)
	r.offset += int64(n)
	switch {
	case errors.Is(err, io.EOF):
		r.err = err
	case err != nil && n == 0: // With n > 0, the next read meets the error again.
		r.body.Close()
		return 0, err
	}
	return n, nil
}

// resume replaces the body by one that starts at the offset. It makes one try.
func (r *reader) resume() error {
	s := r.store
	rest, err := s.client.GetObject(r.ctx, &s3.GetObjectInput{
		Bucket: &s.bucket,
		Key:    aws.String(s.key(r.name)),
		Range:  aws.String(fmt.Sprintf("bytes=%d-", r.offset)),
	})
	if err != nil {
		return translate(err)
	}
	if aws.ToString(rest.ETag) != r.etag || !strings.HasPrefix(aws.ToString(rest.ContentRange), fmt.Sprintf("bytes %d-", r.offset)) {
		rest.Body.Close()
		return errCannotResume
	}
	r.body = rest.Body
	return nil
}

func (r *reader) Close() error {
	r.err = fs.ErrClosed
	return r.body.Close()
}
