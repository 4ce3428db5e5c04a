package endtoend

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/sinkworker/sinkworker/client"
	"github.com/sinkworker/sinkworker/internal/testing/testbed"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/stores"
)

// garbage returns a body of about so many bytes that is no JSON, and differs with n.
func garbage(n, size int) string { return strings.Repeat(fmt.Sprintf("%07d ", n), size/8) }

// floodWithGarbage sends bad messages to several partitions, and a good partition after every tenth.
// It returns the bad ones' sequences.
func (r *scene) floodWithGarbage(messages, size int) (sequences []uint64) {
	r.Helper()
	for i := range messages {
		sequences = append(sequences, r.send(part(fmt.Sprint("bad", i%7)).at(i, garbage(i, size))))
		if good := part(fmt.Sprint("good", i)); i%10 == 0 {
			r.send(good.numbered(0, 3), good.numberedEnd(3))
		}
	}
	for i := 0; i < messages; i += 10 {
		good := part(fmt.Sprint("good", i))
		r.wantPartition(good, good.rows(0, 3))
	}
	r.AwaitTrimmed()
	return sequences
}

func TestTenTimesTheBrokersDiskOfBadMessagesStopsNoOneAndEachLetterIsWhole(t *testing.T) {
	rig.OfSize(t)
	const disk, size, messages = 8 << 20, 640 << 10, 128
	rig.EachStore(t, func(t *testing.T, s stores.Store) {
		r := newSceneWith(t, rig.Options{Store: s, Shipped: true, ServerEnv: []string{fmt.Sprint("BROKER_MAX_STORE=", disk)}, Env: []string{
			"NATS_MAX_BYTES=4MiB", "NATS_EVENTS_MAX_BYTES=1MiB", "SINK_LEASE_TIMEOUT=1s",
		}})
		w := r.StartWorker()
		sequences := r.floodWithGarbage(messages, size)
		r.must(w.Stop(r.deadline()))
		if peak := w.Usage().PeakRSS; peak > 256<<20 {
			t.Errorf("the worker took %d MiB", peak>>20)
		}

		inStore := len(r.Files(lettersDir))
		if status := r.brokerStatus(); status.DeadLetters < messages || status.InStore.Letters != inStore || inStore == status.DeadLetters {
			t.Errorf("the store has %d letters, and the status is %+v", inStore, status)
		}
		r.must(wantCount("letters listed", strings.Count(r.Sinkworker("dlq", "ls"), "invalid_row"), messages))
		for i, sequence := range sequences {
			// The first is in RAW_DLQ. Reading the others' files saves a process for each.
			body := r.storedLetter(sequence)
			if body == "" || i == messages-1 {
				body = r.Sinkworker("dlq", "show", "--body", fmt.Sprint(sequence))
			}
			if body != garbage(i, size) {
				t.Fatalf("letter %d has %d bytes: %.80q", i, len(body), body)
			}
		}
	})
}

// storedLetter returns the body of a letter in the store, or "" if it is not there.
func (r *scene) storedLetter(sequence uint64) string {
	name := r.fileOfLetter(sequence)
	if name == "" {
		return ""
	}
	_, body, _ := strings.Cut(r.File(name), "\r\n\r\n")
	return body
}

const lettersDir = "_sinkworker/letters/v2"

// fileOfLetter returns where a worker has put a letter, or "" if that is not in the store.
func (r *scene) fileOfLetter(sequence uint64) string {
	for _, name := range r.Files(lettersDir) {
		if strings.Contains(name, fmt.Sprintf("/%020d.", sequence)) {
			return name
		}
	}
	return ""
}

func TestLettersInTheStoreAreReplayedLikeAnyOthers(t *testing.T) {
	rig.EachStore(t, func(t *testing.T, s stores.Store) {
		const p, batch = part("1"), 1500
		r := newScene(t, s, "NATS_DLQ_MAX_BYTES=64KiB", "SINK_GAP_TIMEOUT=300ms")
		r.Sinkworker("init")
		r.send(p.numbered(batch, 2*batch), p.numbered(2*batch, 3*batch), p.numbered(3*batch, 4*batch), p.numberedEnd(4*batch))
		w := r.StartWorker()
		r.AwaitTrimmed()
		r.must(w.Stop(r.deadline()))
		r.wantInText(r.Sinkworker("status"), "4, of which 2 (")

		elsewhere := r.Launch(testbed.Command{Args: []string{"dlq", "ls"}, Env: []string{"RAW_SINK=filesystem", "RAW_SINK_BUCKET=", "RAW_SINK_ROOT=" + t.TempDir()}}).Output()
		r.must(wantCount("letters listed without the store", strings.Count(elsewhere, "missing_rows"), 2))
		r.wantInText(elsewhere, "leaving out any dead letters that are in the store")

		r.send(p.numbered(0, batch))
		r.Sinkworker("dlq", "replay", "--all")
		r.StartWorker()
		r.wantPartition(p, p.rows(0, 4*batch))
		r.must(wantCount("dead letters", r.brokerStatus().DeadLetters, 0))
	})
}

func TestAFloodOfRejectionsCostsNoFinalizedEventAndAnExtractorStillHearsItsVerdict(t *testing.T) {
	rig.OfSize(t)
	t.Parallel()
	for _, nodes := range []int{1, 3} {
		t.Run(fmt.Sprint(nodes, " nodes"), func(t *testing.T) {
			const rejections = 2500 // Their events take twice the stream.
			r := newSceneWith(t, rig.Options{Store: onDisk(t), Nodes: nodes, Env: []string{"NATS_EVENTS_MAX_BYTES=1MiB"}})
			r.StartWorker()
			r.StartWorker()
			r.wantAPartitionToPass("before")
			heard, err := r.nc.SubscribeSync("partition.rejected.>")
			r.must(err)
			for i := range rejections {
				r.send(part(fmt.Sprint("bad", i%50)).message("end", "{}"))
			}
			r.AwaitTrimmed()
			r.until(func() error {
				if n, _, _ := heard.Pending(); n < rejections {
					return fmt.Errorf("a subscriber has heard %d rejections", n)
				}
				return nil
			})
			r.wantAPartitionToPass("after")
			r.finalized("before")
			if state := r.Stream("RAW_EVENTS").CachedInfo().State; state.Msgs < 50 || state.Bytes > 1<<20/4 {
				t.Errorf("RAW_EVENTS holds %d events in %d bytes", state.Msgs, state.Bytes)
			}

			c, err := client.New(r.nc)
			r.must(err)
			stale, err := c.WritePartition(r.deadline(), client.Key{
				Source: "google_ads", CustomerID: "stale", QueryName: "campaign_daily", LogicalDate: "2024-06-01",
			}, "2024-06-02T04:05:06.789Z")
			r.must(err)
			r.send(part("stale").message("rows", "{}", "Raw-Attempt", fmt.Sprint(time.Now().Add(time.Hour).UnixMicro())))
			_, err = stale.Finalize(r.deadline(), client.Metadata{SchemaVersion: "v1", APIVersion: "v16", QueryHash: "9f2c"})
			r.wantInText(fmt.Sprint(err), "was rejected (stale_attempt)")
		})
	}
}
