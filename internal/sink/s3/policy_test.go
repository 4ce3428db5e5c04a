package s3_test

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"github.com/sinkworker/sinkworker/internal/testing/testbed/s3test"
)

func TestTheDocumentedPolicyWritesPartitionsAndCannotDeleteThem(t *testing.T) {
	server := minIO(t)
	page, err := os.ReadFile("../../../docs/object-storage.md")
	if err != nil {
		t.Fatal(err)
	}
	_, policy, _ := strings.Cut(string(page), "```json\n")
	policy, _, _ = strings.Cut(policy, "```")

	// Whoever deletes partitions has the same policy, for one wider resource.
	deleters := strings.Replace(policy, `"arn:aws:s3:::ads-raw/raw/_staging/*", `, `"arn:aws:s3:::ads-raw/raw/*", `, 1)
	t.Run("delete", func(t *testing.T) {
		r := rigUnder(t, server, deleters)
		r.mustCreate(name, []byte("rows"))
		if err := r.Delete(t.Context(), name); err != nil {
			t.Error(err)
		}
		r.wantRecordsKept(t)

		r.abandonUpload(key)
		if names, err := r.Uploading(t.Context()); err != nil || !slices.Contains(names, name) {
			t.Errorf("these are being uploaded: %q, %v", names, err)
		}
		if err := r.AbortUploads(t.Context(), name); err != nil {
			t.Error(err)
		}
		r.wantNoUploads()
	})

	r := rigUnder(t, server, policy)
	r.wantRecordsKept(t)
	r.abandonUpload(key)
	r.mustCreate(name, r.twoParts(1))
	r.mustCreate("_staging/segment", []byte("rows"))
	if err := r.Delete(t.Context(), "_staging/segment"); err != nil {
		t.Error(err)
	}
	wantMessage(t, r.Delete(t.Context(), name), false, "AccessDenied")
	r.wantContent(name, r.twoParts(1))
	r.wantNoUploads()
}

func (r *rig) wantRecordsKept(t *testing.T) {
	for _, name := range []string{"_sinkworker/ledger/000000000/000000000001.jsonl", "_sinkworker/endings/v1/deletions/run/ads.1/q.date/09223372036854775807.deletion"} {
		r.mustCreate(name, nil)
		wantMessage(t, r.Delete(t.Context(), name), false, "AccessDenied")
	}
}

// rigUnder returns a prepared store whose credentials have a policy.
func rigUnder(t *testing.T, server *s3test.Server, policy string) *rig {
	r := newRig(t, server)
	tokens := sts.New(sts.Options{BaseEndpoint: &server.Endpoint, Region: server.Region, Credentials: server.Client.Options().Credentials})
	role, err := tokens.AssumeRole(t.Context(), &sts.AssumeRoleInput{
		RoleArn:         aws.String("arn:aws:iam::000000000000:role/worker"),
		RoleSessionName: aws.String("worker"),
		Policy:          aws.String(strings.ReplaceAll(policy, "ads-raw", r.bucket)),
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Setenv("AWS_ACCESS_KEY_ID", *role.Credentials.AccessKeyId)
	t.Setenv("AWS_SECRET_ACCESS_KEY", *role.Credentials.SecretAccessKey)
	t.Setenv("AWS_SESSION_TOKEN", *role.Credentials.SessionToken)
	r.Store = open(t, server.Access, r.bucket, withoutKeys)
	r.SetMinPartSize(int64(r.partSize))

	if err := r.Prepare(t.Context()); err != nil {
		t.Fatal(err)
	}
	return r
}
