package endtoend

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sinkworker/sinkworker/client"
	"github.com/sinkworker/sinkworker/internal/codec"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/s3test"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/stores"
)

const marker, bystander = "ERASE-ME-7f3a", "KEEP-ME-91c4"

// onDay returns a message of the part's customer for another day of June.
func onDay(day int, msg *nats.Msg) *nats.Msg {
	msg.Subject = strings.Replace(msg.Subject, "2024-06-01", fmt.Sprintf("2024-06-%02d", day), 1)
	return msg
}

func markedRows(text string, n int) string { return strings.Repeat(`{"name":"`+text+`"}`+"\n", n) }

func (p part) markedEnd(text string, count int) *nats.Msg {
	return p.message("end", strings.Replace(metadata(count), "{", `{"account":"`+text+`",`, 1))
}

func TestAnErasureLeavesNothingOfTheRowsOrMetadata(t *testing.T) {
	rig.EachStore(t, func(t *testing.T, store stores.Store) { eraseMarkedCustomer(t, store, func() {}) })
}

// eraseMarkedCustomer puts a text of each of two customers wherever one can be, and erases one.
func eraseMarkedCustomer(t *testing.T, store stores.Store, cutPower func()) {
	texts := map[part]string{"1": marker, "2": bystander}
	scratch := t.TempDir()
	opts := rig.Options{Store: store, Shipped: true, Env: []string{"NATS_DLQ_MAX_BYTES=64KiB"}}
	if disk, ok := store.(*stores.Disk); ok {
		scratch = filepath.Join(disk.Path, "_sinkworker", "scratch")
	} else {
		opts.Env = append(opts.Env, "SINK_SCRATCH_DIR="+scratch)
	}
	r := sceneOn(t, opts)

	w := r.StartWorker()
	loader, err := r.Stream("RAW_EVENTS").CreateConsumer(r.deadline(), jetstream.ConsumerConfig{
		Durable: "warehouse", FilterSubject: "partition.finalized.>", AckPolicy: jetstream.AckExplicitPolicy,
	})
	r.must(err)
	r.Stream("RAW_SET_ASIDE")
	for p, text := range texts {
		r.send(p.message("rows", markedRows(text, 2)), p.markedEnd(text, 2))
		r.send(onDay(2, p.message("rows", markedRows(text, 1))))
		r.send(onDay(3, p.message("rows", text)), onDay(4, p.message("rows", strings.Repeat(text, 10_000)))) // The second is too large for RAW_DLQ.
		event, err := loader.Next(jetstream.FetchContext(r.deadline()))
		r.must(err)
		r.must(event.TermWithReason("cannot load " + markedRows(text, 1)))
		direct := nats.NewMsg("partition.for.another")
		direct.Data = event.Data()
		r.send(direct)
	}
	r.AwaitTrimmed()
	r.must(w.Stop(r.deadline()))

	w = r.StartWorker("SINK_CHECKPOINT_INTERVAL=" + never)
	for p, text := range texts {
		r.send(onDay(5, p.message("rows", markedRows(text, 20_000))))
	}
	everywhere := []string{"RAW", "RAW_DLQ", "RAW_EVENTS", "RAW_SET_ASIDE", "letters", "metadata.json", "payload.jsonl", "scratch", "staging"}
	r.until(func() error {
		return errors.Join(r.wantFoundIn(marker, scratch, everywhere), r.wantFoundIn(bystander, scratch, everywhere))
	})
	w.Kill()

	r.Sinkworker("delete", "--customer-id", "1", "--reason", "erasure 81", "--yes")
	r.must(r.wantFoundIn(bystander, scratch, everywhere)) // A power cut may take its spool.
	cutPower()
	r.must(r.wantFoundIn(marker, scratch, nil))

	r.StartWorker()
	r.send(onDay(5, part("2").markedEnd(bystander, 20_000)))
	r.event("partition.finalized.google_ads.2.campaign_daily.2024-06-05.>", anyEvent)
	r.AwaitTrimmed()
	r.wantGone("1")
	r.must(r.wantFoundIn(marker, scratch, nil))
}

// wantFoundIn looks for a text in every message, file of the store and spool. The kinds of place
// that have it must be those wanted.
func (r *scene) wantFoundIn(text, scratch string, want []string) error {
	var found []string
	look := func(place string, content []byte) {
		var unpacked bytes.Buffer
		if frames, err := codec.Zstd.NewReader(bytes.NewReader(content)); err == nil {
			_, _ = unpacked.ReadFrom(frames) // Most are not compressed.
			frames.Close()
		}
		if bytes.Contains(content, []byte(text)) || bytes.Contains(unpacked.Bytes(), []byte(text)) {
			found = append(found, place)
		}
	}
	for name := range r.js.StreamNames(r.deadline()).Name() {
		for next, stream := uint64(1), r.Stream(name); ; {
			msg, err := stream.GetMsg(r.Context(), next, jetstream.WithGetMsgSubject(">"))
			if errors.Is(err, jetstream.ErrMsgNotFound) {
				break
			}
			r.must(err)
			look(name, msg.Data)
			next = msg.Sequence + 1
		}
	}
	for _, name := range r.AllFiles() {
		file, _, err := r.Store.Open(r.Context(), name)
		if errors.Is(err, fs.ErrNotExist) || strings.Contains(name, "scratch") {
			continue
		}
		r.must(err)
		var content bytes.Buffer
		_, err = content.ReadFrom(file)
		r.must(errors.Join(err, file.Close()))
		kinds := []string{"letters", "metadata.json", "payload.jsonl", "staging", name}
		look(kinds[slices.IndexFunc(kinds, func(kind string) bool { return strings.Contains(name, kind) })], content.Bytes())
	}
	spools, err := filepath.Glob(filepath.Join(scratch, "*", "*"))
	r.must(err)
	for _, name := range spools {
		content, _ := os.ReadFile(name) // A worker may just have removed it.
		look("scratch", content)
	}
	slices.Sort(found)
	if found = slices.Compact(found); !slices.Equal(found, want) {
		return fmt.Errorf("%s is in %q, want %q", text, found, want)
	}
	return nil
}

func TestAnErasureTakesParkedMessages(t *testing.T) {
	r := newScene(t, onDisk(t))
	r.park("1", "2")
	r.delete("1")
	if left := strings.Join(r.Files("_sinkworker/parked"), "\n"); strings.Contains(left, ".1/") || !strings.Contains(left, ".2/") {
		t.Errorf("these are parked:\n%s", left)
	}
}

func keepVersions(t *testing.T, bucket *stores.Bucket) {
	_, err := bucket.Server.Client.PutBucketVersioning(t.Context(), &s3.PutBucketVersioningInput{
		Bucket: &bucket.Name, VersioningConfiguration: &types.VersioningConfiguration{Status: types.BucketVersioningStatusEnabled},
	})
	rig.Check(t, err)
}

// versionsIn returns a line with the key of each version that is not empty.
func versionsIn(t *testing.T, bucket *stores.Bucket) (keys string) {
	listed, err := bucket.Server.Client.ListObjectVersions(t.Context(), &s3.ListObjectVersionsInput{Bucket: &bucket.Name})
	rig.Check(t, err)
	for _, v := range listed.Versions {
		if *v.Size > 0 {
			keys += *v.Key + "\n"
		}
	}
	return keys
}

func TestADeletionInAVersionedBucketSaysThatVersionsRemainAndRemovesThemIfAsked(t *testing.T) {
	rig.EachBucket(t, func(t *testing.T, bucket *stores.Bucket) {
		versioned := bucket.Server.Kind == s3test.MinIO
		if versioned {
			keepVersions(t, bucket)
		}
		r := newScene(t, bucket)
		r.StartWorker()
		r.send(part("1").numbered(0, 2), part("2").numbered(0, 2))
		r.AwaitTrimmed()
		r.send(part("1").numberedEnd(2), part("2").numberedEnd(2))
		r.AwaitTrimmed()
		erase := []string{"delete", "--customer-id", "1", "--reason", "erasure 81", "--yes"}
		if output := r.Sinkworker(erase...); strings.Contains(output, "earlier versions") != versioned {
			t.Fatalf("delete says:\n%s", output)
		}
		output := r.Sinkworker(append(erase, "--versions")...)
		if !versioned {
			r.wantInText(output, "Removed 0 earlier versions")
			return
		}
		left := versionsIn(t, bucket)
		r.wantInText(left, "_staging/google_ads.2/", part("2").path()+"/payload.jsonl")
		if strings.Contains(left, "google_ads.1/") || strings.Contains(left, "customer_id=1") {
			t.Errorf("these versions are left:\n%s", left)
		}
		r.wantGone("1")
	})
}

func TestAnErasureKeepsTheEntryOfADeletionThatALoaderHasSetAside(t *testing.T) {
	r := sceneOn(t, rig.Options{Store: onDisk(t), Shipped: true})
	r.StartWorker()
	loader, err := r.Stream("RAW_EVENTS").CreateConsumer(r.deadline(), jetstream.ConsumerConfig{
		Durable: "warehouse", FilterSubject: "partition.deleted.>", AckPolicy: jetstream.AckExplicitPolicy,
	})
	r.must(err)
	r.Stream("RAW_SET_ASIDE")
	r.sendWhole("1")
	r.AwaitTrimmed()
	r.delete("1")
	event, err := loader.Next(jetstream.FetchContext(r.deadline()))
	r.must(err)
	r.must(event.TermWithReason(part("1").path() + ": cannot remove " + marker))
	r.until(func() error { return wantCount("entries", int(r.Count("RAW_SET_ASIDE")), 1) })

	r.delete("1")
	if shown := r.Sinkworker("loaders", "show", "warehouse"); !strings.Contains(shown, part("1").path()) || strings.Contains(shown, marker) {
		t.Errorf("the loader has set aside:\n%s", shown)
	}
}

func TestAnErasureTakesWhatALoaderHasSaidOfARejection(t *testing.T) {
	r := sceneOn(t, rig.Options{Store: onDisk(t), Shipped: true})
	r.StartWorker()
	loader, err := r.Stream("RAW_EVENTS").CreateConsumer(r.deadline(), jetstream.ConsumerConfig{
		Durable: "pager", FilterSubject: "partition.rejected.>", AckPolicy: jetstream.AckExplicitPolicy,
	})
	r.must(err)
	r.Stream("RAW_SET_ASIDE")
	for p, text := range map[part]string{"1": marker, "2": bystander} {
		r.send(p.message("rows", "no row"))
		event, err := loader.Next(jetstream.FetchContext(r.deadline()))
		r.must(err)
		r.must(event.TermWithReason("cannot page about " + text))
	}
	r.until(func() error { return wantCount("entries", int(r.Count("RAW_SET_ASIDE")), 2) })
	r.delete("1")
	r.must(errors.Join(r.wantFoundIn(marker, t.TempDir(), nil), r.wantFoundIn(bystander, t.TempDir(), []string{"RAW_SET_ASIDE"})))
}

// setAside has a new loader give up on the next event of a filter, and waits for the entry.
func (r *scene) setAside(name, filter, reason string) jetstream.Msg {
	loader, err := r.Stream("RAW_EVENTS").CreateConsumer(r.deadline(), jetstream.ConsumerConfig{Durable: name, FilterSubject: filter, AckPolicy: jetstream.AckExplicitPolicy})
	r.must(err)
	entries := r.Stream("RAW_SET_ASIDE")
	event, err := loader.Next(jetstream.FetchContext(r.deadline()))
	r.must(err)
	r.must(event.TermWithReason(reason))
	r.until(func() error {
		_, err := entries.GetLastMsgForSubject(r.Context(), "$JS.EVENT.ADVISORY.CONSUMER.MSG_TERMINATED.RAW_EVENTS."+name)
		return err
	})
	return event
}

func TestAnErasureTakesTheReasonsThatMayBeAnyones(t *testing.T) {
	r := newScene(t, onDisk(t))
	w := r.StartWorker()
	p := r.newPlanner(1)
	r.must(p.Plan(r.deadline(), plannedRun, slices.Values(p.keys), client.PlanOptions{}))
	p.extract(plannedRun, p.keys...)
	r.setAside("nightly", "run.completed.>", "cannot load "+marker)
	r.send(part("1").message("rows", "no row"))
	expired, err := r.setAside("pager", "partition.rejected.>", "cannot page about "+marker).Metadata()
	r.must(err)
	r.must(w.Stop(r.deadline()))
	r.must(r.Stream("RAW_EVENTS").DeleteMsg(r.deadline(), expired.Sequence.Stream))

	r.delete("1")
	r.must(r.wantFoundIn(marker, t.TempDir(), nil))
	r.wantInText(r.Sinkworker("loaders", "show", "nightly"), "run.completed.default.", "its reason was erased")
	r.wantInText(r.Sinkworker("loaders", "show", "pager"), "its reason was erased")
}

func TestAnErasureMakesItsOwnRoomAmongWhatIsSetAsideOrDoesTheRestAndSaysHow(t *testing.T) {
	r := newScene(t, onDisk(t))
	w := r.StartWorker()
	for _, p := range []part{"1", "2"} {
		r.send(p.message("rows", markedRows(marker, 1)), p.markedEnd(marker, 1))
	}
	r.AwaitTrimmed()
	r.must(w.Stop(r.deadline()))
	entries := r.Stream("RAW_SET_ASIDE")
	fill := func(reasons ...string) {
		limits := entries.CachedInfo().Config
		limits.MaxMsgs = int64(r.Count("RAW_SET_ASIDE")) + int64(len(reasons))
		_, err := r.js.UpdateStream(r.deadline(), limits)
		r.must(err)
		for _, reason := range reasons {
			r.send(&nats.Msg{Subject: "$JS.EVENT.ADVISORY.CONSUMER.MSG_TERMINATED.RAW_EVENTS.warehouse", Data: []byte(reason)})
		}
	}
	finalized, err := r.Stream("RAW_EVENTS").GetLastMsgForSubject(r.Context(), "partition.finalized."+part("1").tokens())
	r.must(err)
	unnamed := `{"reason":"cannot load ` + marker + `"}`
	fill(unnamed, fmt.Sprintf(`{"stream_seq":%d,"reason":"%s"}`, finalized.Sequence, marker))
	r.delete("1")

	fill(unnamed)
	r.launch("delete --customer-id 2 --reason erasure --yes").WantRefusal("sinkworker loaders rm")
	r.must(errors.Join(r.wantFoundIn(marker, t.TempDir(), []string{"RAW_SET_ASIDE"}), wantCount("entries", int(r.Count("RAW_SET_ASIDE")), 2)))
}

func TestAnErasureAbortsTheUploadsThatADeadWorkerHadBegun(t *testing.T) {
	rig.EachBucket(t, func(t *testing.T, bucket *stores.Bucket) {
		r := newScene(t, bucket)
		w := r.StartWorker()
		r.send(part("1").numbered(0, 2), part("2").numbered(0, 2))
		r.AwaitTrimmed()
		w.Kill()
		var others []string
		for _, name := range append(r.Files("_staging"), part("1").path()+"/payload.jsonl.zst", part("2").path()+"/payload.jsonl") {
			key := stores.KeyPrefix + name
			upload, err := bucket.Server.Client.CreateMultipartUpload(t.Context(), &s3.CreateMultipartUploadInput{Bucket: &bucket.Name, Key: &key})
			r.must(err)
			_, err = bucket.Server.Client.UploadPart(t.Context(), &s3.UploadPartInput{
				Bucket: &bucket.Name, Key: &key, UploadId: upload.UploadId, PartNumber: new(int32(1)), Body: strings.NewReader(marker),
			})
			r.must(err)
			if !strings.Contains(name, "google_ads.1/") && !strings.Contains(name, "customer_id=1/") {
				others = append(others, key)
			}
		}
		r.delete("1")
		slices.Sort(others)
		if left, err := bucket.Server.OpenUploads(t.Context(), bucket.Name); err != nil || !slices.Equal(left, others) {
			t.Errorf("these uploads are left: %q, %v; want %q", left, err, others)
		}
	})
}

func TestAnErasureAbortsThePayloadsUploadThatABucketDoesNotList(t *testing.T) {
	rig.EachBucket(t, func(t *testing.T, bucket *stores.Bucket) {
		r := newScene(t, bucket)
		w := r.StartWorker()
		r.send(part("1").numbered(0, 2))
		r.AwaitTrimmed()
		w.Kill()
		_, err := bucket.Server.Client.CreateMultipartUpload(t.Context(), &s3.CreateMultipartUploadInput{
			Bucket: &bucket.Name, Key: new(stores.KeyPrefix + part("1").path() + "/payload.jsonl.gz"),
		})
		r.must(err)
		bucket.Proxy.SetScript(func(req s3test.Request) s3test.Fault {
			if req.Op == s3test.ListUploads && req.Key == "" {
				return s3test.Deny
			}
			return s3test.Pass
		})
		r.launch("delete --customer-id 1 --reason erasure --yes").WantRefusal("list the uploads")
		bucket.Server.WantNoUploads(t, bucket.Name)
	})
}
