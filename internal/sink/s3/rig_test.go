package s3_test

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/sinkworker/sinkworker/internal/sink/s3"
	"github.com/sinkworker/sinkworker/internal/sink/store"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/s3test"
)

const (
	prefix = "raw"
	name   = "google_ads/customer_id=1/run_id=2024-06-02T04:05:06.789Z/payload.jsonl"
	key    = prefix + "/" + name
)

// TestMain hides the AWS settings of whoever runs the tests.
func TestMain(m *testing.M) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			os.Unsetenv(name)
		}
	}
	os.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	os.Setenv("AWS_CONFIG_FILE", os.DevNull)
	os.Setenv("AWS_SHARED_CREDENTIALS_FILE", os.DevNull)
	m.Run()
}

// rig is a store that reaches a new bucket through a proxy.
type rig struct {
	*s3.Store
	t      *testing.T
	server *s3test.Server
	proxy  *s3test.Proxy
	bucket string
	// partSize is as small as the server allows.
	partSize int
}

type option func(*s3.Config)

func unconditional(cfg *s3.Config) { cfg.ConditionalWrites = false }

func impatient(cfg *s3.Config) { cfg.StallTimeout = 300 * time.Millisecond }

func newRig(t *testing.T, server *s3test.Server, options ...option) *rig {
	t.Helper()
	r := &rig{t: t, server: server, proxy: server.Proxy(t), bucket: server.Bucket(t), partSize: 5 << 20}
	if server.Kind == s3test.Fake {
		r.partSize = 32 << 10
	}
	r.reopen(r.proxy.Access, options...)
	return r
}

// reopen gives r a new store, which sends large files in parts until Prepare says otherwise.
func (r *rig) reopen(access s3test.Access, options ...option) {
	r.Store = open(r.t, access, r.bucket, options...)
	r.SetMinPartSize(int64(r.partSize))
	r.AllowParts()
}

func open(t testing.TB, access s3test.Access, bucket string, options ...option) *s3.Store {
	t.Helper()
	cfg := s3.Config{
		Bucket: bucket, Prefix: prefix, Endpoint: access.Endpoint, Region: access.Region,
		AccessKeyID: access.AccessKey, SecretAccessKey: access.SecretKey,
		PathStyle: new(true), ConditionalWrites: true, RetryDelay: 200 * time.Microsecond,
	}
	for _, option := range options {
		option(&cfg)
	}
	s, err := s3.Open(t.Context(), cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.Close() })
	return s
}

// accessTo returns made-up credentials for endpoint.
func accessTo(endpoint string) s3test.Access {
	return s3test.Access{Endpoint: endpoint, AccessKey: "an-access-key", SecretKey: "a-secret-key", Region: "us-east-1"}
}

// openMock returns a store whose requests go to handler, for the answers that
// none of the test servers gives.
func openMock(t *testing.T, handler http.HandlerFunc, options ...option) *s3.Store {
	t.Helper()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return open(t, accessTo(server.URL), "bucket", options...)
}

// noise returns size bytes that differ from those of any other seed.
func noise(seed byte, size int) []byte {
	content := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(content)
	return content
}

// twoParts returns content that needs a multipart upload.
func (r *rig) twoParts(seed byte) []byte { return noise(seed, r.partSize+1) }

func (r *rig) create(name string, content []byte) error {
	return r.Create(r.t.Context(), name, store.Bytes(content))
}

func (r *rig) mustCreate(name string, content []byte) {
	r.t.Helper()
	if err := r.create(name, content); err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) read(name string) ([]byte, error) {
	file, err := r.Open(r.t.Context(), name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(file)
}

func (r *rig) wantContent(name string, want []byte) {
	r.t.Helper()
	got, err := r.read(name)
	if err != nil {
		r.t.Fatal(err)
	}
	if !bytes.Equal(got, want) {
		r.t.Fatalf("%s holds %d bytes that are not the %d expected", name, len(got), len(want))
	}
}

func (r *rig) names(dir string) []string {
	r.t.Helper()
	names, err := list(r.t, r.Store, dir)
	if err != nil {
		r.t.Fatal(err)
	}
	return names
}

func list(t testing.TB, s *s3.Store, dir string) (names []string, err error) {
	for file, err := range s.List(t.Context(), dir) {
		if err != nil {
			return names, err
		}
		names = append(names, file.Name)
	}
	return names, nil
}

func (r *rig) wantNoUploads() {
	r.t.Helper()
	r.server.WantNoUploads(r.t, r.bucket)
}

// wantEmpty ends all faults and checks that the bucket holds nothing at all.
func (r *rig) wantEmpty() {
	r.t.Helper()
	r.proxy.SetScript(nil)
	if names := r.names(""); len(names) > 0 {
		r.t.Errorf("files left: %q", names)
	}
	r.wantNoUploads()
}

// putDirectly writes as a rival would, past the proxy. Scripts may call it.
func (r *rig) putDirectly(key string, content []byte) {
	_, err := r.server.Client.PutObject(r.t.Context(), &sdk.PutObjectInput{Bucket: &r.bucket, Key: &key, Body: bytes.NewReader(content)})
	if err != nil {
		r.t.Error(err)
	}
}

// before returns a script that runs action ahead of the first request for op.
func before(op s3test.Op, action func()) s3test.Script {
	done := false
	return func(req s3test.Request) s3test.Fault {
		if req.Op == op && !done {
			done = true
			action()
		}
		return s3test.Pass
	}
}

// wantFailure checks that err is none of the outcomes that a caller acts on.
func wantFailure(t *testing.T, err error) {
	t.Helper()
	if err == nil || errors.Is(err, store.ErrExists) || errors.Is(err, store.ErrNotFound) || errors.Is(err, io.EOF) {
		t.Fatalf("got %v, want a plain failure", err)
	}
}
