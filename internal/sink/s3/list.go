package s3

import (
	"context"
	"errors"
	"iter"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/sinkworker/sinkworker/internal/sink/store"
)

var errListingStuck = errors.New("the store announces more files and gives no way to reach them")

// List streams the files below dir with one request for each 1,000, and holds no
// connection while the caller works.
//
// It lists keys and never folders, which stores repeat, misplace, and show after
// they were emptied.
func (s *Store) List(ctx context.Context, dir string) iter.Seq2[store.File, error] {
	return func(yield func(store.File, error) bool) {
		input := &s3.ListObjectsV2Input{Bucket: &s.bucket, Prefix: aws.String(s.folder(dir))}
		var previous map[string]bool // the keys of the page before, which a page may overlap
		for {
			var page *s3.ListObjectsV2Output
			err := s.retry(ctx, func() (err error) {
				page, err = s.client.ListObjectsV2(ctx, input)
				return translate(err)
			})
			if err != nil {
				yield(store.File{}, s.about("list", dir, err))
				return
			}

			seen := make(map[string]bool, len(page.Contents))
			for _, object := range page.Contents {
				key := aws.ToString(object.Key)
				repeated := seen[key] || previous[key]
				seen[key] = true
				if repeated || strings.HasSuffix(key, "/") { // consoles mark folders so
					continue
				}
				file := store.File{Name: strings.TrimPrefix(key, s.root), Size: aws.ToInt64(object.Size), Modified: aws.ToTime(object.LastModified)}
				if !yield(file, nil) {
					return
				}
			}

			if !aws.ToBool(page.IsTruncated) {
				return
			}
			next := aws.ToString(page.NextContinuationToken)
			if next == "" || next == aws.ToString(input.ContinuationToken) {
				yield(store.File{}, s.about("list", dir, errListingStuck))
				return
			}
			input.ContinuationToken, previous = &next, seen
		}
	}
}

// folder returns the prefix of the keys below dir.
func (s *Store) folder(dir string) string {
	if dir == "" {
		return s.root
	}
	return s.key(dir) + "/"
}
