package deploy_test

import (
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/testing/testbed"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
)

const (
	extractor = testbed.ExtractorUser
	loader    = testbed.LoaderUser
	worker    = testbed.WorkerUser
	operator  = testbed.OperatorUser
	admin     = testbed.AdminUser
)

func TestEachUserDoesItsJobAndHearsNoRows(t *testing.T) {
	t.Parallel()
	for name, nodes := range map[string]int{"single": 1, "cluster": 3} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := rig.New(t, rig.Options{Nodes: nodes, Shipped: true})
			w := r.StartWorker("SINK_LEASE_TIMEOUT=2s") // It trims when it has renewed its leases.
			inboxes := map[testbed.User]*inbox{}
			for _, user := range []testbed.User{extractor, loader, admin} {
				inboxes[user] = listenToEveryInbox(t, r.Connect(user))
			}

			extract(t, newClient(t, r.Connect(extractor)), run)
			load(t, newClient(t, r.Connect(loader)))
			wantAcknowledgedAndTrimmed(t, r.Connect(admin))
			rig.Check(t, w.Stop(rig.Context(t)))
			wantNoViolation(t, r)

			// The admin shows that rows did pass where the others listened.
			for user, inbox := range inboxes {
				rows, replies := inbox.heard(t)
				if want := user == admin; rows != want || replies != want {
					t.Errorf("%s heard rows: %t, and workers' replies: %t; want %t", user, rows, replies, want)
				}
			}
		})
	}
}

func wantAcknowledgedAndTrimmed(t *testing.T, nc *nats.Conn) {
	t.Helper()
	js, err := jetstream.New(nc)
	rig.Check(t, err)
	rig.Eventually(t, func() error {
		consumer, err := js.Consumer(t.Context(), broker.EventsStream, "warehouse")
		if err != nil {
			return err
		}
		raw, err := js.Stream(t.Context(), broker.RawStream)
		if err != nil {
			return err
		}
		if acknowledged, left := consumer.CachedInfo().AckFloor.Stream, raw.CachedInfo().State.Msgs; acknowledged != 1 || left != 0 {
			return fmt.Errorf("%d events are acknowledged and %d messages left, want 1 and 0", acknowledged, left)
		}
		return nil
	})
}

// wantNoViolation finds the refusals that a program would outlive without a word.
func wantNoViolation(t *testing.T, r *rig.Rig) {
	t.Helper()
	for _, server := range r.Broker.Nodes {
		for line := range strings.Lines(server.Log()) {
			if strings.Contains(line, "Violation") {
				t.Errorf("the server refused something: %s", line)
			}
		}
	}
}

// inbox is a subscription to every reply that its user may hear.
type inbox struct {
	nc       *nats.Conn
	messages chan *nats.Msg
}

func listenToEveryInbox(t *testing.T, nc *nats.Conn) *inbox {
	t.Helper()
	in := &inbox{nc, make(chan *nats.Msg, 1<<16)}
	_, err := nc.ChanSubscribe("_INBOX.>", in.messages)
	rig.Check(t, errors.Join(err, nc.Flush(), nc.LastError()))
	return in
}

func (in *inbox) heard(t *testing.T) (rows, workersReplies bool) {
	t.Helper()
	rig.Check(t, in.nc.Flush())
	for range len(in.messages) {
		msg := <-in.messages
		// The JetStream API gives a stored message in base64.
		rows = rows || strings.Contains(string(msg.Data), row) || strings.Contains(string(msg.Data), base64.StdEncoding.EncodeToString([]byte(row)))
		workersReplies = workersReplies || strings.HasPrefix(msg.Subject, "_INBOX.sinkworker.")
	}
	return rows, workersReplies
}

func TestWhatEachUserMayDo(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{Shipped: true})
	publish := func(nc *nats.Conn, subject string) error { return nc.Publish(subject, nil) }
	subscribe := func(nc *nats.Conn, subject string) error {
		_, err := nc.SubscribeSync(subject)
		return err
	}
	type users = []testbed.User
	const partition = "google_ads.1234567890.campaign_daily.2024-06-01." + string(run)
	for _, tc := range []struct {
		what    string
		do      func(*nats.Conn, string) error
		subject string
		allowed users // besides the admin
	}{
		{"send rows", publish, "raw." + partition + ".rows", users{extractor, worker}},
		{"publish an event", publish, "partition.finalized." + partition, users{worker}},
		{"write a dead letter", publish, "dlq.1.0", users{worker}},
		{"take a shard", publish, "$KV.RAW_STATE.shard.0", users{worker}},
		{"answer a worker", publish, "_INBOX.sinkworker.a.b", nil},
		{"consume events", publish, "$JS.API.CONSUMER.CREATE.RAW_EVENTS.warehouse", users{loader, worker}},
		{"pull events", publish, "$JS.API.CONSUMER.MSG.NEXT.RAW_EVENTS.warehouse", users{loader, worker}},
		{"look up an event", publish, "$JS.API.STREAM.MSG.GET.RAW_EVENTS", users{loader, worker, operator}},
		{"delete a subscription", publish, "$JS.API.CONSUMER.DELETE.RAW_EVENTS.warehouse", users{worker}},
		{"acknowledge an event", publish, "$JS.ACK.RAW_EVENTS.warehouse.1.1.1.1.0", users{loader, worker}},
		{"list the loaders", publish, "$JS.API.CONSUMER.LIST.RAW_EVENTS", users{loader, worker, operator}},
		{"ask what loaders are owed", publish, "loaders.check", users{loader, worker, operator}},
		{"hear that question", subscribe, "loaders.check", users{worker}},
		{"set an event aside", publish, "$JS.EVENT.ADVISORY.CONSUMER.MSG_TERMINATED.RAW_EVENTS.warehouse", users{loader, worker}},
		{"read why one was", publish, "$JS.API.STREAM.MSG.GET.RAW_SET_ASIDE", users{worker, operator}},
		{"drop what is set aside", publish, "$JS.API.STREAM.MSG.DELETE.RAW_SET_ASIDE", users{worker}},
		{"drop dead letters", publish, "$JS.API.STREAM.PURGE.RAW_DLQ", users{worker}},
		{"create a stream", publish, "$JS.API.STREAM.CREATE.OTHER", users{worker}},
		{"delete a message", publish, "$JS.API.STREAM.MSG.DELETE.RAW", nil},
		{"consume rows", publish, "$JS.API.CONSUMER.CREATE.RAW.reader", users{worker}},
		{"pull rows", publish, "$JS.API.CONSUMER.MSG.NEXT.RAW.reader", users{worker}},
		{"look up rows", publish, "$JS.API.STREAM.MSG.GET.RAW", users{worker, operator}},
		{"read a dead letter", publish, "$JS.API.STREAM.MSG.GET.RAW_DLQ", users{worker, operator}},
		{"read the state", publish, "$JS.API.DIRECT.GET.KV_RAW_STATE", users{worker, operator}},
		{"read the store's key", publish, "$JS.API.DIRECT.GET.KV_RAW_STATE.$KV.RAW_STATE.store", users{extractor, loader}},
		{"read a lease", publish, "$JS.API.DIRECT.GET.KV_RAW_STATE.$KV.RAW_STATE.shard.0", nil},
		{"trim rows", publish, "$JS.API.STREAM.PURGE.RAW", users{worker}},
		{"erase an event", publish, "$JS.API.STREAM.MSG.DELETE.RAW_EVENTS", users{worker}},
		{"purge events", publish, "$JS.API.STREAM.PURGE.RAW_EVENTS", nil},
		{"edit a stream", publish, "$JS.API.STREAM.UPDATE.RAW", nil},
		{"delete a stream", publish, "$JS.API.STREAM.DELETE.RAW", nil},
		{"hear verdicts", subscribe, "partition.*." + partition, users{extractor, loader, worker, operator}},
		{"hear workers' replies", subscribe, "_INBOX.sinkworker.>", users{worker, operator}},
		{"hear rows", subscribe, "raw.>", nil},
		{"hear dead letters", subscribe, "dlq.>", nil},
		{"hear everything", subscribe, ">", nil},
	} {
		for _, user := range (users{extractor, loader, worker, operator, admin}) {
			nc := r.Connect(user, nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
			// A refusal comes before the answer to the flush.
			rig.Check(t, errors.Join(tc.do(nc, tc.subject), nc.Flush()))
			allowed := !errors.Is(nc.LastError(), nats.ErrPermissionViolation)
			if want := user == admin || slices.Contains(tc.allowed, user); allowed != want {
				t.Errorf("%s may %s: %t, want %t", user, tc.what, allowed, want)
			}
			nc.Close()
		}
	}
}

func TestEveryUserNeedsItsOwnPassword(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{Shipped: true})
	for _, login := range [][2]string{
		{"", ""},
		{string(admin), ""},
		{string(operator), ""},
		{string(admin), worker.Password()},
		{string(worker), loader.Password()},
		{string(loader), extractor.Password()},
		{string(extractor), loader.Password()},
	} {
		nc, err := nats.Connect(r.Broker.URL(), nats.UserInfo(login[0], login[1]))
		nc.Close()
		if !errors.Is(err, nats.ErrAuthorization) {
			t.Errorf("connecting as %q: %v, want %v", login, err, nats.ErrAuthorization)
		}
	}
}

func TestEveryShippedServerSyncsBeforeItAcknowledges(t *testing.T) {
	t.Parallel()
	for _, nodes := range []int{1, 3} {
		r := rig.New(t, rig.Options{Nodes: nodes, Shipped: true})
		state, err := rig.Get("http://" + r.Broker.Nodes[0].MonitorAddr + "/jsz")
		rig.Check(t, err)
		if !strings.Contains(state, `"sync_always": true`) {
			t.Errorf("one of %d servers does not sync every message:\n%s", nodes, state)
		}
	}
}
