package endtoend

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sinkworker/sinkworker/internal/testing/testbed"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/s3test"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/stores"
)

func TestATrickleOfRowsCostsThreeRequests(t *testing.T) {
	rig.EachBucket(t, func(t *testing.T, s *stores.Bucket) {
		const p = part("1")
		// A lease that lapsed on a busy machine would cost a survey.
		r := newScene(t, s, "SINK_CHECKPOINT_INTERVAL="+never, "SINK_LEASE_TIMEOUT=8s", "SINK_SHARDS=1")
		var unsurveyed atomic.Bool
		s.Proxy.SetScript(func(req s3test.Request) s3test.Fault {
			if strings.Contains(req.Key, "_staging") && strings.Contains(req.Key, "warm") {
				unsurveyed.Store(true)
			}
			return s3test.Pass
		})
		r.StartWorker()
		// The first partition that a survey vouches for pays for listing its run's endings.
		for i := 0; i == 0 || unsurveyed.Swap(false); i++ {
			if i == 20 {
				t.Fatal("the worker lists each partition's staging")
			}
			r.send(part("warm" + strconv.Itoa(i)).end(0))
			r.AwaitTrimmed()
		}

		// The mark that lets the stream be trimmed is shared by all partitions up to then.
		var own, puts, shared atomic.Int64
		// These go by the clock, or are a new ledger's scan of the store, which may not be over yet.
		chores := regexp.MustCompile(`^` + stores.KeyPrefix + `($|_sinkworker/(ledger/|index/|(plans/v1|endings/v1/deletions)/$)|.*customer_id=warm\d+/)`)
		s.Proxy.SetScript(func(req s3test.Request) s3test.Fault {
			if strings.Contains(req.Key, "_sinkworker/history") {
				shared.Add(1)
				return s3test.Pass
			}
			if chores.MatchString(req.Key) {
				return s3test.Pass
			}
			if own.Add(1) > 3 {
				t.Errorf("a further request: %v %s", req.Op, req.Key)
			}
			if req.Op == s3test.PutObject {
				puts.Add(1)
			}
			return s3test.Pass
		})
		s.Proxy.ResetCounts()
		for i := range 500 {
			r.send(p.unnumbered(i, i+1))
		}
		r.send(p.end(500))
		r.wantPartition(p, p.rows(0, 500))
		r.AwaitTrimmed()
		if own.Load() != 3 || puts.Load() != 2 || shared.Load() > 3 {
			t.Errorf("the partition cost %v, of which %d for the mark", s.Proxy.Counts(), shared.Load())
		}
		r.wantNoStaging()
	})
}

func TestAPutIsStoredAndItsReplyIsLost(t *testing.T) {
	rig.EachBucket(t, func(t *testing.T, s *stores.Bucket) {
		const p = part("1")
		r := newScene(t, s, "SINK_CHECKPOINT_INTERVAL="+never)
		r.StartWorker()
		s.Proxy.SetScript(s3test.Sequence(s3test.PutObject, s3test.LoseReply, s3test.Pass, s3test.LoseReply))
		r.send(p.unnumbered(0, 3), p.end(3))
		r.wantPartition(p, p.rows(0, 3))
		r.wantNoRejections()
		r.must(wantCount("events", int(r.Count("RAW_EVENTS")), 1))
		r.must(wantCount("lost replies", s.Proxy.Faults()[s3test.LoseReply], 2))
	})
}

func TestAStoreWithoutConditionalWritesIsRefusedUnlessTheyAreOff(t *testing.T) {
	rig.EachBucket(t, func(t *testing.T, s *stores.Bucket) {
		const p = part("1")
		r := newScene(t, s)
		for _, fault := range []s3test.Fault{s3test.IgnoreCondition, s3test.RefuseCondition} {
			s.Proxy.SetScript(s3test.Always(fault))
			r.Launch(testbed.Command{}).WantRefusal("RAW_SINK_CONDITIONAL_WRITES=off")
		}
		r.StartWorker("RAW_SINK_CONDITIONAL_WRITES=off")
		r.send(p.unnumbered(0, 3), p.end(3))
		r.wantPartition(p, p.rows(0, 3))
	})
}

// sendLarge sends rows of 500 KB, and copies them to sent.
func (r *scene) sendLarge(p part, from, to int, sent io.Writer) {
	r.Helper()
	for i := from; i < to; i++ {
		row := fmt.Sprintf("{\"n\":%d,\"pad\":%q}\n", i, strings.Repeat(fmt.Sprintf("%010d", i), 50_000))
		_, err := io.WriteString(sent, row)
		r.must(err)
		r.send(p.at(i, row))
	}
}

// likeCeph has a store ignore the condition on completing an upload. Ceph itself needs no help.
func likeCeph(s *stores.Bucket) s3test.Script {
	if s.Server.Kind == s3test.Ceph {
		return s3test.Always(s3test.Pass)
	}
	return s3test.Always(s3test.IgnoreCondition, s3test.CompleteUpload)
}

func TestAWorkerOnCephStoresALargePartitionInOnePutEvenWithoutScratch(t *testing.T) {
	rig.EachBucket(t, func(t *testing.T, s *stores.Bucket) {
		const p, rows = part("1"), 36
		r := newScene(t, s, "SINK_SCRATCH_MAX_BYTES=7500000")
		s.Proxy.SetScript(likeCeph(s))
		r.StartWorker()
		s.Proxy.ResetCounts()
		var payload strings.Builder
		r.sendLarge(p, 0, rows, &payload)
		r.send(p.numberedEnd(rows))
		r.wantPartition(p, payload.String())
		r.must(wantCount("multipart uploads", s.Proxy.Requests(s3test.CreateUpload), 0))
	})
}

func TestAPartitionTooLargeForOnePutWaitsAloneUntilItsRemedyIsApplied(t *testing.T) {
	rig.EachBucket(t, func(t *testing.T, s *stores.Bucket) {
		const p, rows, limit = part("large"), 36, 17_000_000
		r := newScene(t, s, "SINK_SHARDS=1")
		s.Proxy.SetScript(s3test.Combine(likeCeph(s), func(req s3test.Request) s3test.Fault {
			if req.Size > limit {
				return s3test.TooLarge
			}
			return s3test.Pass
		}))
		w := r.StartWorker()
		var payload strings.Builder
		r.sendLarge(p, 0, rows/2, &payload)
		r.AwaitTrimmed()
		r.sendLarge(p, rows/2, rows, &payload)
		r.send(p.numberedEnd(rows))
		awaitParked(w, 1)
		r.wantAPartitionToPass("small")
		r.wantNoRejections()
		r.wantInText(r.Sinkworker("ls", "--incomplete"), "too large for one request", "RAW_SINK_COMPRESSION=zstd", "smaller partitions")

		r.must(w.Stop(r.deadline()))
		r.StartWorker("RAW_SINK_COMPRESSION=zstd")
		r.finalized(p)
		if stored := r.Sinkworker("cat", p.path()); stored != payload.String() {
			t.Errorf("the payload has %d bytes that are not the %d sent", len(stored), payload.Len())
		}
		r.wantNothingParked()
	})
}

func TestWorkersAndCommandsThatShareAStoresLimitsOnlySlowDown(t *testing.T) {
	rig.EachBucket(t, func(t *testing.T, s *stores.Bucket) {
		const partitions = 100
		r := newScene(t, s)
		s.Proxy.LimitConnections(12)
		// The store also refuses one partition for longer than it takes to park one that fails.
		var hotUntil time.Time
		s.Proxy.SetScript(s3test.Combine(func(req s3test.Request) s3test.Fault {
			if !strings.Contains(req.Key, "customer_id=0/") {
				return s3test.Pass
			}
			if hotUntil = cmp.Or(hotUntil, time.Now().Add(9*time.Second)); time.Now().Before(hotUntil) {
				return s3test.TooManyRequests
			}
			return s3test.Pass
		}, s3test.RateLimit(3, 30*time.Millisecond, s3test.SlowDown))) // So small a burst is exceeded on a busy machine too.

		workers := []*rig.Worker{r.StartWorker()}
		for i := range partitions {
			p := part(fmt.Sprint(i))
			r.send(p.numbered(0, 3), p.numberedEnd(3))
		}
		workers = append(workers, r.StartWorker())
		r.finalized("1")
		r.delete("1")
		for i := range partitions {
			if i != 1 { // Its event was erased with it.
				r.finalized(part(fmt.Sprint(i)))
			}
		}
		r.Sinkworker("verify")
		r.wantNoRejections()
		for _, w := range workers {
			if log := w.Log(); strings.Contains(log, "parked") || strings.Contains(log, "is failing") {
				t.Errorf("a worker did more than slow down:\n%s", log)
			}
		}
		if s.Proxy.Faults()[s3test.SlowDown] == 0 || s.Proxy.TurnedAway() == 0 {
			t.Errorf("the limits were not reached: %v, and %d connections turned away", s.Proxy.Faults(), s.Proxy.TurnedAway())
		}
	})
}

func TestEveryPartitionEndsExactThroughAFaultyProxy(t *testing.T) {
	rig.EachBucket(t, func(t *testing.T, s *stores.Bucket) {
		const large, small = part("large"), 20
		r := newScene(t, s)
		r.StartWorker()
		s.Proxy.SetStall(300 * time.Millisecond)
		s.Proxy.SetScript(s3test.Random(1, 0.3))

		var payload strings.Builder
		r.sendLarge(large, 0, 20, &payload)
		for i := range small {
			r.send(part(fmt.Sprint(i)).unnumbered(0, i+1))
		}
		r.AwaitTrimmed()
		r.sendLarge(large, 20, 40, &payload) // Together they need a multipart upload.
		r.send(large.numberedEnd(40))
		s.Proxy.SetOutage(true)
		for i := range small {
			r.send(part(fmt.Sprint(i)).end(i + 1))
		}
		r.outlast(leaseTimeout+time.Second, func() {})
		s.Proxy.SetOutage(false)

		r.wantPartition(large, payload.String())
		for i := range small {
			r.wantPartition(part(fmt.Sprint(i)), part(fmt.Sprint(i)).rows(0, i+1))
		}
		r.wantNoRejections()
		r.wantNoStaging()
		r.until(func() error {
			open, err := s.Server.OpenUploads(t.Context(), s.Name)
			r.must(err)
			return wantCount("open uploads", len(open), 0)
		})
		for _, fault := range s3test.Transient() {
			if s.Proxy.Faults()[fault] == 0 {
				t.Errorf("the run never met %s", fault)
			}
		}
	})
}

func TestAWorkerKilledHalfwayThrough200MBIsRelievedByAnother(t *testing.T) {
	rig.EachBucket(t, func(t *testing.T, s *stores.Bucket) {
		const p, rows = part("1"), 400
		r := newScene(t, s)
		first, sent := r.StartWorker(), sha256.New()
		r.sendLarge(p, 0, rows/2-20, sent)
		r.AwaitTrimmed()
		r.sendLarge(p, rows/2-20, rows/2, sent)
		first.Kill()
		r.wipeScratch(first)

		second := r.StartWorker()
		r.sendLarge(p, rows/2, rows, sent)
		r.send(p.numberedEnd(rows))
		r.finalized(p)
		payload, _, err := s.Open(t.Context(), p.path()+"/payload.jsonl")
		r.must(err)
		defer payload.Close()
		stored := sha256.New()
		if size, err := io.Copy(stored, payload); err != nil || size < 200e6 || string(stored.Sum(nil)) != string(sent.Sum(nil)) {
			t.Errorf("the payload, of %d bytes, is not what was sent (error %v)", size, err)
		}
		r.wantNoRejections()
		r.wantNoStaging()
		s.Server.WantNoUploads(t, s.Name)
		if r.must(second.Stop(r.deadline())); second.Usage().PeakRSS > 256<<20 {
			t.Errorf("the worker took %d MiB", second.Usage().PeakRSS>>20)
		}
	})
}
