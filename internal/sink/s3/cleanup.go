package s3

import (
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// maxLeftovers bounds the memory for uploads that could not be aborted. The
// bucket's lifecycle rule collects any beyond it.
const maxLeftovers = 1000

// openUpload names a multipart upload, or all uploads to key if id is empty.
type openUpload struct{ key, id string }

// cleanUp aborts target, even if ctx has ended. If the store is down, the next
// Create that gets through aborts it.
func (s *Store) cleanUp(ctx context.Context, target openUpload) {
	grace, cancel := withGrace(ctx)
	defer cancel()
	s.abortOrKeep(grace, target)
}

// abortLeftovers sends no request unless a clean-up has failed.
func (s *Store) abortLeftovers(ctx context.Context) {
	for {
		target, ok := s.leftovers.take()
		if !ok || !s.abortOrKeep(ctx, target) {
			return
		}
	}
}

// abortOrKeep returns false if it had to keep target for later. A refusal for
// good is not kept, and is no reason to fail a write: Prepare reports it.
func (s *Store) abortOrKeep(ctx context.Context, target openUpload) bool {
	if err := s.abort(ctx, target); err != nil && (transient(err) || ctx.Err() != nil) {
		s.leftovers.add(target)
		return false
	}
	return true
}

func (s *Store) abort(ctx context.Context, target openUpload) error {
	ids := []string{target.id}
	if target.id == "" {
		var err error
		if ids, err = s.uploadsTo(ctx, target.key); err != nil {
			return err
		}
	}
	for _, id := range ids {
		_, err := call(ctx, s, s.client.AbortMultipartUpload, &s3.AbortMultipartUploadInput{Bucket: &s.bucket, Key: &target.key, UploadId: &id})
		if err != nil && !hasCode(err, "NoSuchUpload") {
			return err
		}
	}
	return nil
}

// uploadsTo returns the IDs of up to 1,000 open uploads to key. It asks by the
// whole key, the only prefix that MinIO understands.
func (s *Store) uploadsTo(ctx context.Context, key string) ([]string, error) {
	page, err := call(ctx, s, s.client.ListMultipartUploads, &s3.ListMultipartUploadsInput{Bucket: &s.bucket, Prefix: &key})
	if hasCode(err, "NoSuchUpload") {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var ids []string
	for _, upload := range page.Uploads {
		if aws.ToString(upload.Key) == key {
			ids = append(ids, aws.ToString(upload.UploadId))
		}
	}
	return ids, nil
}

var _ store.Uploader = (*Store)(nil)

// Uploading implements store.Uploader. It asks for the whole bucket's, since MinIO takes a prefix for a key.
func (s *Store) Uploading(ctx context.Context) (names []string, _ error) {
	for input := (s3.ListMultipartUploadsInput{Bucket: &s.bucket}); ; {
		page, err := call(ctx, s, s.client.ListMultipartUploads, &input)
		if hasCode(err, "NoSuchUpload") {
			return names, nil
		}
		if err == nil && aws.ToBool(page.IsTruncated) && aws.ToString(page.NextKeyMarker)+aws.ToString(page.NextUploadIdMarker) == "" {
			err = errListingStuck
		}
		if err != nil {
			return nil, s.about("list the uploads of", "", err)
		}
		for _, upload := range page.Uploads {
			if name, ours := strings.CutPrefix(aws.ToString(upload.Key), s.root); ours {
				names = append(names, name)
			}
		}
		if !aws.ToBool(page.IsTruncated) {
			return names, nil
		}
		input.KeyMarker, input.UploadIdMarker = page.NextKeyMarker, page.NextUploadIdMarker
	}
}

// AbortUploads implements store.Uploader.
func (s *Store) AbortUploads(ctx context.Context, name string) error {
	return s.about("abort the uploads of", name, s.abort(ctx, openUpload{key: s.key(name)}))
}

// leftovers is a queue of uploads that are still to be aborted.
type leftovers struct {
	mu    sync.Mutex
	queue []openUpload
}

func (l *leftovers) add(target openUpload) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.queue) < maxLeftovers && !slices.Contains(l.queue, target) {
		l.queue = append(l.queue, target)
	}
}

func (l *leftovers) take() (openUpload, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.queue) == 0 {
		return openUpload{}, false
	}
	target := l.queue[0]
	l.queue = l.queue[1:]
	return target, true
}
