package client_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/sinkworker/sinkworker/client"
	"github.com/sinkworker/sinkworker/internal/testing/testbed"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
)

// scriptedStream stands in for RAW, on a broker that has no streams.
type scriptedStream struct {
	mu     sync.Mutex
	stored []*nats.Msg
}

// streamThat returns a client that puts each row in a message of its own, and a stream that is
// full for the messages that it does not take.
func streamThat(t *testing.T, takes func(*nats.Msg) bool) (*client.Client, *scriptedStream) {
	nc, s := rig.New(t, rig.Options{}).Connect(testbed.WorkerUser), new(scriptedStream)
	_, err := nc.Subscribe("raw.>", func(msg *nats.Msg) {
		s.mu.Lock()
		defer s.mu.Unlock()
		answer := `{"error":{"code":503,"err_code":10077,"description":"maximum bytes exceeded"}}`
		if takes(msg) {
			s.stored = append(s.stored, msg)
			answer = fmt.Sprintf(`{"stream":"RAW","seq":%d}`, len(s.stored))
		}
		_ = msg.Respond([]byte(answer)) // Without it the writer tries again.
	})
	must(t, err)
	c, err := client.New(nc, client.WithBatchSize(8))
	must(t, err)
	return c, s
}

func (s *scriptedStream) messages() (all []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, msg := range s.stored {
		kind := msg.Subject[strings.LastIndexByte(msg.Subject, '.')+1:]
		all = append(all, strings.TrimSpace(fmt.Sprintf("%s %s %s", kind, msg.Header.Get("Raw-Offset"), msg.Data)))
	}
	return all
}

func numberedRows(t *testing.T, count int) client.Rows {
	var text []byte
	for n := range count {
		text = fmt.Appendf(text, "{\"n\":%d}\n", n)
	}
	rows, err := client.ParseRows(text)
	must(t, err)
	return rows
}

func TestRowsKeepTheirOrderThroughAFullStreamAndCallsThatAreCutShort(t *testing.T) {
	ctx, _, key := setUp(t)
	var cutShort atomic.Pointer[context.CancelFunc]
	var tries int
	c, stream := streamThat(t, func(*nats.Msg) bool {
		if tries++; tries%5 == 2 {
			(*cutShort.Load())()
		}
		return tries%5 != 1 && tries%5 != 2
	})
	w, err := c.WritePartition(ctx, key, run)
	must(t, err)
	rows, failures := numberedRows(t, 20), 0
	for {
		call, cancel := context.WithCancel(ctx)
		cutShort.Store(&cancel)
		if err = w.WriteRows(call, rows.Skip(int(w.Rows()))); err == nil {
			err = w.Flush(call)
		}
		cancel()
		if !errors.Is(err, context.Canceled) {
			break
		}
		failures++
	}
	must(t, err)
	var want []string
	for n := range rows.Len() {
		want = append(want, fmt.Sprintf(`rows %d {"n":%d}`, n, n))
	}
	// A message whose acknowledgement was not awaited is sent again.
	if got := slices.Compact(stream.messages()); !slices.Equal(got, want) || failures == 0 {
		t.Errorf("after %d failures the stream has %q", failures, got)
	}
}

func TestNoRowsFollowAnAbortEvenOneThatSeemedToFail(t *testing.T) {
	ctx, _, key := setUp(t)
	aborting, giveUp := context.WithCancel(ctx)
	defer giveUp()
	var isAborted bool
	c, stream := streamThat(t, func(msg *nats.Msg) bool {
		if strings.HasSuffix(msg.Subject, ".abort") {
			isAborted = true
			giveUp()
			return false
		}
		return isAborted
	})
	w, err := c.WritePartition(ctx, key, run)
	must(t, err)
	must(t, w.WriteRows(ctx, numberedRows(t, 3)))
	if err := w.Abort(aborting); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
	for _, err := range []error{w.WriteRows(ctx, numberedRows(t, 1)), w.Flush(ctx), w.End(ctx, meta)} {
		if !errors.Is(err, client.ErrClosed) {
			t.Errorf("got %v", err)
		}
	}
	if got := stream.messages(); len(got) > 0 {
		t.Errorf("the stream has %q", got)
	}
}
