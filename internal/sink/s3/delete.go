package s3

import (
	"context"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"golang.org/x/sync/errgroup"

	"github.com/sinkworker/sinkworker/internal/sink/store"
)

const (
	deletesAtOnce = 8
	// mostInBatch is the API's limit.
	mostInBatch = 1000
)

// Delete implements store.Store.
func (s *Store) Delete(ctx context.Context, names ...string) error {
	current := make([]store.Version, len(names))
	for i, name := range names {
		current[i].Name = name
	}
	return s.DeleteVersions(ctx, current...)
}

// DeleteVersions implements store.Versioned. A version without an ID is the file itself.
//
// Some stores lack the request for many files, and its answer says little of why it failed. So
// what it does not delete gets a request of its own, as do a few files, which take no longer so.
func (s *Store) DeleteVersions(ctx context.Context, versions ...store.Version) error {
	return inParallel(ctx, slices.Collect(slices.Chunk(versions, mostInBatch)), func(ctx context.Context, batch []store.Version) error {
		if len(batch) > deletesAtOnce {
			if deleted, err := s.deleteTogether(ctx, batch); deleted || transient(err) {
				return s.about("delete many files, such as", batch[0].Name, err)
			}
		}
		return inParallel(ctx, batch, s.deleteOne)
	})
}

func inParallel[Item any](ctx context.Context, items []Item, work func(context.Context, Item) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(deletesAtOnce)
	for _, item := range items {
		group.Go(func() error { return work(ctx, item) })
	}
	return group.Wait()
}

func (s *Store) identify(v store.Version) types.ObjectIdentifier {
	object := types.ObjectIdentifier{Key: aws.String(s.key(v.Name))}
	if v.ID != "" {
		object.VersionId = &v.ID
	}
	return object
}

func (s *Store) deleteOne(ctx context.Context, v store.Version) error {
	object := s.identify(v)
	_, err := call(ctx, s, s.client.DeleteObject, &s3.DeleteObjectInput{Bucket: &s.bucket, Key: object.Key, VersionId: object.VersionId})
	if hasCode(err, "NoSuchKey", "NoSuchVersion") {
		return nil
	}
	return s.about("delete", v.Name, err)
}

// deleteTogether reports whether the store has confirmed each file. A quiet answer would not do,
// since a store that takes the request for another could pass for one that has deleted all.
func (s *Store) deleteTogether(ctx context.Context, batch []store.Version) (deleted bool, err error) {
	objects := make([]types.ObjectIdentifier, len(batch))
	for i, v := range batch {
		objects[i] = s.identify(v)
	}
	input := &s3.DeleteObjectsInput{Bucket: &s.bucket, Delete: &types.Delete{Objects: objects}}
	err = s.retry(ctx, func() error {
		answer, err := s.client.DeleteObjects(ctx, input, s3.WithAPIOptions(withContentMD5))
		deleted = err == nil && len(answer.Deleted) == len(batch)
		return translate(err)
	})
	return deleted, err
}

// withContentMD5 has a request that needs a checksum carry the one that every store knows.
func withContentMD5(stack *middleware.Stack) error {
	const sdkChecksum = "AWSChecksum:SetupInputContext"
	if _, err := stack.Initialize.Remove(sdkChecksum); err != nil {
		return err
	}
	return smithyhttp.AddContentChecksumMiddleware(stack)
}
