package s3_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	sdk "github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/sinkworker/sinkworker/internal/sink/store"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/s3test"
)

var uploadOps = []s3test.Op{s3test.CreateUpload, s3test.UploadPart, s3test.CompleteUpload}

// abandonUpload leaves what a killed worker does.
func (r *rig) abandonUpload(key string) {
	r.t.Helper()
	if _, err := r.server.Client.CreateMultipartUpload(r.t.Context(), &sdk.CreateMultipartUploadInput{Bucket: &r.bucket, Key: &key}); err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) wantUploads(want ...string) {
	r.t.Helper()
	if got, err := r.server.OpenUploads(r.t.Context(), r.bucket); err != nil || !slices.Equal(got, want) {
		r.t.Fatalf("open uploads: got %q, %v; want %q", got, err, want)
	}
}

func TestAFailedUploadIsAborted(t *testing.T) {
	t.Parallel()
	s3test.Each(t, func(t *testing.T, server *s3test.Server) {
		r := newRig(t, server)
		for _, script := range []s3test.Script{
			s3test.Always(s3test.LoseReply, s3test.CreateUpload),
			s3test.Always(s3test.InternalError, s3test.UploadPart),
			s3test.Always(s3test.Deny, s3test.UploadPart),
			s3test.Always(s3test.Reset, s3test.CompleteUpload),
			s3test.Always(s3test.Conflict, s3test.CompleteUpload),
		} {
			r.proxy.SetScript(script)
			wantFailure(t, r.create(name, r.twoParts(1)))
			r.wantEmpty()
		}
	})
}

func TestACanceledUploadIsAborted(t *testing.T) {
	t.Parallel()
	s3test.Each(t, func(t *testing.T, server *s3test.Server) {
		r := newRig(t, server)
		for _, op := range uploadOps {
			ctx, cancel := context.WithCancel(t.Context())
			r.proxy.SetScript(s3test.Combine(before(op, cancel), s3test.Always(s3test.Stall, s3test.CompleteUpload)))
			if err := r.Create(ctx, name, store.Bytes(r.twoParts(1))); !errors.Is(err, context.Canceled) {
				t.Fatalf("canceled at %s: got %v", op, err)
			}
			r.wantEmpty()
		}
	})
}

func TestAnUploadCutOffByAnOutageIsAbortedByTheNextWrite(t *testing.T) {
	t.Parallel()
	s3test.Each(t, func(t *testing.T, server *s3test.Server) {
		r := newRig(t, server)
		r.proxy.SetScript(before(s3test.UploadPart, func() { r.proxy.SetOutage(true) }))
		wantFailure(t, r.create(name, r.twoParts(1)))
		r.wantUploads(key)

		r.proxy.SetOutage(false)
		r.mustCreate("another", []byte("rows"))
		r.wantNoUploads()
	})
}

func TestAKilledWorkersUploadGoesOnceItsKeyIsTaken(t *testing.T) {
	t.Parallel()
	s3test.Each(t, func(t *testing.T, server *s3test.Server) {
		r := newRig(t, server)
		r.abandonUpload(key)
		r.abandonUpload(key + ".zst")
		r.mustCreate(name, r.twoParts(1))
		r.wantUploads(key + ".zst")

		r.abandonUpload(key)
		r.proxy.ResetCounts()
		if err := r.create(name, r.twoParts(1)); !errors.Is(err, store.ErrExists) {
			t.Fatalf("got %v, want ErrExists", err)
		}
		r.wantUploads(key + ".zst")
		if n := r.proxy.Requests(s3test.UploadPart); n > 0 {
			t.Errorf("sent %d parts for a key that was taken", n)
		}
	})
}

func TestAFailedUploadSparesARivalsUpload(t *testing.T) {
	t.Parallel()
	s3test.Each(t, func(t *testing.T, server *s3test.Server) {
		r := newRig(t, server)
		r.abandonUpload(key)
		r.proxy.SetScript(s3test.Always(s3test.Deny, s3test.UploadPart))
		wantFailure(t, r.create(name, r.twoParts(1)))
		r.wantUploads(key)
	})
}

func TestAnUploadAbortedByARivalStartsOver(t *testing.T) {
	t.Parallel()
	s3test.Each(t, func(t *testing.T, server *s3test.Server) {
		r := newRig(t, server)
		abortAll := func() {
			open, err := server.Client.ListMultipartUploads(t.Context(), &sdk.ListMultipartUploadsInput{Bucket: &r.bucket, Prefix: aws.String(key)})
			if err != nil {
				t.Error(err)
				return
			}
			for _, u := range open.Uploads {
				if _, err := server.Client.AbortMultipartUpload(t.Context(), &sdk.AbortMultipartUploadInput{Bucket: &r.bucket, Key: u.Key, UploadId: u.UploadId}); err != nil {
					t.Error(err)
				}
			}
		}
		for _, op := range []s3test.Op{s3test.UploadPart, s3test.CompleteUpload} {
			r.proxy.ResetCounts()
			r.proxy.SetScript(before(op, abortAll))
			if server.Kind == s3test.Ceph && op == s3test.CompleteUpload {
				// Ceph answers 500 to that. It is no verdict, so a worker would call again.
				wantFailure(t, r.create(name, r.twoParts(1)))
			}
			r.mustCreate(name, r.twoParts(1))
			if n := r.proxy.Requests(s3test.CreateUpload); n != 2 {
				t.Errorf("aborted before %s: began %d uploads, want 2", op, n)
			}
			r.wantContent(name, r.twoParts(1))
			r.wantNoUploads()
			if err := r.Delete(t.Context(), name); err != nil {
				t.Fatal(err)
			}
		}
	})
}

func TestOneOfSeveralRacingUploadsWins(t *testing.T) {
	t.Parallel()
	s3test.Each(t, func(t *testing.T, server *s3test.Server) {
		r := newRig(t, server)
		check(t, r.Prepare(t.Context()))
		verdicts := make([]error, 4)
		var racers sync.WaitGroup
		for i := range verdicts {
			racers.Go(func() {
				// MinIO hangs up on a part of an aborted upload, perhaps before its answer
				// is read. That is no verdict, so a worker would call again.
				if verdicts[i] = r.create(name, r.twoParts(byte(i))); verdicts[i] != nil && server.Kind == s3test.MinIO {
					verdicts[i] = r.create(name, r.twoParts(byte(i)))
				}
			})
		}
		racers.Wait()

		winner := slices.Index(verdicts, nil)
		for i, err := range verdicts {
			if winner < 0 || i != winner && !errors.Is(err, store.ErrExists) {
				t.Fatalf("got %v, want one nil and else ErrExists", verdicts)
			}
		}
		r.wantContent(name, r.twoParts(byte(winner)))
		// A part in flight can bring an aborted upload back: github.com/minio/minio/issues/21189.
		if server.Kind != s3test.MinIO {
			r.wantNoUploads()
		}
	})
}

func TestALostCompleteReplyIsASuccess(t *testing.T) {
	t.Parallel()
	s3test.Each(t, func(t *testing.T, server *s3test.Server) {
		r := newRig(t, server)
		r.proxy.SetScript(s3test.Sequence(s3test.CompleteUpload, s3test.LoseReply))
		r.mustCreate(name, r.twoParts(1))
		if n := r.proxy.Requests(s3test.UploadPart); n != 2 {
			t.Errorf("sent %d parts, want each of the 2 once", n)
		}
		r.wantContent(name, r.twoParts(1))
	})
}

func TestA200ToCompleteIsNotBelievedOverARivalsObject(t *testing.T) {
	t.Parallel()
	var completed atomic.Bool
	s := openMock(t, func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Method == http.MethodHead && !completed.Load():
			w.WriteHeader(http.StatusNotFound)
		case r.Method == http.MethodPost:
			completed.Store(r.URL.Query().Has("uploadId"))
			fmt.Fprint(w, "<Result><UploadId>1</UploadId></Result>")
		}
	})
	s.SetMinPartSize(2)
	s.AllowParts()
	if err := s.Create(t.Context(), name, store.Bytes([]byte("rows"))); !errors.Is(err, store.ErrExists) || !completed.Load() {
		t.Errorf("got %v, want ErrExists after completing", err)
	}
}

func TestUploadsAreFoundBeyondTheFirstPage(t *testing.T) {
	t.Parallel()
	r := newRig(t, s3test.Get(t, s3test.Fake)) // Real servers take long to begin so many.
	const uploads = 1002
	for n := range uploads {
		r.abandonUpload(fmt.Sprint(key, ".", n))
	}
	names, err := r.Uploading(t.Context())
	names = slices.DeleteFunc(names, func(found string) bool { return !strings.HasPrefix(found, name+".") })
	if slices.Sort(names); err != nil || len(slices.Compact(names)) != uploads {
		t.Errorf("it found %d: %v", len(names), err)
	}
}
