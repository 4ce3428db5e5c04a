package s3

import (
	"cmp"
	"context"
	"path"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/sinkworker/sinkworker/internal/partition"
)

// A compressed file has its format's type and no Content-Encoding, with which clients
// would unpack it on the way, and its size and digest would no longer match.
var contentTypes = map[string]string{
	".json":  "application/json",
	".jsonl": "application/x-ndjson",
	".gz":    "application/gzip",
	".zst":   "application/zstd",
}

// objectHeaders are what an object is created with, in one request or in parts.
type objectHeaders struct {
	contentType  *string
	encryption   types.ServerSideEncryption
	kmsKeyID     *string
	storageClass types.StorageClass
}

func newObjectHeaders(cfg Config) objectHeaders {
	h := objectHeaders{encryption: types.ServerSideEncryption(cfg.Encryption), storageClass: types.StorageClass(cfg.StorageClass)}
	if cfg.KMSKeyID != "" {
		h.encryption = cmp.Or(h.encryption, types.ServerSideEncryptionAwsKms)
		h.kmsKeyID = &cfg.KMSKeyID
	}
	return h
}

// of returns the headers for one key. Only payloads get the storage class: other files
// are small or short-lived, and colder classes charge for a least size and time.
func (h objectHeaders) of(key string) objectHeaders {
	h.contentType = new(cmp.Or(contentTypes[path.Ext(key)], "application/octet-stream"))
	if !strings.Contains(path.Base(key), partition.PayloadFile) {
		h.storageClass = ""
	}
	return h
}

// withinUpload makes a request that continues a multipart upload. Amazon refuses encryption
// headers there, while MinIO holds each such request to a policy that demands them. So they
// are left out until the store has denied a request without them and taken it with them.
func (s *Store) withinUpload(request func(encryption func(*s3.Options)) error) error {
	with := func(o *s3.Options) {
		o.APIOptions = append(o.APIOptions, smithyhttp.SetHeaderValue("X-Amz-Server-Side-Encryption", string(s.headers.encryption)))
		if key := s.headers.kmsKeyID; key != nil {
			o.APIOptions = append(o.APIOptions, smithyhttp.SetHeaderValue("X-Amz-Server-Side-Encryption-Aws-Kms-Key-Id", *key))
		}
	}
	if s.repeatsEncryption.Load() {
		return request(with)
	}
	denial := request(func(*s3.Options) {})
	if s.headers.encryption == "" || !hasCode(denial, "AccessDenied") {
		return denial
	}
	err := request(with)
	if hasCode(err, "InvalidArgument") {
		return denial // The headers were not what it lacked.
	}
	if err == nil {
		s.repeatsEncryption.Store(true)
	}
	return err
}

// plainRequests leaves out of each request two things that the SDK adds, and that other
// stores trip over: a signed Accept-Encoding, to which Google's front end appends, and
// the operation's name in the query. The transport sends the header unsigned.
func plainRequests(stack *middleware.Stack) error {
	_, _ = stack.Finalize.Remove("DisableAcceptEncodingGzip") // It fails if the operation has none.
	return stack.Build.Add(middleware.BuildMiddlewareFunc("RemoveOperationName", removeOperationName), middleware.After)
}

func removeOperationName(ctx context.Context, in middleware.BuildInput, next middleware.BuildHandler) (middleware.BuildOutput, middleware.Metadata, error) {
	if req, ok := in.Request.(*smithyhttp.Request); ok {
		query := req.URL.Query()
		query.Del("x-id")
		req.URL.RawQuery = query.Encode()
	}
	return next.HandleBuild(ctx, in)
}
