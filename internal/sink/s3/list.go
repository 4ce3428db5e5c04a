package s3

import (
	"context"
	"errors"
	"iter"
	"slices"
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
		var previous map[string]bool // the keys of the page before, which a page may overlap
		for page, err := range s.pages(ctx, dir, nil) {
			if err != nil {
				yield(store.File{}, err)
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
			previous = seen
		}
	}
}

// Subfolders implements store.Store, with one request for each 1,000.
func (s *Store) Subfolders(ctx context.Context, dir string) ([]string, error) {
	var names []string
	for page, err := range s.pages(ctx, dir, aws.String("/")) {
		if err != nil {
			return nil, err
		}
		for _, folder := range page.CommonPrefixes {
			name := strings.TrimPrefix(aws.ToString(folder.Prefix), s.folder(dir))
			names = append(names, strings.TrimSuffix(name, "/"))
		}
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

// pages yields the store's answers to a listing of dir.
func (s *Store) pages(ctx context.Context, dir string, delimiter *string) iter.Seq2[*s3.ListObjectsV2Output, error] {
	return func(yield func(*s3.ListObjectsV2Output, error) bool) {
		input := &s3.ListObjectsV2Input{Bucket: &s.bucket, Prefix: aws.String(s.folder(dir)), Delimiter: delimiter}
		for {
			page, err := call(ctx, s, s.client.ListObjectsV2, input)
			if err != nil {
				yield(nil, s.about("list", dir, err))
				return
			}
			if !yield(page, nil) || !aws.ToBool(page.IsTruncated) {
				return
			}
			next := aws.ToString(page.NextContinuationToken)
			if next == "" || next == aws.ToString(input.ContinuationToken) {
				yield(nil, s.about("list", dir, errListingStuck))
				return
			}
			input.ContinuationToken = &next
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
