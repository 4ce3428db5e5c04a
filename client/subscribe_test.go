package client_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sinkworker/sinkworker/client"
)

// subscribe runs a replica until stop is called or the test ends.
func subscribe(ctx context.Context, t *testing.T, c *client.Client, sub client.Subscription, handle client.Handler) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var g errgroup.Group
	g.Go(func() error { return c.Subscribe(ctx, sub, handle) })
	stop = func() {
		cancel()
		must(t, g.Wait())
	}
	t.Cleanup(stop)
	return stop
}

func subscription(key client.Key) client.Subscription {
	return client.Subscription{Name: key.QueryName, Filter: client.Key{QueryName: key.QueryName}}
}

func receive[T any](ctx context.Context, t *testing.T, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-ctx.Done():
		t.Fatal("nothing came")
	}
	return value
}

func storeFor(ctx context.Context, t *testing.T, c *client.Client, key client.Key, customer string) {
	t.Helper()
	key.CustomerID = customer
	_, err := store(ctx, c, key)
	must(t, err)
}

func TestASubscriptionIsFilteredAndResumesWhereItStopped(t *testing.T) {
	ctx, c, key := setUp(t)
	loaded := make(chan string, 10)
	handle := func(_ context.Context, event client.Finalized) error {
		loaded <- event.CustomerID
		return nil
	}
	other := key
	other.QueryName += "_other"
	for _, customer := range []string{"first", "second"} {
		storeFor(ctx, t, c, other, "filtered")
		storeFor(ctx, t, c, key, customer)
		stop := subscribe(ctx, t, c, subscription(key), handle)
		if got := receive(ctx, t, loaded); got != customer {
			t.Fatalf("got %s, want %s", got, customer)
		}
		stop()
	}

	changed := subscription(key)
	changed.Filter.CustomerID = "1"
	for want, sub := range map[string]client.Subscription{"use a new name": changed, "needs a name": {}, "may not hold": {Name: "a.b"}} {
		if err := c.Subscribe(ctx, sub, handle); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAFailedLoadIsRetriedWithGrowingPauses(t *testing.T) {
	ctx, c, key := setUp(t)
	sub, calls, failures := subscription(key), make(chan time.Time, 10), 3
	sub.RetryDelay = 50 * time.Millisecond
	storeFor(ctx, t, c, key, "1")
	subscribe(ctx, t, c, sub, func(context.Context, client.Finalized) error {
		calls <- time.Now()
		failures--
		if failures >= 0 {
			return errors.New("the warehouse is down")
		}
		return nil
	})
	previous := receive(ctx, t, calls)
	for i := range 3 {
		call := receive(ctx, t, calls)
		if pause := call.Sub(previous); pause < sub.RetryDelay<<i*9/10 {
			t.Errorf("pause %d was %s", i, pause)
		}
		previous = call
	}
}

func TestReplicasShareEventsAndALongLoadIsNotHandedToAnother(t *testing.T) {
	ctx, c, key := setUp(t)
	sub, started, finish := subscription(key), make(chan string, 100), make(chan struct{})
	sub.AckWait = 1500 * time.Millisecond
	for range 2 {
		subscribe(ctx, t, c, sub, func(ctx context.Context, event client.Finalized) error {
			if started <- event.CustomerID; event.CustomerID == "slow" {
				select {
				case <-finish:
				case <-ctx.Done():
				}
			}
			return nil
		})
	}
	storeFor(ctx, t, c, key, "slow")
	receive(ctx, t, started)
	// The other replica works on for twice as long as the first could stay silent.
	ticks := time.Tick(100 * time.Millisecond)
	for i, end := 0, time.Now().Add(2*sub.AckWait); receive(ctx, t, ticks).Before(end); i++ {
		storeFor(ctx, t, c, key, fmt.Sprint(i))
		if got := receive(ctx, t, started); got != fmt.Sprint(i) {
			t.Fatalf("got %s, want %d", got, i)
		}
	}
	close(finish)
}

func TestAMissingStoreEndsABatchAndHoldsUpAFollower(t *testing.T) {
	ctx, c, key := setUp(t)
	storeFor(ctx, t, c, key, "1")
	root := filepath.Join(t.TempDir(), "raw")
	absent, err := client.OpenFolder(ctx, root)
	must(t, err)
	open := func(ctx context.Context, event client.Finalized) error {
		_, err := absent.OpenPartition(ctx, event.Key, event.RunID)
		return err
	}
	follower := subscription(key)
	follower.MaxTries, follower.RetryDelay = 1, time.Millisecond
	batch := follower
	batch.Name, batch.UntilIdle, batch.Concurrency = follower.Name+"_batch", true, 2
	if err := c.Subscribe(ctx, batch, open); err == nil || !strings.Contains(err.Error(), "root is missing") {
		t.Errorf("the batch gives %v", err)
	}

	must(t, os.Mkdir(root, 0o700))
	calls, loaded := 0, make(chan int, 1)
	subscribe(ctx, t, c, follower, func(ctx context.Context, event client.Finalized) error {
		if calls++; calls < 3 {
			return open(ctx, event)
		}
		loaded <- client.Deliveries(ctx)
		return nil
	})
	if deliveries := receive(ctx, t, loaded); deliveries != 1 {
		t.Errorf("the event was delivered %d times", deliveries)
	}
}
