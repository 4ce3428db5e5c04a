package s3_test

import (
	"bytes"
	"crypto/md5"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/sinkworker/sinkworker/internal/sink/s3"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

func TestBodiesHashedSideBySideEachGetTheirOwnDigest(t *testing.T) {
	t.Parallel()
	const bodies = 70 // Each size modulo MD5's block, and several for each lane.
	var checked atomic.Int64
	s := openMock(t, func(_ http.ResponseWriter, r *http.Request) {
		sum := md5.New()
		n, err := io.Copy(sum, r.Body)
		if got, want := r.Header.Get("Content-MD5"), base64.StdEncoding.EncodeToString(sum.Sum(nil)); err != nil || got != want {
			t.Errorf("%d bytes came with the digest %s, want %s: %v", n, got, want, err)
		}
		checked.Add(1)
	})

	content := noise(1, s3.BulkSize+2*bodies)
	var writers errgroup.Group
	for i := range bodies {
		writers.Go(func() error {
			// This leaves a lane in the middle of a body.
			short := store.Body{ReaderAt: bytes.NewReader(content[:100_000+i]), Size: s3.BulkSize}
			if err := s.Create(t.Context(), name, short); err == nil || !strings.Contains(err.Error(), "bytes early") {
				return fmt.Errorf("a short body gave %w", err)
			}
			return s.Create(t.Context(), name, store.Bytes(content[i:s3.BulkSize+2*i]))
		})
	}
	if err := writers.Wait(); err != nil || checked.Load() != bodies {
		t.Errorf("%d of %d bodies were checked: %v", checked.Load(), bodies, err)
	}
}

func TestLargeBodiesLeaveConnectionsForSmallOnes(t *testing.T) {
	t.Parallel()
	const connections, slots = 8, 2
	arrived, proceed := make(chan struct{}, 2*connections), make(chan struct{})
	s := openMock(t, func(_ http.ResponseWriter, r *http.Request) {
		if n, _ := io.Copy(io.Discard, r.Body); n >= s3.BulkSize {
			arrived <- struct{}{}
			<-proceed
		}
	}, func(cfg *s3.Config) { cfg.Connections = connections })

	var writers errgroup.Group
	for range cap(arrived) {
		writers.Go(func() error { return s.Create(t.Context(), name, store.Bytes(make([]byte, s3.BulkSize))) })
	}
	for range slots {
		<-arrived
	}
	for range 100 {
		if err := s.Create(t.Context(), name, store.Bytes([]byte("{}\n"))); err != nil {
			t.Error(err)
			break
		}
	}
	if extra := len(arrived); extra > 0 {
		t.Errorf("%d large bodies were in flight, want %d", slots+extra, slots)
	}
	close(proceed)
	if err := writers.Wait(); err != nil {
		t.Error(err)
	}
}
