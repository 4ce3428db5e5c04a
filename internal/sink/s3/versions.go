package s3

import (
	"context"
	"iter"
	"net/http"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/sinkworker/sinkworker/internal/sink/store"
)

var _ store.Versioned = (*Store)(nil)

// KeepsVersions implements store.Versioned. A bucket whose versioning is suspended still has them.
func (s *Store) KeepsVersions(ctx context.Context) (bool, error) {
	answer, err := call(ctx, s, s.client.GetBucketVersioning, &s3.GetBucketVersioningInput{Bucket: &s.bucket})
	if hasStatus(err, http.StatusNotImplemented) {
		return false, nil
	}
	return err == nil && answer.Status != "", s.about("ask for the versioning of", "", err)
}

// EarlierVersions implements store.Versioned. It leaves out delete markers, which hold nothing,
// and without which an earlier version would be the file again.
func (s *Store) EarlierVersions(ctx context.Context, dir string) iter.Seq2[store.Version, error] {
	return func(yield func(store.Version, error) bool) {
		input := &s3.ListObjectVersionsInput{Bucket: &s.bucket, Prefix: aws.String(s.folder(dir))}
		// The caller may delete what it gets, and some stores cannot go on from a version that is
		// gone. So each page is yielded only once the next has been fetched.
		var held []store.Version
		for more := true; more || len(held) > 0; {
			page := new(s3.ListObjectVersionsOutput)
			var err error
			if more {
				page, err = call(ctx, s, s.client.ListObjectVersions, input)
			}
			if err == nil && aws.ToBool(page.IsTruncated) && aws.ToString(page.NextKeyMarker) == "" {
				err = errListingStuck
			}
			if err != nil {
				yield(store.Version{}, s.about("list the versions of", dir, err))
				return
			}
			for _, v := range held {
				if !yield(v, nil) {
					return
				}
			}
			held, more = nil, aws.ToBool(page.IsTruncated)
			input.KeyMarker, input.VersionIdMarker = page.NextKeyMarker, page.NextVersionIdMarker
			for _, v := range page.Versions {
				if !aws.ToBool(v.IsLatest) {
					held = append(held, store.Version{Name: strings.TrimPrefix(aws.ToString(v.Key), s.root), ID: aws.ToString(v.VersionId)})
				}
			}
		}
	}
}
