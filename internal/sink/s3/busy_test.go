package s3_test

import (
	"context"
	"crypto/tls"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sinkworker/sinkworker/internal/sink"
	"github.com/sinkworker/sinkworker/internal/sink/s3"
	"github.com/sinkworker/sinkworker/internal/sink/store"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/s3test"
)

// likeAWorker sets the pauses and connections that a worker has by default.
func likeAWorker(cfg *s3.Config) { cfg.RetryDelay, cfg.Connections = 0, 196 }

func TestEveryRequestAndTheProbeWaitForABusyStore(t *testing.T) {
	t.Parallel()
	for _, fault := range []s3test.Fault{s3test.SlowDown, s3test.TooManyRequests} {
		r := newRig(t, s3test.Get(t, s3test.Fake))
		refused := map[s3test.Op]int{}
		busyAtFirst := func(req s3test.Request) s3test.Fault {
			if refused[req.Op]++; refused[req.Op] > 4*s3.MaxTries {
				return s3test.Pass
			}
			return fault
		}
		r.proxy.SetScript(busyAtFirst)
		check(t, r.Prepare(t.Context()))
		if n := r.proxy.Faults()[fault]; n != 10*4*s3.MaxTries {
			t.Errorf("%s: %d refusals did not cover all 10 operations: %v", fault, n, r.proxy.Counts())
		}
		r.wantEmpty()
	}
}

func TestABusyStoreHasAnsweredTheProbeInTime(t *testing.T) {
	t.Parallel()
	const timeout = time.Second
	r := newRig(t, s3test.Get(t, s3test.Fake))
	r.SetContactTimeout(timeout)
	began := time.Now()
	r.proxy.SetScript(func(s3test.Request) s3test.Fault {
		if time.Since(began) < timeout*3/2 {
			return s3test.SlowDown
		}
		return s3test.Pass
	})
	check(t, r.Prepare(t.Context()))
}

func TestAStoreThatIsBusyWithoutEndCountsAsFailing(t *testing.T) {
	t.Parallel()
	r := newRig(t, s3test.Get(t, s3test.Fake), impatient)
	r.proxy.SetScript(s3test.Always(s3test.SlowDown))
	wantMessage(t, r.Prepare(t.Context()), false, "is failing", "503 SlowDown")
}

func TestACommandWaitsOnceForABusyStoreAndSaysSo(t *testing.T) {
	t.Parallel()
	var logged strings.Builder
	r := newRig(t, s3test.Get(t, s3test.Fake), func(cfg *s3.Config) {
		cfg.StallTimeout, cfg.Log = time.Second, slog.New(slog.NewTextHandler(&logged, nil))
	})
	r.proxy.SetScript(s3test.Always(s3test.SlowDown))
	err := sink.NewSite(r.Store, sink.Options{}).CheckPresent(t.Context())
	if !errors.Is(err, store.ErrBusy) || r.proxy.Requests(s3test.ListObjects) > 0 || strings.Count(logged.String(), "503 SlowDown") != 1 {
		t.Errorf("got %v after %v, and the log has %q", err, r.proxy.Counts(), logged.String())
	}
}

func TestADeadlineKeepsWhatTheStoreSaid(t *testing.T) {
	t.Parallel()
	r := newRig(t, s3test.Get(t, s3test.Fake))
	r.proxy.SetScript(s3test.Always(s3test.SlowDown))
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
	defer cancel()
	if _, err := r.Open(ctx, name); !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), "503 SlowDown") {
		t.Errorf("got %v", err)
	}
}

func TestAStoreThatRefusesNewConnectionsInWordsIsWaitedFor(t *testing.T) {
	t.Parallel()
	var connections atomic.Int64
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.Config.ConnState = func(conn net.Conn, state http.ConnState) {
		if state != http.StateNew || connections.Add(1) > s3.MaxTries+1 {
			return
		}
		if connections.Load() > 1 {
			_, _ = io.WriteString(conn, "HTTP/1.1 503 Service Unavailable\r\nContent-Length: 0\r\n\r\n")
		}
		conn.Close()
	}
	server.Start()
	defer server.Close()
	check(t, open(t, accessTo(server.URL), "bucket", likeAWorker).Delete(t.Context(), name))
}

func TestManyCallersMakeNoStormAtAStoreThatRefusesThemAll(t *testing.T) {
	t.Parallel()
	const callers = 100
	r := newRig(t, s3test.Get(t, s3test.Fake), likeAWorker)
	r.proxy.SetScript(s3test.Always(s3test.SlowDown))
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
	defer cancel()
	var writers errgroup.Group
	for range callers {
		writers.Go(func() error { return r.Create(ctx, name, store.Bytes(nil)) })
	}
	if err := writers.Wait(); !errors.Is(err, context.DeadlineExceeded) || r.proxy.Requests() > callers+10 {
		t.Errorf("got %v after %d requests of %d callers", err, r.proxy.Requests(), callers)
	}
}

func TestTwoWorkersShareALimitOnRequestsWithFewRefusals(t *testing.T) {
	t.Parallel()
	const callers, files = 25, 1000
	r := newRig(t, s3test.Get(t, s3test.Fake))
	r.proxy.SetScript(s3test.RateLimit(75, 100*time.Millisecond, s3test.SlowDown))
	began := time.Now()
	var workers errgroup.Group
	for worker := range 2 {
		s := open(t, r.proxy.Access, r.bucket, likeAWorker)
		workers.Go(func() error {
			var writers errgroup.Group
			writers.SetLimit(callers)
			for i := range files {
				writers.Go(func() error { return s.Create(t.Context(), fmt.Sprint(worker, "/", i), store.Bytes(nil)) })
			}
			return writers.Wait()
		})
	}
	check(t, workers.Wait())
	// A worker's pause between two repeats is at least two thirds of 25 milliseconds.
	if refused, took := r.proxy.Faults()[s3test.SlowDown], time.Since(began); refused > 2*(callers+int(60*took.Seconds())) {
		t.Errorf("%d requests were refused in %v", refused, took)
	}
}

func TestBusyWorkersLeaveConnectionsForOneThatStarts(t *testing.T) {
	t.Parallel()
	const limit, callers = 32, 40
	r := newRig(t, s3test.Get(t, s3test.Fake))
	r.proxy.LimitConnections(limit)
	r.proxy.SetDelay(50 * time.Millisecond)
	var enough atomic.Bool
	var writers errgroup.Group
	for worker := range 3 {
		s := open(t, r.proxy.Access, r.bucket, likeAWorker)
		if err := s.Prepare(t.Context()); err != nil {
			t.Errorf("worker %d: %v", worker, err)
			break
		}
		for range callers {
			writers.Go(func() (err error) {
				for err == nil && !enough.Load() {
					err = s.Delete(t.Context(), name)
				}
				return err
			})
		}
	}
	enough.Store(true)
	check(t, writers.Wait())
	if turnedAway, served := r.proxy.TurnedAway(), r.proxy.Requests(); turnedAway == 0 || turnedAway > served/2 {
		t.Errorf("%d connections were turned away, and %d requests served", turnedAway, served)
	}
}

func TestAnIdleWorkerLeavesItsConnectionToACommand(t *testing.T) {
	t.Parallel()
	r := newRig(t, s3test.Get(t, s3test.Fake), likeAWorker)
	r.proxy.LimitConnections(1)
	r.mustCreate(name, nil)
	check(t, open(t, r.proxy.Access, r.bucket, likeAWorker).Delete(t.Context(), name))
}

func TestARequestWaitsBehindADownloadThatHasTheOnlyConnection(t *testing.T) {
	t.Parallel()
	r := newRig(t, s3test.Get(t, s3test.Fake))
	r.wantToWaitBehindADownload(2*s3.MaxTries, func() error { return r.create("another", nil) })
}

func TestAProcessThatStartsWaitsBehindAnotherThatHasTheOnlyConnection(t *testing.T) {
	t.Parallel()
	r := newRig(t, s3test.Get(t, s3test.Fake))
	newcomer := open(t, r.proxy.Access, r.bucket, likeAWorker)
	r.wantToWaitBehindADownload(s3.MaxTries+1, func() error { return newcomer.Prepare(t.Context()) })
}

// wantToWaitBehindADownload lets call in only after it has been turned away so many times.
func (r *rig) wantToWaitBehindADownload(times int, call func() error) {
	r.t.Helper()
	r.proxy.LimitConnections(1)
	r.mustCreate(name, []byte("rows"))
	download, err := r.Open(r.t.Context(), name)
	check(r.t, err)
	result := make(chan error, 1)
	go func() { result <- call() }()
	for r.proxy.TurnedAway() < times {
		select {
		case err := <-result:
			r.t.Fatalf("it ended early, with %v", err)
		case <-time.After(time.Millisecond):
		}
	}
	r.proxy.LimitConnections(0)
	check(r.t, errors.Join(<-result, download.Close()))
}

func TestOtherProgramsHoldEveryConnectionToAStoreWithTLS(t *testing.T) {
	var connections atomic.Int64
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.Config.ConnState = func(conn net.Conn, state http.ConnState) {
		if secure, ok := conn.(*tls.Conn); ok && state == http.StateNew && connections.Add(1) <= 3*s3.MaxTries {
			secure.NetConn().Close()
		}
	}
	server.StartTLS()
	defer server.Close()
	setFile(t, "AWS_CA_BUNDLE", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	check(t, open(t, accessTo(server.URL), "bucket").Delete(t.Context(), name))
}

func TestAWorkerThatWasCrowdedOpensNoConnectionsOnceItIsIdle(t *testing.T) {
	t.Parallel()
	r := newRig(t, s3test.Get(t, s3test.Fake), likeAWorker)
	r.proxy.LimitConnections(2)
	r.proxy.SetDelay(10 * time.Millisecond)
	var writers errgroup.Group
	for range 60 {
		writers.Go(func() error {
			return errors.Join(r.Delete(t.Context(), name), r.Delete(t.Context(), name), r.Delete(t.Context(), name))
		})
	}
	check(t, writers.Wait())
	check(t, open(t, r.proxy.Access, r.bucket, likeAWorker).Delete(t.Context(), name))
}
