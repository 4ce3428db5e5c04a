package webui_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sinkworker/sinkworker/client"
	"github.com/sinkworker/sinkworker/internal/testing/testbed"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/s3test"
)

const (
	yesterday client.RunID = "2024-06-02T04:00:00.000Z"
	tonight   client.RunID = "2024-06-03T04:00:00.000Z"
	// markup has no dot, space, slash, * or >, so it can be part of a subject and a loader's name.
	markup = `<img&#32;src=x"'onerror=alert(1)<b`
	// moreMarkup is for where any text will do.
	moreMarkup = `</pre><img src=x onerror="document.title='run'"><script>document.title='run'</script>`
)

func TestMain(m *testing.M) { rig.Main(m) }

var metadata = client.Metadata{SchemaVersion: "v1", APIVersion: "v16", QueryHash: "9f2c"}

// scene is a shipped broker, a worker, and a console that runs as the operator.
type scene struct {
	*rig.Rig
	t          *testing.T
	worker     *rig.Worker
	extractor  *client.Client
	url        string
	consoleEnv []string
	// proxy stands before the store, if that is a bucket.
	proxy *s3test.Proxy
}

func newScene(t *testing.T, opts rig.Options, flags ...string) *scene {
	opts.Shipped = true
	s := &scene{Rig: rig.New(t, opts), t: t}
	s.worker = s.StartWorker("SINK_CHECKPOINT_INTERVAL=200ms")
	var err error
	s.extractor, err = client.New(s.Connect(testbed.ExtractorUser))
	rig.Check(t, err)
	s.startConsole(flags...)
	return s
}

func newSceneOnS3(t *testing.T) *scene {
	bucket := rig.Bucket(t, s3test.Get(t, s3test.Fake))
	proxy, err := bucket.Interpose()
	rig.Check(t, err)
	s := newScene(t, rig.Options{Store: bucket})
	s.proxy = proxy
	return s
}

// startConsole starts another console, which has no answers yet.
func (s *scene) startConsole(flags ...string) *rig.Worker {
	addr := rig.FreeAddr(s.t)
	console := s.Launch(testbed.Command{Args: append([]string{"ui", "--addr", addr}, flags...), Env: slices.Concat(s.Broker.Env(testbed.OperatorUser), s.consoleEnv)})
	console.AwaitLog("The console is at")
	s.url = "http://" + addr + "/"
	return console
}

// idIn names a partition of the day before its run.
func idIn(run client.RunID, customer, query string) client.ID {
	date := map[client.RunID]string{yesterday: "2024-06-01", tonight: "2024-06-02"}[run]
	return client.ID{Key: client.Key{Source: "google_ads", CustomerID: customer, QueryName: query, LogicalDate: date}, RunID: run}
}

// on returns id with another date.
func on(date string, id client.ID) client.ID {
	id.LogicalDate = date
	return id
}

// in returns id in another run.
func in(run client.RunID, id client.ID) client.ID {
	id.RunID = run
	return id
}

// sixOf names the partitions of three customers' two queries.
func sixOf(run client.RunID) (ids []client.ID) {
	for _, customer := range []string{"111", "222", "333"} {
		ids = append(ids, idIn(run, customer, "ads"), idIn(run, customer, "keywords"))
	}
	return ids
}

func pageOfRun(run client.RunID) string { return "run?id=" + string(run) }

func pageOf(id client.ID) string {
	return "partition?" + url.Values{
		"source": {id.Source}, "customer_id": {id.CustomerID}, "query_name": {id.QueryName}, "logical_date": {id.LogicalDate}, "run_id": {string(id.RunID)},
	}.Encode()
}

// nightly is never overdue in a test, and hurried is almost at once.
var (
	nightly = client.PlanOptions{Pipeline: "nightly"}
	hurried = client.PlanOptions{Pipeline: "nightly", Due: time.Second}
)

// plan plans the partitions of one run.
func (s *scene) plan(opts client.PlanOptions, ids ...client.ID) {
	var keys []client.Key
	for _, id := range ids {
		keys = append(keys, id.Key)
	}
	rig.Check(s.t, s.extractor.Plan(rig.Context(s.t), ids[0].RunID, slices.Values(keys), opts))
}

// sendAll sends partitions of 40 rows.
func (s *scene) sendAll(ids ...client.ID) {
	for _, id := range ids {
		s.send(id, 40)
	}
}

// begin sends n rows, each with a text.
func (s *scene) begin(id client.ID, n int, text string) *client.PartitionWriter {
	w, err := s.extractor.WritePartition(s.t.Context(), id.Key, id.RunID)
	rig.Check(s.t, err)
	for i := range n {
		rig.Check(s.t, w.WriteJSON(s.t.Context(), fmt.Appendf(nil, `{"id":%d,"campaign_name":%q}`, i, text)))
	}
	rig.Check(s.t, w.Flush(rig.Context(s.t)))
	return w
}

func (s *scene) finalize(w *client.PartitionWriter) {
	_, err := w.Finalize(rig.Context(s.t), metadata)
	rig.Check(s.t, err)
}

func (s *scene) send(id client.ID, rows int) { s.finalize(s.begin(id, rows, "Brand")) }

// sendRaw sends a message of rows as it is.
func (s *scene) sendRaw(id client.ID, body string) { s.sendWithHeader(id, nil, []byte(body)) }

func (s *scene) sendWithHeader(id client.ID, header nats.Header, body []byte) {
	parts := id.Parts()
	_, err := s.JetStream().PublishMsg(rig.Context(s.t), &nats.Msg{Subject: "raw." + strings.Join(parts[:], ".") + ".rows", Header: header, Data: body})
	rig.Check(s.t, err)
}

// troubledNight plans and sends a whole run, and then one with a partition in each of several states.
func (s *scene) troubledNight() {
	s.plan(nightly, sixOf(yesterday)...)
	s.sendAll(sixOf(yesterday)...)
	s.plan(hurried, sixOf(tonight)...)
	s.send(idIn(tonight, "111", "ads"), 44)
	s.send(idIn(tonight, "111", "keywords"), 40)
	s.send(idIn(tonight, "222", "ads"), 4)
	s.begin(idIn(tonight, "222", "keywords"), 5, "Brand")
	s.sendRaw(idIn(tonight, "333", "ads"), `{"ctr":NaN}`)
	s.AwaitTrimmed()
}

// park sends a partition whose folder the bucket refuses from now on.
func (s *scene) park(id client.ID) {
	s.proxy.SetScript(func(r s3test.Request) s3test.Fault {
		if strings.Contains(r.Key, id.Path()) {
			return s3test.Deny
		}
		return s3test.Pass
	})
	rig.Check(s.t, s.begin(id, 5, "Brand").End(rig.Context(s.t), metadata))
	s.worker.AwaitRoute("/metrics", http.StatusOK, "\nsinkworker_partitions_parked 1\n")
}

func (s *scene) delete(id client.ID, reason string) {
	s.Sinkworker("delete", id.Path(), "--reason", reason, "--by", "on-call", "--yes")
}

// refuseAll runs a loader that sets every partition aside.
func (s *scene) refuseAll(name, reason string) {
	s.load(name, func(client.Finalized) error { return client.Permanent(errors.New(reason)) })
}

// load runs a loader until the test ends, or until it is stopped.
func (s *scene) load(name string, handle func(client.Finalized) error) (stop func()) {
	loader, err := client.New(s.Connect(testbed.LoaderUser))
	rig.Check(s.t, err)
	ctx, cancel := context.WithCancel(s.t.Context())
	done := make(chan error)
	go func() {
		done <- loader.Subscribe(ctx, client.Subscription{Name: name}, func(_ context.Context, event client.Finalized) error {
			return handle(event)
		})
	}()
	stop = sync.OnceFunc(func() {
		cancel()
		rig.Check(s.t, <-done)
	})
	s.t.Cleanup(stop)
	return stop
}
