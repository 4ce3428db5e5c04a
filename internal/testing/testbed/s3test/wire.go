package s3test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
)

// Op is an operation of the S3 API.
type Op string

// The operations that a Proxy tells apart.
const (
	GetObject      Op = "GetObject"
	HeadObject     Op = "HeadObject"
	PutObject      Op = "PutObject"
	DeleteObject   Op = "DeleteObject"
	DeleteObjects  Op = "DeleteObjects"
	ListObjects    Op = "ListObjects"
	CreateUpload   Op = "CreateMultipartUpload"
	UploadPart     Op = "UploadPart"
	CompleteUpload Op = "CompleteMultipartUpload"
	AbortUpload    Op = "AbortMultipartUpload"
	ListUploads    Op = "ListMultipartUploads"
	OtherOp        Op = "Other"
)

// Request describes a path-style S3 request.
type Request struct {
	Op     Op
	Bucket string
	// Key is the object's key, or the prefix of a listing.
	Key string
	// Size is the length of the request's body.
	Size int64
	// Conditional tells whether the request has If-None-Match.
	Conditional bool
}

// The operation behind each method, by what the request addresses.
var (
	uploadsOps = map[string]Op{http.MethodPost: CreateUpload, http.MethodGet: ListUploads}
	uploadOps  = map[string]Op{http.MethodPut: UploadPart, http.MethodPost: CompleteUpload, http.MethodDelete: AbortUpload}
	bucketOps  = map[string]Op{http.MethodGet: ListObjects, http.MethodPost: DeleteObjects}
	objectOps  = map[string]Op{
		http.MethodGet: GetObject, http.MethodHead: HeadObject,
		http.MethodPut: PutObject, http.MethodDelete: DeleteObject,
	}
)

func describe(r *http.Request) Request {
	bucket, key, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	query := r.URL.Query()
	ops := objectOps
	switch {
	case query.Has("uploads"):
		ops = uploadsOps
	case query.Has("uploadId"):
		ops = uploadOps
	case key == "":
		ops = bucketOps
	}
	op, known := ops[r.Method]
	if !known {
		op = OtherOp
	}
	if key == "" {
		key = query.Get("prefix")
	}
	return Request{Op: op, Bucket: bucket, Key: key, Size: r.ContentLength, Conditional: r.Header.Get("If-None-Match") != ""}
}

var signer = v4.NewSigner(func(o *v4.SignerOptions) { o.DisableURIPathEscaping = true })

// authorization returns the Authorization header that a's keys give to r, over
// those of its signed headers that it still has.
func (a Access) authorization(r *http.Request) (string, error) {
	signedAt, err := time.Parse("20060102T150405Z", r.Header.Get("X-Amz-Date"))
	if err != nil {
		return "", err
	}
	_, names, _ := strings.Cut(r.Header.Get("Authorization"), "SignedHeaders=")
	names, _, _ = strings.Cut(names, ",")

	signed := r.Clone(r.Context())
	signed.Header = http.Header{}
	for name := range strings.SplitSeq(names, ";") {
		if values := r.Header.Values(name); len(values) > 0 && name != "content-length" {
			signed.Header[http.CanonicalHeaderKey(name)] = values
		}
	}
	keys := aws.Credentials{AccessKeyID: a.AccessKey, SecretAccessKey: a.SecretKey}
	err = signer.SignHTTP(r.Context(), keys, signed, r.Header.Get("X-Amz-Content-Sha256"), "s3", a.Region, signedAt)
	return signed.Header.Get("Authorization"), err
}

// refuse answers with an S3 error. It reads the request first, so that the
// client sees the answer and not a broken pipe.
func refuse(w http.ResponseWriter, r *http.Request, status int, code string) {
	_, _ = io.Copy(io.Discard, r.Body)
	w.Header().Set("Content-Type", "application/xml")
	w.WriteHeader(status)
	fmt.Fprintf(w, "<Error><Code>%s</Code><Message>%s</Message></Error>", code, http.StatusText(status))
}

// serve runs server on a free port until stop is called.
func serve(server *http.Server) (addr string, stop func() error, err error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", nil, err
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		_ = server.Serve(listener)
	}()
	return listener.Addr().String(), func() error {
		err := server.Close()
		<-done
		return err
	}, nil
}
