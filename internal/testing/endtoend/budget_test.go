package endtoend

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sinkworker/sinkworker/internal/testing/testbed"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
)

// newSceneWith is newScene for a broker with settings of its own.
func newSceneWith(t *testing.T, opts rig.Options) *scene {
	opts.Env = slices.Concat([]string{"SINK_CHECKPOINT_INTERVAL=200ms", fmt.Sprint("SINK_LEASE_TIMEOUT=", leaseTimeout)}, opts.Env)
	r := rig.New(t, opts)
	return &scene{T: t, Rig: r, nc: r.JetStream().Conn(), js: r.JetStream()}
}

// accountWith is a server's settings for one account with limits, which anyone may use.
func accountWith(limits string) string {
	return fmt.Sprintf("accounts {ADS {jetstream {%s}, users: [{user: admin, password: %s}]}}\nno_auth_user: admin\n", limits, testbed.AdminUser.Password())
}

// brokerStatus is what `status --json` says of the broker's disk.
type brokerStatus struct {
	Assets []struct {
		Name     string
		MaxBytes int64 `json:"max_bytes"`
	}
	LiveWorkers int                   `json:"live_workers"`
	DeadLetters int                   `json:"dead_letters"`
	InStore     struct{ Letters int } `json:"dead_letters_in_store"`
}

func (r *scene) brokerStatus() (status brokerStatus) {
	r.Helper()
	r.must(json.Unmarshal([]byte(r.Sinkworker("status", "--json")), &status))
	return status
}

// wantSizesWithin returns each stream's size.
func (r *scene) wantSizesWithin(limit int64) map[string]int64 {
	r.Helper()
	sizes, sum := map[string]int64{}, int64(0)
	for _, asset := range r.brokerStatus().Assets {
		if asset.MaxBytes <= 0 {
			r.Errorf("%+v has no size", asset)
		}
		sizes[asset.Name] = asset.MaxBytes
		sum += asset.MaxBytes
	}
	if len(sizes) < 4 || sum > limit {
		r.Errorf("the sizes are %v, want a sum of %d at most", sizes, limit)
	}
	return sizes
}

func (r *scene) wantAPartitionToPass(p part) {
	r.Helper()
	r.send(p.numbered(0, 3), p.numberedEnd(3))
	r.wantPartition(p, p.rows(0, 3))
}

func (r *scene) wantInText(text string, wants ...string) {
	r.Helper()
	for _, want := range wants {
		if !strings.Contains(text, want) {
			r.Errorf("want %q in\n%.2000s", want, text)
		}
	}
}

func TestAnAccountNoLargerThanRawIsRefusedWithTheSumBeforeAnyStreamIsMade(t *testing.T) {
	r := newSceneWith(t, rig.Options{Store: onDisk(t), ServerConfig: accountWith("max_file: 64MB"), Env: []string{"NATS_MAX_BYTES=64MiB"}})
	refused := r.Launch(testbed.Command{Args: []string{"init"}})
	refused.WantRefusal("the streams need at least 70,")
	r.wantInText(refused.Log(), "RAW_STATE 2.0 MiB + RAW 64 MiB + ", "the account's limit (max_file) is 64 MiB")
	if account, err := r.js.AccountInfo(r.Context()); err != nil || account.Streams != 0 {
		t.Errorf("the account is %+v, %v", account, err)
	}
}

func TestSizesFollowWhatTheBrokerHas(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		opts rig.Options
		// limit is what the broker has for one copy of the streams.
		limit   int64
		refusal string
	}{
		"a server":                {rig.Options{Shipped: true, ServerEnv: []string{"BROKER_MAX_STORE=64MB"}}, 64 << 20, "max_file_store"},
		"a cluster":               {rig.Options{Shipped: true, Nodes: 3, ServerEnv: []string{"BROKER_MAX_STORE=64MB"}}, 64 << 20, "max_file_store"},
		"an account on a cluster": {rig.Options{Nodes: 3, ServerConfig: accountWith("max_file: 192MB")}, 64 << 20, "for all 3 replicas"},
		"a hosted account that requires sizes": {
			rig.Options{ServerConfig: accountWith("max_file: 20GB, max_bytes_required: true, disk_max_stream_bytes: 50MB")}, 200 << 20, "disk_max_stream_bytes",
		},
	} {
		t.Run(name, func(t *testing.T) {
			c.opts.Store = onDisk(t)
			r := newSceneWith(t, c.opts)
			refused := r.Launch(testbed.Command{Args: []string{"init"}, Env: []string{"NATS_MAX_BYTES=64MiB"}})
			refused.WantRefusal("the streams need at least 70,")
			r.wantInText(refused.Log(), c.refusal)

			// The remedy works, also for workers that all try at once.
			var workers []*rig.Worker
			for range 3 {
				workers = append(workers, r.Launch(testbed.Command{Env: []string{"NATS_MAX_BYTES=48MiB"}}))
			}
			for _, w := range workers {
				w.AwaitReady()
			}
			if sizes := r.wantSizesWithin(c.limit); sizes["RAW"] != 48<<20 || sizes["RAW_EVENTS"] < 4<<20 {
				t.Errorf("the sizes are %v", sizes)
			}
			r.wantAPartitionToPass("1")
		})
	}
}

func TestTheShippedDefaultsGetTheDocumentedSizes(t *testing.T) {
	r := newSceneWith(t, rig.Options{Store: onDisk(t), Shipped: true, ServerEnv: []string{"BROKER_MAX_STORE=16GB"}, Env: []string{"NATS_MAX_BYTES="}})
	r.Sinkworker("init")
	r.wantInText(r.Sinkworker("status"), "RAW holds 0 B of 4.0 GiB", "RAW_EVENTS holds 0 B of 2.0 GiB", "RAW_DLQ holds 0 B of 1.0 GiB", "RAW_STATE holds 0 B of 2.0 MiB")
}

func TestLeasesAreWrittenWhileEveryOtherStreamIsFull(t *testing.T) {
	r := newSceneWith(t, rig.Options{Store: onDisk(t), ServerConfig: accountWith("max_file: 8MB"), Env: []string{"NATS_MAX_BYTES=3MiB"}})
	r.Sinkworker("init")
	const p = part("1")
	row := fmt.Sprintf("{\"pad\":%q}\n", strings.Repeat("x", 20<<10))
	rows := 0
	for i := range 200 { // More than any of them holds.
		_, _ = r.js.Publish(r.Context(), fmt.Sprint("dlq.1.", i+1), []byte(row))
		_, _ = r.js.Publish(r.Context(), "partition.finalized.filler", []byte(row))
		if _, err := r.js.PublishMsg(r.Context(), p.at(rows, row)); err == nil {
			rows++
		}
	}
	for _, name := range []string{"RAW", "RAW_EVENTS", "RAW_DLQ"} {
		if info := r.Stream(name).CachedInfo(); info.Config.MaxBytes-int64(info.State.Bytes) > 2*int64(len(row)) {
			t.Fatalf("%s holds only %d of %d bytes", name, info.State.Bytes, info.Config.MaxBytes)
		}
	}
	r.wantInText(r.Sinkworker("status"), "Trim", "(no owner), whose oldest needed message is", "old, of "+p.path())

	r.StartWorker()
	r.send(p.numberedEnd(rows))
	r.wantPartition(p, strings.Repeat(row, rows))
	r.AwaitTrimmed()
	if status := r.Sinkworker("status"); strings.Contains(status, "Trim") {
		t.Errorf("nothing holds the trim back, but the status is\n%s", status)
	}
}

func TestABrokerThatAnotherProgramHasFilledIsExplained(t *testing.T) {
	t.Parallel()
	for explanation, opts := range map[string]rig.Options{
		"server's storage is full, so no stream can be written; raise its max_file_store": {ServerEnv: []string{"BROKER_MAX_STORE=8MB"}},
		"account's storage is full, so no stream can be written; raise its max_file":      {ServerConfig: accountWith("max_file: 8MB")},
	} {
		t.Run(explanation[:6], func(t *testing.T) {
			opts.Store, opts.Env = onDisk(t), []string{"NATS_MAX_BYTES=1MiB", "NATS_EVENTS_MAX_BYTES=1MiB"}
			r := newSceneWith(t, opts)
			r.Sinkworker("init")
			_, err := r.js.CreateStream(r.Context(), jetstream.StreamConfig{Name: "other"})
			r.must(err)
			for size := 512 << 10; size > 0; {
				if _, err := r.js.Publish(r.Context(), "other", make([]byte, size)); errors.As(err, new(*jetstream.APIError)) {
					size /= 2
				}
			}

			w := r.Launch(testbed.Command{})
			publish := r.Launch(testbed.Command{Args: append(strings.Fields(
				"publish --customer-id 1 --query-name q --logical-date 2024-06-01 --run-id now --api-version v16 --query-hash 9f2c --exec"), "echo []"), Env: []string{"PATH=" + os.Getenv("PATH")}})
			w.AwaitLog(explanation)
			publish.AwaitLog(explanation)
			r.must(r.js.DeleteStream(r.Context(), "other"))
			publish.Output()
		})
	}
}

// A cluster shows a stream that another worker is creating in the same way: as room that is taken.
func TestRoomThatIsTakenOnlyForAMomentIsNoRefusal(t *testing.T) {
	r := newSceneWith(t, rig.Options{Store: onDisk(t), ServerConfig: accountWith("max_file: 8MB"), Env: []string{"NATS_MAX_BYTES=3MiB"}})
	_, err := r.js.CreateStream(r.deadline(), jetstream.StreamConfig{Name: "PASSING", MaxBytes: 4 << 20})
	r.must(err)
	looks, err := r.js.Conn().SubscribeSync("$JS.API.STREAM.INFO.RAW_DLQ") // The last that it looks for.
	r.must(err)
	r.must(r.js.Conn().Flush())
	setUp := r.launch("init")
	_, err = looks.NextMsgWithContext(r.deadline())
	r.must(err)
	setUp.Freeze()
	r.must(r.js.DeleteStream(r.deadline(), "PASSING"))
	setUp.Wake()
	setUp.Output()
	r.wantSizesWithin(8 << 20)
}
