package s3_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	sdk "github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"github.com/sinkworker/sinkworker/internal/sink/s3"
	"github.com/sinkworker/sinkworker/internal/sink/store"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/s3test"
)

// frontEnd returns access to server through a proxy that first calls alter.
func frontEnd(t *testing.T, server *s3test.Server, alter func(*http.Request)) s3test.Access {
	upstream, err := url.Parse(server.Endpoint)
	check(t, err)
	proxy := httputil.NewSingleHostReverseProxy(upstream)
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		alter(req)
		proxy.ServeHTTP(w, req)
	}))
	t.Cleanup(front.Close)
	access := server.Access
	access.Endpoint = front.URL
	return access
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAnAgentRewritesTheCredentialsFile(t *testing.T) {
	s3test.Each(t, func(t *testing.T, server *s3test.Server) {
		for _, variable := range []string{"AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE"} {
			t.Run(variable, func(t *testing.T) {
				const profile = "[default]\naws_access_key_id = %s\naws_secret_access_key = %s\n"
				setFile(t, variable, fmt.Appendf(nil, profile, "revoked", "revoked"))
				r := newRig(t, server, withoutKeys)
				wantMessage(t, r.create(name, nil), false, "403")

				for step, content := range []string{fmt.Sprintf(profile, server.AccessKey, server.SecretKey), "", "[default]\naws_access_key_id = next\n"} {
					check(t, os.WriteFile(os.Getenv(variable), []byte(content), 0o600))
					r.mustCreate(fmt.Sprint("file", step), nil)
				}
			})
		}
	})
}

func TestAFrontEndAppendsToAcceptEncoding(t *testing.T) {
	t.Parallel()
	s3test.Each(t, func(t *testing.T, server *s3test.Server) {
		r := newRig(t, server)
		r.reopen(frontEnd(t, server, func(req *http.Request) {
			if req.Header.Get("Accept-Encoding") != "identity" || req.URL.Query().Has("x-id") {
				t.Errorf("%s %s accepts %q", req.Method, req.URL, req.Header.Get("Accept-Encoding"))
			}
			req.Header.Set("Accept-Encoding", "identity,gzip(gfe)")
		}))
		check(t, r.Prepare(t.Context()))
		r.roundTrip([]byte("rows"))
	})
}

func TestAnEndpointFromTheChainIsAddressedByPath(t *testing.T) {
	server := s3test.Get(t, s3test.Fake)
	// The SDK chooses the path by itself for an IP address, so the store needs a name.
	t.Setenv("AWS_ENDPOINT_URL_S3", strings.Replace(server.Endpoint, "127.0.0.1", "localhost", 1))
	s := open(t, server.Access, server.Bucket(t), func(c *s3.Config) { c.Endpoint, c.PathStyle = "", nil })
	if !s.UsesPathStyle() {
		t.Fatal("the bucket would go in the host name")
	}
	check(t, s.Prepare(t.Context()))
	if open(t, server.Access, "bucket", func(c *s3.Config) { c.PathStyle = new(false) }).UsesPathStyle() {
		t.Error("the setting is ignored")
	}
}

func TestWebIdentityNeedsNoRegion(t *testing.T) {
	server := s3test.Get(t, s3test.Fake)
	tokens := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if req.FormValue("WebIdentityToken") != "a-token" {
			w.WriteHeader(http.StatusForbidden)
		}
		fmt.Fprintf(w, `<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials><AccessKeyId>%s</AccessKeyId>
<SecretAccessKey>%s</SecretAccessKey><SessionToken>s</SessionToken><Expiration>%s</Expiration></Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>`,
			server.AccessKey, server.SecretKey, time.Now().Add(time.Hour).UTC().Format(time.RFC3339))
	}))
	defer tokens.Close()
	t.Setenv("AWS_ENDPOINT_URL_STS", tokens.URL)
	t.Setenv("AWS_ROLE_ARN", "arn:aws:iam::000000000000:role/worker")
	setFile(t, "AWS_WEB_IDENTITY_TOKEN_FILE", []byte("a-token"))
	check(t, open(t, s3test.Access{Endpoint: server.Endpoint}, server.Bucket(t)).Prepare(t.Context()))
}

// routes returns a body for each way in which a file gets to the store.
func (r *rig) routes() map[string]store.Body {
	return map[string]store.Body{
		"whole": store.Bytes([]byte("rows")), "parts": store.Bytes(r.twoParts(1)),
		"streamed": stream([]byte("rows"), nil), "streamed-parts": stream(r.twoParts(1), nil),
	}
}

func (r *rig) head(name string) *sdk.HeadObjectOutput {
	object, err := r.server.Client.HeadObject(r.t.Context(), &sdk.HeadObjectInput{Bucket: &r.bucket, Key: new(prefix + "/" + name)})
	check(r.t, err)
	return object
}

func TestAnObjectsHeadersDoNotDependOnItsRoute(t *testing.T) {
	t.Parallel()
	s3test.Each(t, func(t *testing.T, server *s3test.Server) {
		const class = s3test.StorageClass
		r := newRig(t, server, func(c *s3.Config) { c.StorageClass = class })
		want := func(name string, body store.Body, contentType, class string) {
			check(t, r.Create(t.Context(), name, body))
			object := r.head(name)
			got := []string{aws.ToString(object.ContentType), strings.TrimPrefix(string(object.StorageClass), "STANDARD"), aws.ToString(object.ContentEncoding)}
			if !slices.Equal(got, []string{contentType, class, ""}) {
				t.Errorf("%s has the type, class and encoding %q", name, got)
			}
		}
		for route, body := range r.routes() {
			want(route+"/payload.jsonl", body, "application/x-ndjson", class)
		}
		want("payload.jsonl.gz", store.Bytes(nil), "application/gzip", class)
		want("payload.jsonl.zst", store.Bytes(nil), "application/zstd", class)
		want("metadata.json", store.Bytes(nil), "application/json", "")
		want("_staging/payload.jsonl/1.segment", store.Bytes(r.twoParts(1)), "application/octet-stream", "")
	})
}

func minIO(t *testing.T) *s3test.Server {
	if !slices.Contains(s3test.Kinds(), s3test.MinIO) {
		t.Skipf("only MinIO enforces policies; name it in %s", s3test.KindsVariable)
	}
	return s3test.Get(t, s3test.MinIO)
}

func TestAPolicyDeniesWritesWithoutEncryption(t *testing.T) {
	server := minIO(t)
	tokens := sts.New(sts.Options{BaseEndpoint: &server.Endpoint, Region: server.Region, Credentials: server.Client.Options().Credentials})
	role, err := tokens.AssumeRole(t.Context(), &sts.AssumeRoleInput{
		RoleArn: new("arn:aws:iam::000000000000:role/worker"), RoleSessionName: new("worker"),
		Policy: new(`{"Version": "2012-10-17", "Statement": [
			{"Effect": "Allow", "Action": "s3:*", "Resource": "arn:aws:s3:::*"},
			{"Effect": "Deny", "Action": "s3:PutObject", "Resource": "arn:aws:s3:::*", "Condition": {"Null": {"s3:x-amz-server-side-encryption": "true"}}}]}`),
	})
	check(t, err)
	t.Setenv("AWS_ACCESS_KEY_ID", *role.Credentials.AccessKeyId)
	t.Setenv("AWS_SECRET_ACCESS_KEY", *role.Credentials.SecretAccessKey)
	t.Setenv("AWS_SESSION_TOKEN", *role.Credentials.SessionToken)

	wantMessage(t, newRig(t, server, withoutKeys).Prepare(t.Context()), true, "403 AccessDenied", "RAW_SINK_SSE")
	for want, setting := range map[string]option{
		"AES256":  func(c *s3.Config) { c.Encryption = "AES256" },
		"aws:kms": func(c *s3.Config) { c.KMSKeyID = s3test.KMSKey },
	} {
		r := newRig(t, server, withoutKeys, setting)
		check(t, r.Prepare(t.Context()))
		for route, body := range r.routes() {
			check(t, r.Create(t.Context(), route, body))
			if got := r.head(route).ServerSideEncryption; string(got) != want {
				t.Errorf("%s is encrypted with %q, want %s", route, got, want)
			}
		}
		r.wantContent("parts", r.twoParts(1))
	}
}

func TestTheProbeNamesAKeyOrClassThatTheStoreLacks(t *testing.T) {
	t.Parallel()
	r := newRig(t, minIO(t), func(c *s3.Config) { c.StorageClass = "STANDARD_IA" })
	wantMessage(t, r.Prepare(t.Context()), true, "InvalidStorageClass", "RAW_SINK_STORAGE_CLASS")
	r.reopen(r.server.Access, func(c *s3.Config) { c.KMSKeyID = "another-key" })
	if err := r.Prepare(t.Context()); err == nil || !strings.Contains(err.Error(), "RAW_SINK_SSE_KMS_KEY_ID") || !strings.Contains(err.Error(), "the store answered") {
		t.Errorf("got %v", err)
	}
}

// Amazon takes encryption headers on the requests that create an object, and refuses them on others.
func TestEncryptionIsAskedForOnlyWhereAmazonTakesIt(t *testing.T) {
	t.Parallel()
	r := newRig(t, s3test.Get(t, s3test.Fake))
	r.reopen(frontEnd(t, r.server, func(req *http.Request) {
		query, want := req.URL.Query(), ""
		if req.Method == http.MethodPut && !query.Has("uploadId") || req.Method == http.MethodPost && query.Has("uploads") {
			want = "aws:kms:dssealias/raw"
		}
		if got := req.Header.Get("X-Amz-Server-Side-Encryption") + req.Header.Get("X-Amz-Server-Side-Encryption-Aws-Kms-Key-Id"); got != want {
			t.Errorf("%s %s has %q, want %q", req.Method, req.URL, got, want)
		}
	}), func(c *s3.Config) { c.Encryption, c.KMSKeyID = "aws:kms:dsse", "alias/raw" })
	check(t, r.Prepare(t.Context()))
	for route, body := range r.routes() {
		check(t, r.Create(t.Context(), route, body))
	}
}

func TestTheProbeRepeatsTheStoresReason(t *testing.T) {
	t.Parallel()
	for _, code := range []string{"AccessDenied", "NoSuchBucket", "InvalidBucketName", "ExpiredToken", "RequestTimeTooSkewed", "PermanentRedirect", "Other"} {
		s := openMock(t, func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusForbidden)
			fmt.Fprintf(w, "<Error><Code>%s</Code><Message>rule 7 forbids a-secret-key</Message></Error>", code)
		})
		wantMessage(t, s.Prepare(t.Context()), true, code, "rule 7 forbids")
	}
}

func TestOnlyAMissingBucketOrUnknownKeysAreAMissingRoot(t *testing.T) {
	t.Parallel()
	for code, want := range map[string]bool{"NoSuchBucket": true, "InvalidAccessKeyId": true, "SignatureDoesNotMatch": true, "NoSuchKey": false, "AccessDenied": false, "Other": false} {
		s := openMock(t, func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusNotFound)
			fmt.Fprintf(w, "<Error><Code>%s</Code></Error>", code)
		})
		_, reading := s.Open(t.Context(), "file")
		_, listing := s.Subfolders(t.Context(), "")
		for _, err := range []error{reading, listing} {
			if errors.Is(err, store.ErrNoRoot) != want {
				t.Errorf("%s gives %v", code, err)
			}
		}
	}
}
