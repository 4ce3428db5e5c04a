//go:build external

package loaders

import (
	"context"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sinkworker/sinkworker/client"
	"github.com/sinkworker/sinkworker/internal/testing/testbed"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
)

func TestAnUpgradeRepeatsNoHistoryToALoaderThatHasHadItAndSendsItToOneThatHasNot(t *testing.T) {
	t.Parallel()
	old, _ := rig.Release(t, testbed.LastRelease)
	s := scene{Rig: rig.New(t, rig.Options{Shipped: true}), t: t}
	// A worker brings the ledger up to date as it stops.
	withOldWorker := func(work func()) {
		worker := s.Launch(testbed.Command{Path: old}).AwaitReady()
		work()
		rig.Check(t, worker.Stop(rig.Context(t)))
	}
	loaders := map[string]jetstream.Consumer{}
	load := func(names ...string) {
		for _, name := range names {
			rig.Check(t, s.next(loaders[name]).DoubleAck(t.Context()))
		}
	}
	withOldWorker(func() {
		for _, name := range []string{"current", "behind", "gapped", "renewed"} {
			loaders[name] = s.plainLoader(jetstream.ConsumerConfig{Durable: name, FilterSubject: "partition.finalized.*.*.*.*.>"})
		}
		s.extract("1")
		load("current", "behind", "renewed")
	})
	s.purgeEvents()
	withOldWorker(func() {
		s.extract("gone")
		load("current", "behind", "gapped", "renewed")
		s.Launch(testbed.Command{Path: old, Args: []string{"delete", "--customer-id", "gone", "--reason", "an erasure", "--yes"}}).Output()
		s.extract("2")
		load("current", "gapped", "renewed")
	})
	s.Launch(testbed.Command{Args: []string{"init", "--upgrade"}, Env: s.Broker.Env(testbed.AdminUser)}).Output()

	// This one is given the new client and a handler of deletions before the workers start.
	renewed, stop := context.WithCancel(t.Context())
	deletions := make(chan client.Deletion, 1)
	ended := make(chan error)
	go func() {
		ended <- s.client(testbed.LoaderUser).Subscribe(renewed, client.Subscription{Name: "renewed", OnDeleted: func(_ context.Context, d client.Deletion) error {
			deletions <- d
			return nil
		}}, func(context.Context, client.Finalized) error { return nil })
	}()
	s.awaitLoader("renewed", func(l client.Loader) bool { return len(l.Filters) == 2 })
	stop()
	rig.Check(t, <-ended)

	s.StartWorker()
	s.awaitLoader("current", idle)
	s.awaitLoader("gapped", missed(1))
	s.awaitLoader("renewed", missed(uint64(1-len(deletions))))
	s.awaitLoader("behind", missed(0))
	s.purgeEvents()
	s.awaitLoader("behind", missed(1))
	s.awaitLoader("current", idle)
}
