// Package s3 keeps the sink's files in a bucket of an S3-compatible store.
//
// The SDK signs and encodes the requests. Deadlines, retries, checksums and
// multipart uploads are this package's own, because the SDK's defaults wait for
// ever, give up at once, or fail on stores other than Amazon's.
package s3

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"golang.org/x/sync/semaphore"

	"github.com/sinkworker/sinkworker/internal/retry"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

const (
	defaultRegion      = "us-east-1"
	defaultConnections = 64
	defaultRetryDelay  = 25 * time.Millisecond
	// MinIO makes others wait for 30 seconds behind a frozen writer.
	defaultStallTimeout = 45 * time.Second

	// delaysPerConnection lets a crowded worker regain ten connections a second, at the default delay.
	delaysPerConnection = 4

	// From bulkSize, a body takes longer than the rest of its request.
	bulkSize     = 2 * mebibyte
	minBulkSlots = 16
)

// Config says where the files are. Only Bucket is required.
type Config struct {
	Bucket string
	// Prefix is the folder of the bucket that holds the files.
	Prefix string
	// Endpoint, Region and the keys come from the SDK's chain when empty.
	Endpoint        string
	Region          string
	AccessKeyID     string
	SecretAccessKey string
	// PathStyle puts the bucket in the URL's path rather than its host name. Nil
	// means that it does if there is an endpoint, here or in the chain.
	PathStyle *bool
	// Encryption and KMSKeyID ask the store to encrypt each file. A key alone means aws:kms.
	Encryption, KMSKeyID string
	// StorageClass is that of payloads.
	StorageClass string
	// ConditionalWrites has the store refuse to replace a file. Without it,
	// Create checks and then writes, and can replace a file made in between.
	ConditionalWrites bool
	// Connections bounds the connections, busy and idle together. Each reader
	// from Open holds one until it is closed. Zero means 64.
	Connections int
	// StallTimeout ends a request that has moved no byte for so long. A call gives up
	// after three times as long on a store that stalls or is busy. Zero means 45 seconds.
	StallTimeout time.Duration
	// RetryDelay is the pause before a request's second try, in proportion to which
	// all other pauses are. Zero means 25 milliseconds.
	RetryDelay time.Duration
	// Log hears of long waits. It may be nil.
	Log *slog.Logger
}

// Store is a store.Store in a bucket.
type Store struct {
	client    *s3.Client
	transport *transport
	bucket    string
	root      string // "" or the prefix and "/"

	headers        objectHeaders
	conditional    bool
	pauses         retry.Policy
	line           *line
	contactTimeout time.Duration
	minPartSize    int64
	// largeSlots keeps large uploads from taking every connection.
	largeSlots *semaphore.Weighted
	// bulkSlots bounds the large files that go in one request each. More at once would
	// only fill the buffers of more sockets.
	bulkSlots *semaphore.Weighted
	leftovers *leftovers
	// repeatsEncryption is what withinUpload has learned.
	repeatsEncryption *atomic.Bool
	// partsAreConditional is set once Prepare has seen the store refuse to replace a file by a
	// multipart upload. Until then, and so in commands, a large file goes in one request.
	partsAreConditional *atomic.Bool
}

var _ store.Store = (*Store)(nil)

// Open returns a store for cfg. It sends no request.
func Open(ctx context.Context, cfg Config) (*Store, error) {
	if err := cfg.check(); err != nil {
		return nil, err
	}
	connections := cmp.Or(cfg.Connections, defaultConnections)
	stallTimeout := cmp.Or(cfg.StallTimeout, defaultStallTimeout)
	delay := cmp.Or(cfg.RetryDelay, defaultRetryDelay)
	pauses := retry.Policy{First: delay, Longest: delay << maxDoublings}

	// The chain fetches credentials with this client, and gives it the
	// certificates of AWS_CA_BUNDLE.
	base := awshttp.NewBuildableClient().WithTimeout(stallTimeout)
	chain, err := loadChain(ctx, cfg, base)
	if err != nil {
		return nil, err
	}
	if configured, ok := chain.HTTPClient.(*awshttp.BuildableClient); ok {
		base = configured
	}

	s := &Store{
		transport:      newTransport(base.GetTransport(), connections, stallTimeout, newShare(delaysPerConnection*delay)),
		bucket:         cfg.Bucket,
		headers:        newObjectHeaders(cfg),
		conditional:    cfg.ConditionalWrites,
		pauses:         pauses,
		line:           newLine(pauses, cmp.Or(cfg.Log, slog.New(slog.DiscardHandler))),
		contactTimeout: contactTimeout,
		minPartSize:    minPartSize,
		largeSlots:     semaphore.NewWeighted(int64(max(connections/4, 1))),
		bulkSlots:      semaphore.NewWeighted(int64(max(connections/4, minBulkSlots))),
		leftovers:      &leftovers{},

		repeatsEncryption:   new(atomic.Bool),
		partsAreConditional: new(atomic.Bool),
	}
	if prefix := strings.Trim(cfg.Prefix, "/"); prefix != "" {
		s.root = prefix + "/"
	}
	s.client = s3.NewFromConfig(chain, func(o *s3.Options) {
		if cfg.Endpoint != "" {
			o.BaseEndpoint = &cfg.Endpoint
		}
		o.UsePathStyle = *cmp.Or(cfg.PathStyle, new(o.BaseEndpoint != nil))
		o.APIOptions = append(o.APIOptions, plainRequests)
		o.EndpointResolverV2 = &fixedEndpoint{rules: s3.NewDefaultEndpointResolverV2()}
		o.HTTPClient = s.transport
		o.Retryer, o.RetryMaxAttempts = aws.NopRetryer{}, 0
		// Content-MD5 takes the place of the SDK's checksums. Every store checks
		// it, while some ignore those, refuse them or store their framing.
		o.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
		o.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
	})
	return s, nil
}

func (cfg Config) check() error {
	switch {
	case cfg.Bucket == "" || strings.Contains(cfg.Bucket, "/"):
		return errors.New("RAW_SINK_BUCKET must be the name of a bucket, without s3:// or a folder")
	case (cfg.AccessKeyID == "") != (cfg.SecretAccessKey == ""):
		return errors.New("set both RAW_SINK_ACCESS_KEY_ID and RAW_SINK_SECRET_ACCESS_KEY, or neither")
	case cfg.Connections < 0 || cfg.StallTimeout < 0 || cfg.RetryDelay < 0:
		return errors.New("connections, stall timeout and retry delay must not be negative")
	case !slices.Contains([]string{"", "AES256", "aws:kms", "aws:kms:dsse"}, cfg.Encryption):
		return errors.New("RAW_SINK_SSE must be AES256, aws:kms or aws:kms:dsse")
	case cfg.Encryption == "AES256" && cfg.KMSKeyID != "":
		return errors.New("RAW_SINK_SSE_KMS_KEY_ID needs RAW_SINK_SSE to be aws:kms or aws:kms:dsse")
	case strings.EqualFold(cfg.StorageClass, "GLACIER") || strings.EqualFold(cfg.StorageClass, "DEEP_ARCHIVE"):
		return errors.New("RAW_SINK_STORAGE_CLASS must be one that workers and loaders can read at once, such as GLACIER_IR; archive with a lifecycle rule")
	case cfg.Endpoint == "":
		return nil
	}
	// The message leaves the value out, which may hold a password.
	u, err := url.Parse(cfg.Endpoint)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || u.User != nil || u.RawQuery != "" {
		return errors.New("RAW_SINK_ENDPOINT_URL must be a URL such as https://s3.example.com, without credentials or a query")
	}
	return nil
}

// Close closes the idle connections. The store remains usable.
func (s *Store) Close() error {
	s.transport.pool.CloseIdleConnections()
	return nil
}

// Sync has nothing to do: an object is durable before it is visible.
func (s *Store) Sync(context.Context, ...string) error { return nil }

// Fingerprint implements store.Fingerprinter. It leaves out the endpoint, since one
// store can have several.
func (s *Store) Fingerprint(ctx context.Context, name string) (string, error) {
	var object *s3.HeadObjectOutput
	err := s.retry(ctx, func() (err error) {
		object, err = s.client.HeadObject(ctx, &s3.HeadObjectInput{Bucket: &s.bucket, Key: aws.String(s.key(name))})
		return translate(err)
	})
	if err != nil {
		return "", s.about("look at", name, err)
	}
	return fmt.Sprint(s.URI(name), " ", aws.ToTime(object.LastModified).Unix()), nil
}

// URI returns s3://bucket/key, with nothing escaped, as S3 clients expect it.
func (s *Store) URI(name string) string { return "s3://" + s.bucket + "/" + s.key(name) }

func (s *Store) key(name string) string { return s.root + name }

// about adds to err what was being done. It keeps nil.
func (s *Store) about(verb, name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s %s: %w", verb, s.URI(name), err)
}
