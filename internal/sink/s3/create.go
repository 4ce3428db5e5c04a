package s3

import (
	"context"
	"errors"
	"net/http"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// sentAtOnce is how much of a body any socket takes before a reply can come.
const sentAtOnce = 16 << 10

// Create stores body under name: with one request if it fits in one part, and
// as a multipart upload if not. ErrExists means that the object was seen.
func (s *Store) Create(ctx context.Context, name string, body store.Body) error {
	var err error
	switch {
	case body.Stream != nil:
		err = s.putStream(ctx, s.key(name), body)
	case body.Size <= s.minPartSize:
		err = s.put(ctx, s.key(name), body)
	default:
		err = s.putLarge(ctx, s.key(name), body)
	}
	if err == nil || errors.Is(err, store.ErrExists) {
		s.abortLeftovers(ctx)
	}
	return s.about("create", name, err)
}

func (s *Store) put(ctx context.Context, key string, body store.Body) error {
	digest, err := contentMD5(ctx, body.Reader())
	if err != nil {
		return err
	}
	headers := s.headers.of(key)
	cutOff := false
	return s.retry(ctx, func() error {
		// SeaweedFS refuses a taken key by closing the connection at once, so that one
		// who is still sending the body never reads why.
		if cutOff && body.Size > sentAtOnce {
			if err := s.vacant(ctx, key); err != nil {
				return err
			}
		}
		if body.Size >= bulkSize {
			if err := s.bulkSlots.Acquire(ctx, 1); err != nil {
				return err
			}
			defer s.bulkSlots.Release(1)
		}
		if err := s.guard(ctx, key); err != nil {
			return err
		}
		_, err := s.client.PutObject(ctx, &s3.PutObjectInput{
			Bucket:        &s.bucket,
			Key:           &key,
			Body:          body.Reader(),
			ContentLength: &body.Size,
			ContentMD5:    &digest,
			IfNoneMatch:   s.condition(),

			ContentType:          headers.contentType,
			ServerSideEncryption: headers.encryption,
			SSEKMSKeyId:          headers.kmsKeyID,
			StorageClass:         headers.storageClass,
		}, unsignedBody)
		err = translate(err)
		_, cutOff = errors.AsType[*networkError](err)
		if !hasStatus(err, http.StatusPreconditionFailed) {
			return err
		}
		if err := s.vacant(ctx, key); err != nil {
			return err
		}
		return errUnsettled
	})
}

// condition is the If-None-Match of a request that makes an object appear.
func (s *Store) condition() *string {
	if !s.conditional {
		return nil
	}
	return aws.String("*")
}

// guard stands in for the condition on a store that has none.
func (s *Store) guard(ctx context.Context, key string) error {
	if s.conditional {
		return nil
	}
	return s.vacant(ctx, key)
}

// vacant returns ErrExists if key is taken. It makes one try.
func (s *Store) vacant(ctx context.Context, key string) error {
	object, err := s.head(ctx, key)
	if object != nil {
		return store.ErrExists
	}
	return err
}

// head describes an object, or returns nil if there is none. It makes one try.
// A missing bucket looks the same, so only writes use it, which then fail.
func (s *Store) head(ctx context.Context, key string) (*s3.HeadObjectOutput, error) {
	object, err := s.client.HeadObject(ctx, &s3.HeadObjectInput{Bucket: &s.bucket, Key: &key})
	err = translate(err)
	if hasStatus(err, http.StatusNotFound) {
		return nil, nil
	}
	return object, err
}

// unsignedBody spares a request the SHA-256 of its body. The signature covers
// Content-MD5, and the store checks the body against that.
func unsignedBody(o *s3.Options) {
	o.APIOptions = append(o.APIOptions, v4.SwapComputePayloadSHA256ForUnsignedPayloadMiddleware)
}
