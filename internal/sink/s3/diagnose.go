package s3

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/aws/smithy-go"

	"github.com/sinkworker/sinkworker/internal/sink/store"
)

const (
	keyVariables    = "RAW_SINK_ACCESS_KEY_ID and RAW_SINK_SECRET_ACCESS_KEY"
	conditionRemedy = "use a store that honors it (on Ceph, a bucket without versioning), or set RAW_SINK_CONDITIONAL_WRITES=off and accept that risk (see docs/object-storage.md)"
)

// diagnose turns the failure of a probe's request, which needs permission, into
// a message for the operator. It keeps nil.
func (s *Store) diagnose(ctx context.Context, permission string, err error) error {
	if err == nil {
		return nil
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if network, ok := errors.AsType[*networkError](err); ok {
		return s.diagnoseNetwork(network)
	}
	reply, answered := errors.AsType[*replyError](err)
	reason := s.withoutSecrets(ctx, err.Error())
	switch {
	case transient(err) || errors.Is(err, errStartOver):
		return fmt.Errorf("the store at %s is failing: %w; check its health, and RAW_SINK_ENDPOINT_URL", s.endpoint(), err)
	case hasCode(err, "NoSuchBucket"):
		return unusable("bucket %q does not exist at %s: %s; create it, or correct RAW_SINK_BUCKET", s.bucket, s.endpoint(), reason)
	case hasCode(err, "InvalidBucketName"):
		return unusable("%q is not a valid bucket name: %s; correct RAW_SINK_BUCKET", s.bucket, reason)
	case hasCode(err, "InvalidAccessKeyId", "SignatureDoesNotMatch", "InvalidToken", "ExpiredToken"), hasStatus(err, http.StatusUnauthorized):
		return unusable("%s does not accept the credentials: %s; correct %s, or those in the AWS SDK's chain", s.endpoint(), reason, keyVariables)
	case hasCode(err, "RequestTimeTooSkewed"):
		return unusable("this machine's clock is too far from that of %s: %s; synchronize it", s.endpoint(), reason)
	case hasCode(err, "PermanentRedirect", "AuthorizationHeaderMalformed", "InvalidRegion", "InvalidRegionName"):
		region := "the bucket's region"
		if reply.region != "" {
			region = reply.region
		}
		return unusable("bucket %q is not in region %s: %s; set RAW_SINK_REGION to %s", s.bucket, s.client.Options().Region, reason, region)
	case hasCode(err, "InvalidStorageClass"):
		return unusable("%s refuses the storage class: %s; correct RAW_SINK_STORAGE_CLASS", s.endpoint(), reason)
	case answered && reply.status == http.StatusForbidden:
		return unusable("access to %s is denied: %s; grant %s, or correct %s", s.URI(""), reason, permission, keyVariables)
	}
	return unusable("%s does not work as an S3 store: %s; check RAW_SINK_ENDPOINT_URL, RAW_SINK_PATH_STYLE and RAW_SINK_BUCKET", s.endpoint(), reason)
}

// withoutSecrets returns a store's words less any credentials that they quote.
func (s *Store) withoutSecrets(ctx context.Context, text string) string {
	keys, _ := s.client.Options().Credentials.Retrieve(ctx) // Without keys there is nothing to hide.
	for _, secret := range []string{keys.SecretAccessKey, keys.SessionToken} {
		if secret != "" {
			text = strings.ReplaceAll(text, secret, "[secret]")
		}
	}
	return text
}

func (s *Store) diagnoseNetwork(err *networkError) error {
	switch {
	case err.untrusted():
		return unusable("the certificate of %s is not trusted (%v); name its authority's file in AWS_CA_BUNDLE, or correct RAW_SINK_ENDPOINT_URL", s.endpoint(), err)
	case err.plaintext():
		return unusable("%s does not speak TLS; begin RAW_SINK_ENDPOINT_URL with http://, or correct its port", s.endpoint())
	}
	return fmt.Errorf("cannot reach %s: %w; check RAW_SINK_ENDPOINT_URL, and that the store is running", s.endpoint(), err)
}

// noCredentials explains why the SDK's chain gave none. The chain ends with the
// instance metadata service, whose silence means that nothing is configured; any
// other service in it may be down for the moment.
func noCredentials(err error) error {
	operation, called := errors.AsType[*smithy.OperationError](err)
	if called && operation.Service() == "ec2imds" {
		return unusable("no credentials found; set %s, or a source in the AWS SDK's chain", keyVariables)
	}
	_, unreachable := errors.AsType[*url.Error](err)
	if err = translate(err); unreachable || transient(err) {
		return fmt.Errorf("cannot get credentials from the AWS SDK's chain: %w", err)
	}
	return unusable("cannot get credentials from the AWS SDK's chain: %v; correct it, or set %s", err, keyVariables)
}

// unconditionalError says that the store does not honor If-None-Match on some request.
type unconditionalError struct{ error }

func (e unconditionalError) Unwrap() error { return e.error }

func ignoresCondition(path writePath) error {
	return unconditionalError{unusable("the store ignores If-None-Match on %s, so a late write could replace a finalized file; %s", path.request, conditionRemedy)}
}

func refusesCondition(path writePath, err error) error {
	return unconditionalError{unusable("the store refuses If-None-Match on %s (%v), which keeps a late write from replacing a finalized file; %s", path.request, err, conditionRemedy)}
}

// explainTooLarge says why a large file had to go in one request, if the store refused that.
// The limit is left to the store, whose operator can raise it.
func explainTooLarge(err error) error {
	if !hasCode(err, "EntityTooLarge") && !hasStatus(err, http.StatusRequestEntityTooLarge) {
		return err
	}
	return fmt.Errorf("the file is too large for one request, and in parts this store could let it replace another: %w; "+
		"set RAW_SINK_COMPRESSION=zstd, raise the store's limit (on Ceph, rgw_max_put_size), or extract smaller partitions", err)
}

func unusable(format string, args ...any) error {
	return fmt.Errorf("%w: %s", store.ErrUnusable, fmt.Sprintf(format, args...))
}

// endpoint names the store in messages.
func (s *Store) endpoint() string {
	options := s.client.Options()
	if options.BaseEndpoint == nil {
		return "Amazon S3 in " + options.Region
	}
	// One from the SDK's chain has not been checked for a password.
	u, err := url.Parse(*options.BaseEndpoint)
	if err != nil {
		return "the endpoint"
	}
	return u.Redacted()
}
