package loaders

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sinkworker/sinkworker/client"
	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/ledger"
	"github.com/sinkworker/sinkworker/internal/sink/filesystem"
	"github.com/sinkworker/sinkworker/internal/testing/testbed"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/stores"
)

const run client.RunID = "2024-06-02T04:05:06.789Z"

func idOf(customer string) client.ID {
	return client.ID{Key: client.Key{Source: "google_ads", CustomerID: customer, QueryName: "campaign_daily", LogicalDate: "2024-06-01"}, RunID: run}
}

// scene is a worker under the shipped users. Each partition has a customer of its own.
type scene struct {
	*rig.Rig
	t      *testing.T
	worker *rig.Worker
}

func newScene(t *testing.T, opts rig.Options) scene {
	opts.Shipped = true
	r := rig.New(t, opts)
	s := scene{r, t, r.StartWorker("SINK_CHECKPOINT_INTERVAL=1s")}
	if _, onDisk := r.Store.(*stores.Disk); onDisk {
		s.awaitScanned()
	}
	return s
}

// awaitScanned sees to it that the ledger gets the next partitions from their events. A scan records them
// in order of path, and a loader is spared repeats only if the ledger has the stream's order.
func (s scene) awaitScanned() {
	files, err := filesystem.Open(s.Root())
	rig.Check(s.t, err)
	rig.Eventually(s.t, func() error {
		view, err := ledger.Open(s.t.Context(), files)
		if err == nil && !view.Complete() {
			err = errors.New("the store has yet to be scanned")
		}
		return err
	})
}

func (s scene) client(user testbed.User) *client.Client {
	c, err := client.New(s.Connect(user), client.WithLogger(slog.New(slog.DiscardHandler)))
	rig.Check(s.t, err)
	return c
}

func (s scene) extract(customers ...string) { s.extractWithHash("9f2c", customers...) }

func (s scene) extractWithHash(hash string, customers ...string) {
	s.extractRun(run, hash, customers...)
}

func (s scene) extractRun(run client.RunID, hash string, customers ...string) {
	s.t.Helper()
	ctx, c := rig.Context(s.t), s.client(testbed.ExtractorUser)
	for _, customer := range customers {
		w, err := c.WritePartition(ctx, idOf(customer).Key, run)
		rig.Check(s.t, err)
		rig.Check(s.t, w.WriteJSON(ctx, []byte(`{"clicks":1}`)))
		_, err = w.Finalize(ctx, client.Metadata{SchemaVersion: "v1", APIVersion: "v16", QueryHash: hash})
		rig.Check(s.t, err)
	}
}

func (s scene) purgeEvents() { rig.Check(s.t, s.Stream(broker.EventsStream).Purge(s.t.Context())) }

// calls records each call of a handler as customer#deliveries.
type calls struct {
	mu   sync.Mutex
	seen []string
	stop func()
}

// subscribe runs a Go loader until the test ends or it is stopped.
func (s scene) subscribe(sub client.Subscription, handle func(customer string) error) *calls {
	ctx, cancel := context.WithCancel(s.t.Context())
	var running sync.WaitGroup
	c := &calls{stop: func() { cancel(); running.Wait() }}
	s.t.Cleanup(c.stop)
	loader := s.client(testbed.LoaderUser)
	running.Go(func() {
		if err := loader.Subscribe(ctx, sub, func(ctx context.Context, event client.Finalized) error {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.seen = append(c.seen, fmt.Sprintf("%s#%d", event.CustomerID, client.Deliveries(ctx)))
			return handle(event.CustomerID)
		}); err != nil {
			s.t.Error(err)
		}
	})
	s.awaitLoader(sub.Name, func(client.Loader) bool { return true })
	return c
}

func succeed(string) error { return nil }

// leave makes a loader that is away.
func (s scene) leave(sub client.Subscription) { s.subscribe(sub, succeed).stop() }

// await waits until the calls are exactly these, in any order.
func (c *calls) await(t *testing.T, want string) {
	t.Helper()
	rig.Eventually(t, func() error {
		c.mu.Lock()
		defer c.mu.Unlock()
		if got := strings.Join(slices.Sorted(slices.Values(c.seen)), " "); got != want {
			return fmt.Errorf("the handler got %q, want %q", got, want)
		}
		return nil
	})
}

// plainLoader subscribes as a program that knows only NATS.
func (s scene) plainLoader(cfg jetstream.ConsumerConfig) jetstream.Consumer {
	js, err := jetstream.New(s.Connect(testbed.LoaderUser))
	rig.Check(s.t, err)
	consumer, err := js.CreateConsumer(rig.Context(s.t), broker.EventsStream, cfg)
	rig.Check(s.t, err)
	return consumer
}

func (s scene) next(consumer jetstream.Consumer) jetstream.Msg {
	s.t.Helper()
	msg, err := consumer.Next(jetstream.FetchMaxWait(rig.Patience))
	rig.Check(s.t, err)
	return msg
}

// awaitLoader waits until `loaders --json` has a line that is accepted.
func (s scene) awaitLoader(name string, accept func(client.Loader) bool) {
	s.t.Helper()
	rig.Eventually(s.t, func() error {
		listing := s.Sinkworker("loaders", "--json")
		for line := range strings.Lines(listing) {
			var l client.Loader
			if json.Unmarshal([]byte(line), &l) == nil && l.Name == name && accept(l) {
				return nil
			}
		}
		time.Sleep(50 * time.Millisecond) // Each look starts a process.
		return fmt.Errorf("%s is not as expected in %s", name, listing)
	})
}

func idle(l client.Loader) bool { return l.Pending == 0 && l.SetAside == 0 && missed(0)(l) }

func missed(n uint64) func(client.Loader) bool {
	return func(l client.Loader) bool { return l.Missed == n && !l.Unchecked }
}

// drain runs a Go loader until it is idle, and returns the customers that it has loaded, in order.
func (s scene) drain(sub client.Subscription) string {
	s.t.Helper()
	var loaded []string
	sub.UntilIdle = true
	rig.Check(s.t, s.client(testbed.LoaderUser).Subscribe(rig.Context(s.t), sub, func(_ context.Context, event client.Finalized) error {
		loaded = append(loaded, event.CustomerID)
		return nil
	}))
	return strings.Join(slices.Sorted(slices.Values(loaded)), " ")
}

func (s scene) wantDrained(sub client.Subscription, want string) {
	s.t.Helper()
	if got := s.drain(sub); got != want {
		s.t.Errorf("%s loaded %q, want %q", sub.Name, got, want)
	}
}

func (s scene) limit(stream string, change func(*jetstream.StreamConfig)) {
	cfg := s.Stream(stream).CachedInfo().Config
	change(&cfg)
	_, err := s.JetStream().UpdateStream(s.t.Context(), cfg)
	rig.Check(s.t, err)
}

func (s scene) wantOutput(text string, args ...string) {
	s.t.Helper()
	if got := s.Sinkworker(args...); !strings.Contains(got, text) {
		s.t.Errorf("%q printed %q, want %q", args, got, text)
	}
}

func (s scene) wantRefusal(text string, args ...string) {
	s.t.Helper()
	s.Launch(testbed.Command{Args: args}).WantRefusal(text)
}

// awaitRecorded waits until the ledger has so many entries, or more.
func (s scene) awaitRecorded(n int) {
	s.t.Helper()
	rig.Eventually(s.t, func() error {
		if recorded := s.Sinkworker("ledger", "ls", "--json"); strings.Count(recorded, "\n") < n {
			return fmt.Errorf("the ledger has only %s", recorded)
		}
		return nil
	})
}

// awaitProof waits until the worker knows that some loaders have settled all n entries of the ledger.
// Until then it would send again any whose event is lost. Each look is a round of its own.
func (s scene) awaitProof(n int, loaders ...string) {
	s.t.Helper()
	s.awaitRecorded(n)
	for range 2 {
		for _, name := range loaders {
			s.awaitLoader(name, func(l client.Loader) bool { return l.Pending == 0 && missed(0)(l) })
		}
	}
}
