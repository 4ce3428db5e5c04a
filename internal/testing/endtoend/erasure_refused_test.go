package endtoend

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/sinkworker/sinkworker/internal/iterate"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/s3test"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/stores"
)

// In this file the store refuses to remove something of one partition, and the erasure does the rest.

const held, free = part("1"), part("2")

var eraseBoth = []string{"delete", "--logical-date", "2024-06-01", "--reason", "erasure 81", "--yes"}

// withBothFinalized leaves no worker running.
func withBothFinalized(t *testing.T, bucket *stores.Bucket) *scene {
	r := newScene(t, bucket, "NATS_DLQ_MAX_BYTES=64KiB")
	w := r.StartWorker()
	for _, p := range []part{held, free} {
		r.sendWhole(p)
		r.finalized(p)
	}
	r.AwaitTrimmed()
	r.must(w.Stop(r.deadline()))
	return r
}

func deny(bucket *stores.Bucket, denied func(s3test.Request) bool) {
	bucket.Proxy.SetScript(func(req s3test.Request) s3test.Fault {
		if denied(req) {
			return s3test.Deny
		}
		return s3test.Pass
	})
}

func TestAnErasureGoesOnPastAnUploadThatCannotBeAborted(t *testing.T) {
	rig.EachBucket(t, func(t *testing.T, bucket *stores.Bucket) {
		r := withBothFinalized(t, bucket)
		begin := func(p part, file int) string {
			key := fmt.Sprint(stores.KeyPrefix, p.path(), "/", file)
			_, err := bucket.Server.Client.CreateMultipartUpload(t.Context(), &s3.CreateMultipartUploadInput{Bucket: &bucket.Name, Key: &key})
			r.must(err)
			return key
		}
		kept := begin(held, 0)
		for file := range 2 * iterate.Overlapping {
			begin(free, file)
		}
		deny(bucket, func(req s3test.Request) bool { return req.Op == s3test.AbortUpload && req.Key == kept })

		status, output := r.command(append(eraseBoth, "--versions")...)
		r.must(wantCount("as the exit status", status, 1))
		r.wantInText(output, "failed        "+held.path()+"/0  abort the uploads", "1 item failed", "Removed 0 earlier versions")
		if left, err := bucket.Server.OpenUploads(t.Context(), bucket.Name); err != nil || !slices.Equal(left, []string{kept}) {
			t.Errorf("these uploads are left: %q, %v; want only %q", left, err, kept)
		}

		bucket.Proxy.SetScript(nil)
		r.wantInText(r.Sinkworker(eraseBoth...), "deleted       "+held.path(), "gone          "+free.path())
		bucket.Server.WantNoUploads(t, bucket.Name)
	})
}

func TestAnErasureGoesOnPastDeadLettersThatCannotBeRemoved(t *testing.T) {
	rig.EachBucket(t, func(t *testing.T, bucket *stores.Bucket) {
		const lettersDir = "_sinkworker/letters"
		r := withBothFinalized(t, bucket)
		w := r.StartWorker()
		tooLarge := strings.Repeat(marker, 10_000) // For RAW_DLQ.
		r.send(held.message("rows", tooLarge), part("3-4").message("rows", tooLarge))
		r.AwaitTrimmed()
		r.must(wantCount("letters in the store", len(r.Files(lettersDir)), 2))
		r.must(w.Stop(r.deadline()))
		deny(bucket, func(req s3test.Request) bool {
			return req.Op == s3test.DeleteObject && strings.Contains(req.Key, lettersDir)
		})

		status, output := r.command(eraseBoth...)
		r.must(wantCount("as the exit status", status, 1))
		r.wantInText(output, "failed        "+held.path(), "deleted       "+free.path(), "failed        dead letter ")
		r.wantNoFolder(held)
		r.wantNoFolder(free)

		bucket.Proxy.SetScript(nil)
		r.wantInText(r.Sinkworker(eraseBoth...), "deleted       "+held.path(), "gone          "+free.path())
		r.must(wantCount("letters in the store", len(r.Files(lettersDir)), 0))
	})
}

func TestAnErasureGoesOnPastVersionsThatCannotBeRemoved(t *testing.T) {
	rig.EachBucket(t, func(t *testing.T, bucket *stores.Bucket) {
		if bucket.Server.Kind != s3test.MinIO {
			t.Skip("versions are tested on MinIO")
		}
		keepVersions(t, bucket)
		r := withBothFinalized(t, bucket)
		for file := range 40 { // More than are removed at once, and listed before the other's.
			key := fmt.Sprint(stores.KeyPrefix, held.path(), "/", file)
			_, err := bucket.Server.Client.PutObject(t.Context(), &s3.PutObjectInput{Bucket: &bucket.Name, Key: &key, Body: strings.NewReader(marker)})
			r.must(err)
		}
		r.Sinkworker(eraseBoth...)
		deny(bucket, func(req s3test.Request) bool {
			return req.Op == s3test.DeleteObjects || req.Op == s3test.DeleteObject && strings.Contains(req.Key, held.path())
		})

		status, output := r.command(append(eraseBoth, "--versions")...)
		r.must(wantCount("as the exit status", status, 1))
		r.wantInText(output, "earlier versions remain", "the store refused ", held.path())
		if left := versionsIn(t, bucket); !strings.Contains(left, held.path()) || strings.Contains(left, free.path()) {
			t.Errorf("these versions are left:\n%s", left)
		}
	})
}
