package broker

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/lease"
	"github.com/sinkworker/sinkworker/internal/testing/testbed"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
)

var testAssets = Assets{Replicas: 1, MaxBytes: 64 << 20, Shards: 4}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// start returns a real broker with the assets, and the state of RAW.
func start(t *testing.T) (*Broker, Raw) {
	t.Helper()
	log := slog.New(slog.DiscardHandler)
	nc, err := Connect(Config{URL: rig.New(t, rig.Options{}).Broker.URL()}, t.Name(), log)
	must(t, err)
	t.Cleanup(nc.Close)
	b, err := New(nc)
	must(t, err)
	raw, err := b.Ensure(t.Context(), testAssets)
	must(t, err)
	return b, raw
}

func send(t *testing.T, b *Broker, customer int, body []byte) uint64 {
	t.Helper()
	ack, err := b.js.Publish(t.Context(), fmt.Sprintf("raw.s.%d.q.2024-06-01.2024-06-02T04:05:06.789Z.rows", customer), body)
	must(t, err)
	return ack.Sequence
}

func TestEnsureKeepsAnOperatorsChanges(t *testing.T) {
	b, created := start(t)
	stream, err := b.js.Stream(t.Context(), RawStream)
	must(t, err)
	cfg := stream.CachedInfo().Config
	cfg.MaxBytes, cfg.Compression = 8<<20, jetstream.S2Compression
	_, err = b.js.UpdateStream(t.Context(), cfg)
	must(t, err)

	raw, err := b.Ensure(t.Context(), Assets{Replicas: 1, MaxBytes: 1 << 30, Shards: 9})
	if err != nil || raw.Shards != 4 || raw.MaxBytes != 8<<20 || raw.Origin != created.Origin || raw.First != raw.Last+1 {
		t.Errorf("got %+v, %v", raw, err)
	}
	if age := time.Since(time.UnixMicro(int64(raw.First))); age.Abs() > time.Minute {
		t.Errorf("the first sequence, %d, is not the time", raw.First)
	}
}

func TestSettingsThatCouldLoseRowsAreRefused(t *testing.T) {
	b, _ := start(t)
	for want, change := range map[string]func(*jetstream.StreamConfig){
		"subject transform is not": func(c *jetstream.StreamConfig) { c.SubjectTransform = nil },
		"keep the 4 shards":        func(c *jetstream.StreamConfig) { c.SubjectTransform = new(shardTransform(8)) },
		"subjects must be":         func(c *jetstream.StreamConfig) { c.Subjects = append(c.Subjects, "other") },
		"first_seq":                func(c *jetstream.StreamConfig) { c.FirstSeq = 0 },
		"retention":                func(c *jetstream.StreamConfig) { c.Retention = jetstream.WorkQueuePolicy },
		"storage must be file":     func(c *jetstream.StreamConfig) { c.Storage = jetstream.MemoryStorage },
		"persist_mode": func(c *jetstream.StreamConfig) {
			c.PersistMode, c.AllowAtomicPublish = jetstream.AsyncPersistMode, false
		},
		"discard":              func(c *jetstream.StreamConfig) { c.Discard = jetstream.DiscardOld },
		"max_age":              func(c *jetstream.StreamConfig) { c.MaxAge = time.Hour },
		"max_msgs_per_subject": func(c *jetstream.StreamConfig) { c.MaxMsgsPerSubject = 10 },
		"rollups":              func(c *jetstream.StreamConfig) { c.AllowRollup = true },
		"TTLs":                 func(c *jetstream.StreamConfig) { c.AllowMsgTTL = true },
		"deny_purge":           func(c *jetstream.StreamConfig) { c.DenyPurge = true },
		"no_ack":               func(c *jetstream.StreamConfig) { c.NoAck = true },
	} {
		cfg := testAssets.streams(time.Now())[1].StreamConfig
		change(&cfg)
		must(t, b.js.DeleteStream(t.Context(), RawStream))
		_, err := b.js.CreateStream(t.Context(), cfg)
		must(t, err)
		if _, err := b.Ensure(t.Context(), testAssets); !errors.Is(err, ErrUnusable) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestOldServersAreRefused(t *testing.T) {
	for version, usable := range map[string]bool{"2.9.25": false, "2.12.3": false, "2.12.4": true, "2.13.0-RC.1": true, "3.0.0": true} {
		if err := checkVersion(version); errors.Is(err, ErrUnusable) == usable || usable && err != nil {
			t.Errorf("%s: got %v", version, err)
		}
	}
}

func TestATrimFromAnEarlierStreamTakesNothing(t *testing.T) {
	b, raw := start(t)
	first, second := send(t, b, 1, nil), send(t, b, 1, nil)
	for _, c := range []struct{ trim, first uint64 }{{0, first}, {1, first}, {raw.Origin - 1000, first}, {first, second}} {
		must(t, b.Trim(t.Context(), c.trim))
		if raw, err := b.Raw(t.Context()); err != nil || raw.First != c.first || raw.Last != second {
			t.Errorf("after trimming to %d: %+v, %v", c.trim, raw, err)
		}
	}
}

func TestAFeedReadsItsShardsInOrderAcrossManyPulls(t *testing.T) {
	b, raw := start(t)
	for i := range 120 {
		send(t, b, i%10, make([]byte, i*i*70))
	}
	var want []events.Message
	for sequence := raw.First + 10; sequence < raw.First+120; sequence++ {
		msg, err := b.Message(t.Context(), sequence)
		if must(t, err); msg.Shard != 0 {
			want = append(want, msg)
		}
	}

	feed, err := b.OpenFeed(t.Context(), []int{1, 2, 3}, raw.First+9)
	must(t, err)
	defer feed.Close()
	var got []events.Message
	for len(got) < len(want) {
		batch, err := feed.Read(t.Context(), make([]events.Message, 0, 8))
		must(t, err)
		got = append(got, batch...)
	}
	for i := range got {
		got[i].Time = got[i].Time.UTC()
		if !reflect.DeepEqual(got[i], want[i]) {
			t.Fatalf("message %d is %d on %s, want %d", i, got[i].Sequence, got[i].Subject, want[i].Sequence)
		}
	}
}

func TestAFeedFailsWhenADeliveryIsLostOrItsConsumerIsGone(t *testing.T) {
	b, raw := start(t)
	send(t, b, 1, nil)
	for want, harm := range map[string]func(*Feed) error{
		"deliveries up to 1 were sent, and 0 came": func(f *Feed) error { err := f.refill(); <-f.inbox; return err },
		"the consumer says":                        func(f *Feed) error { return b.js.DeleteConsumer(t.Context(), RawStream, f.consumer) },
	} {
		feed, err := b.OpenFeed(t.Context(), nil, raw.Last)
		must(t, err)
		must(t, harm(feed))
		if _, err := feed.Read(t.Context(), make([]events.Message, 0, 1)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		feed.Close()
	}
}

func TestMalformedHeadersAreNotTakenForNone(t *testing.T) {
	b, raw := start(t)
	u, err := url.Parse(b.nc.ConnectedUrl())
	must(t, err)
	conn, err := net.Dial("tcp", u.Host)
	must(t, err)
	defer conn.Close()
	const header = "NATS/9\r\nRaw-Offset: 5\r\n\r\n"
	_, err = fmt.Fprintf(conn, "CONNECT {\"headers\":true}\r\nHPUB raw.s.1.q.d.r.rows %d %d\r\n%s{}\r\n", len(header), len(header)+2, header)
	must(t, err)

	feed, err := b.OpenFeed(t.Context(), nil, raw.Last)
	must(t, err)
	defer feed.Close()
	if batch, err := feed.Read(t.Context(), make([]events.Message, 0, 1)); err != nil || !batch[0].BadHeader {
		t.Errorf("got %+v, %v", batch, err)
	}
}

func TestOnlyOneOfTwoSwapsFromARevisionSucceeds(t *testing.T) {
	b, _ := start(t)
	revision, err := b.SwapShard(t.Context(), 2, lease.Shard{Owner: "first", Checkpoint: 7})
	must(t, err)
	if _, err := b.SwapShard(t.Context(), 2, lease.Shard{Owner: "second"}); err == nil {
		t.Error("both succeeded")
	}
	if got, err := b.Shard(t.Context(), 2); err != nil || got.Owner != "first" || got.Checkpoint != 7 || got.Revision != revision {
		t.Errorf("got %+v, %v", got, err)
	}
	bucket, err := b.js.KeyValue(t.Context(), StateBucket)
	must(t, err)
	must(t, bucket.Delete(t.Context(), "shard.2"))
	if got, err := b.Shard(t.Context(), 2); err != nil || got.Owner != "" || got.Checkpoint != 0 {
		t.Errorf("a deleted key is %+v, %v", got, err)
	}
}

func TestSecretsStayOutOfConnectionErrors(t *testing.T) {
	addr, err := testbed.FreeAddr()
	must(t, err)
	for _, cfg := range []Config{
		{URL: "nats://me:s3cret@" + addr + ", s3cret@" + addr},
		{URL: "nats://me:s3cret@" + addr + "x"},
		{URL: "nats://" + addr, NKey: "s3cret"},
	} {
		if _, err := Connect(cfg, "", slog.New(slog.DiscardHandler), nats.Timeout(time.Second)); err == nil || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("got %v", err)
		}
	}
}

func TestAnIdleFeedKeepsUpWithOtherShardsMessages(t *testing.T) {
	b, raw := start(t)
	last := send(t, b, 1, nil)
	other, err := b.Message(t.Context(), last)
	must(t, err)
	feed, err := b.OpenFeed(t.Context(), []int{(other.Shard + 1) % 4, (other.Shard + 2) % 4}, raw.Last)
	must(t, err)
	defer feed.Close()
	for range 2 {
		if batch, err := feed.Read(t.Context(), make([]events.Message, 0, 1)); err != nil || len(batch) > 0 || feed.Position() != last {
			t.Fatalf("read %v up to %d of %d, %v", batch, feed.Position(), last, err)
		}
		last = send(t, b, 1, nil)
	}
}

func TestHeartbeatsOfARestartLoopDoNotBlockTheListingForEver(t *testing.T) {
	b, _ := start(t)
	for i := range maxListed + 1 {
		_, err := b.PutWorker(t.Context(), lease.Worker{ID: fmt.Sprint(i)})
		must(t, err)
	}
	_, crowded := b.State(t.Context())
	if state, err := b.State(t.Context()); crowded == nil || err != nil || state.Workers[fmt.Sprint(maxListed)].Revision == 0 {
		t.Errorf("got %v, and then %d workers, %v", crowded, len(state.Workers), err)
	}
}

func TestConcurrentEventsAreEachStoredOnceWhetherBatchedOrNot(t *testing.T) {
	const distinct = 300
	b, _ := start(t)
	// The second round repeats half of the first, which no batch may hold.
	for _, from := range []int{0, distinct / 3} {
		var g errgroup.Group
		for i := from; i < from+2*distinct/3; i++ {
			g.Go(func() error {
				return b.Publish(t.Context(), events.NewRejected(events.Rejected{Sequence: uint64(i)}, time.Now()))
			})
		}
		must(t, g.Wait())
	}
	stream, err := b.js.Stream(t.Context(), EventsStream)
	must(t, err)
	ids, batched := map[string]bool{}, 0
	for sequence := range stream.CachedInfo().State.LastSeq {
		msg, err := stream.GetMsg(t.Context(), sequence+1)
		must(t, err)
		if ids[msg.Header.Get(jetstream.MsgIDHeader)] = true; msg.Header.Get("Nats-Batch-Id") != "" {
			batched++
		}
	}
	if stored := stream.CachedInfo().State.Msgs; stored != distinct || len(ids) != distinct || batched == 0 {
		t.Errorf("%d events with %d IDs are stored, %d of them in batches", stored, len(ids), batched)
	}
}
