package s3_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sinkworker/sinkworker/internal/sink/s3"
	"github.com/sinkworker/sinkworker/internal/sink/store"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/s3test"
)

// roundTrip creates, lists, reads and deletes a file.
func (r *rig) roundTrip(content []byte) {
	r.t.Helper()
	if err := r.create(name, content); err != nil && !errors.Is(err, store.ErrExists) {
		r.t.Fatal(err)
	}
	if got := r.names("google_ads"); !slices.Equal(got, []string{name}) {
		r.t.Fatalf("listed %q", got)
	}
	r.wantContent(name, content)
	if err := r.Delete(r.t.Context(), name); err != nil {
		r.t.Fatal(err)
	}
}

// briefStall is a stall timeout that a test can wait for, and that a server on a busy machine mostly meets.
func briefStall(server *s3test.Server) time.Duration {
	if server.Kind == s3test.Fake {
		return 300 * time.Millisecond
	}
	return 3 * time.Second
}

func TestEveryRequestGetsPastEachFault(t *testing.T) {
	t.Parallel()
	s3test.Each(t, func(t *testing.T, server *s3test.Server) {
		// Stalls are mostly waiting, so all faults run at once whatever -parallel says.
		var faults sync.WaitGroup
		defer faults.Wait()
		for _, fault := range s3test.Transient() {
			faults.Go(func() {
				t.Run(string(fault), func(t *testing.T) {
					r := newRig(t, server)
					if fault == s3test.Stall || fault == s3test.StallReply {
						r.SetFirstStallTimeout(briefStall(server))
					}
					r.abandonUpload(key)
					struck := map[s3test.Op]bool{}
					r.proxy.SetScript(func(req s3test.Request) s3test.Fault {
						if struck[req.Op] {
							return s3test.Pass
						}
						struck[req.Op] = true
						return fault
					})
					r.roundTrip([]byte("a few rows"))
					r.roundTrip(r.twoParts(1))
					if n := r.proxy.Faults()[fault]; n != 10 {
						t.Errorf("struck %d operations, want all 10: %v", n, r.proxy.Counts())
					}
					r.wantEmpty()
				})
			})
		}
	})
}

func TestFortyPartsGetThroughAFlakyProxy(t *testing.T) {
	t.Parallel()
	s3test.Each(t, func(t *testing.T, server *s3test.Server) {
		r := newRig(t, server)
		r.proxy.SetStall(50 * time.Millisecond)
		r.proxy.SetScript(s3test.Random(1, 0.2))
		r.roundTrip(noise(1, 40*r.partSize))
		if faults := r.proxy.Faults(); len(faults) < 3 {
			t.Errorf("met only %v", faults)
		}
		r.wantEmpty()
	})
}

func TestRetriesAreBounded(t *testing.T) {
	t.Parallel()
	for fault, want := range map[s3test.Fault]int{s3test.InternalError: s3.MaxTries, s3test.Stall: s3.MaxStalls, s3test.Deny: 1} {
		r := newRig(t, s3test.Get(t, s3test.Fake), impatient)
		r.proxy.SetScript(s3test.Always(fault))
		wantFailure(t, r.create(name, []byte("rows")))
		if got := r.proxy.Requests(); got != want {
			t.Errorf("%s: sent %d requests, want %d", fault, got, want)
		}
	}
}

func TestAnOutageFailsEveryCallAndLeavesNoMark(t *testing.T) {
	t.Parallel()
	s3test.Each(t, func(t *testing.T, server *s3test.Server) {
		r := newRig(t, server)
		r.proxy.SetOutage(true)
		wantFailure(t, r.create(name, []byte("rows")))
		wantFailure(t, r.Delete(t.Context(), name))
		_, err := r.read(name)
		wantFailure(t, err)
		_, err = list(t, r.Store, "")
		wantFailure(t, err)

		r.proxy.SetOutage(false)
		r.roundTrip([]byte("rows"))
	})
}

func TestASlowReplyThatKeepsMovingIsNoStall(t *testing.T) {
	t.Parallel()
	const timeout, drops = 400 * time.Millisecond, 12
	s := openMock(t, func(w http.ResponseWriter, _ *http.Request) {
		for range drops {
			fmt.Fprint(w, "x")
			_ = http.NewResponseController(w).Flush()
			time.Sleep(timeout / 8)
		}
	}, func(cfg *s3.Config) { cfg.StallTimeout = timeout })
	file, err := s.Open(t.Context(), name)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	if got, err := io.ReadAll(file); err != nil || string(got) != strings.Repeat("x", drops) {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestConnectionsAreBoundedAndReused(t *testing.T) {
	t.Parallel()
	const limit = 3
	var mu sync.Mutex
	clients := map[string]bool{}
	s := openMock(t, func(_ http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		clients[r.RemoteAddr] = true
	}, func(cfg *s3.Config) { cfg.Connections = limit })

	var writers errgroup.Group
	for range 100 {
		writers.Go(func() error { return s.Create(t.Context(), name, store.Bytes(nil)) })
	}
	if err := writers.Wait(); err != nil {
		t.Fatal(err)
	}
	if len(clients) > limit {
		t.Errorf("opened %d connections, want at most %d", len(clients), limit)
	}
}
