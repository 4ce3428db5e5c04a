package endtoend

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sinkworker/sinkworker/internal/testbed"
)

// patience bounds each wait. A passing test spends little of it.
const patience = 90 * time.Second

const (
	leaseTimeout = 2 * time.Second
	// never is for timeouts that a test does not want to fire.
	never = "1h"
)

func TestMain(m *testing.M) {
	// The tests mostly wait, so run more at once than there are cores.
	if err := flag.Set("test.parallel", "6"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

// rig is a broker and a store, for any number of workers.
type rig struct {
	*testing.T
	*store
	broker *testbed.Broker
	nc     *nats.Conn
	js     jetstream.JetStream
	env    []string
}

func newRig(t *testing.T, s *store, env ...string) *rig { return newClusterRig(t, s, 1, env...) }

// newClusterRig starts a broker of so many nodes. The variables go to every worker.
func newClusterRig(t *testing.T, s *store, nodes int, env ...string) *rig {
	r := &rig{T: t, store: s}
	var err error
	r.broker, err = testbed.StartBroker(r.deadline(), testbed.BrokerOptions{Dir: t.TempDir(), Nodes: nodes, NoSync: true})
	r.must(err)
	t.Cleanup(r.broker.Close)
	r.nc, err = nats.Connect(r.broker.URL(), nats.MaxReconnects(-1), nats.ReconnectWait(50*time.Millisecond))
	r.must(err)
	t.Cleanup(r.nc.Close)
	r.js, err = jetstream.New(r.nc)
	r.must(err)
	r.env = slices.Concat([]string{
		"NATS_URL=" + r.broker.URL(), "NATS_EMBEDDED_ADDR=off", "NATS_MAX_BYTES=1GiB", fmt.Sprint("NATS_REPLICAS=", nodes),
		"SINK_HTTP_ADDR=127.0.0.1:0", "SINK_SHARDS=4", "SINK_CHECKPOINT_INTERVAL=200ms", fmt.Sprint("SINK_LEASE_TIMEOUT=", leaseTimeout),
	}, s.env, env)
	return r
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) deadline() context.Context {
	ctx, cancel := context.WithTimeout(r.Context(), patience)
	r.Cleanup(cancel)
	return ctx
}

// until polls check until it returns nil.
func (r *rig) until(check func() error) {
	r.Helper()
	r.must(testbed.Poll(r.deadline(), check))
}

type worker struct {
	*testbed.Process
	rig     *rig
	scratch string
}

func (r *rig) launch(c testbed.Command) *worker {
	r.Helper()
	var err error
	c.Path, err = testbed.WorkerBinary()
	r.must(err)
	w := &worker{rig: r, scratch: r.TempDir()}
	c.Dir, c.Env = w.scratch, slices.Concat(r.env, []string{"TMPDIR=" + w.scratch}, c.Env)
	w.Process, err = testbed.Start(c)
	r.must(err)
	r.Cleanup(func() {
		if w.Kill(); r.Failed() {
			log := w.Log()
			r.Logf("the log of process %d ends:\n%s", w.PID(), log[max(len(log)-4000, 0):])
		}
	})
	return w
}

// start returns a worker that is ready.
func (r *rig) start(env ...string) *worker {
	r.Helper()
	return r.launch(testbed.Command{Env: env}).ready()
}

func (r *rig) init() {
	r.Helper()
	r.must(r.launch(testbed.Command{Args: []string{"init"}}).Wait(r.deadline()))
}

// wantRefusal waits for the worker to exit with status 1 and a message.
func (w *worker) wantRefusal(message string) {
	w.rig.Helper()
	if err := w.Wait(w.rig.deadline()); err == nil || !strings.Contains(err.Error(), "exit status 1") || !strings.Contains(w.Log(), message) {
		w.rig.Fatalf("the worker ended with %v, want status 1 and %q", err, message)
	}
}

func (w *worker) logged(text string) {
	w.rig.Helper()
	w.rig.until(func() error {
		if !strings.Contains(w.Log(), text) {
			return fmt.Errorf("the worker has not logged %q", text)
		}
		return nil
	})
}

var httpURL = regexp.MustCompile(`"url":"(http://[^"]+)"`)

func (w *worker) get(path string) (status int, body string, err error) {
	match := httpURL.FindStringSubmatch(w.Log())
	if match == nil {
		return 0, "", errors.New("the worker does not listen")
	}
	resp, err := http.Get(match[1] + path)
	if err != nil {
		return 0, "", err
	}
	defer resp.Body.Close()
	content, err := io.ReadAll(resp.Body)
	return resp.StatusCode, string(content), err
}

// serves waits for a route to answer with a status and some text.
func (w *worker) serves(path string, status int, text string) *worker {
	w.rig.Helper()
	w.rig.until(func() error {
		if w.Exited() {
			w.rig.Fatal("the worker has exited")
		}
		got, body, err := w.get(path)
		if err == nil && (got != status || !strings.Contains(body, text)) {
			err = fmt.Errorf("%s answers %d %.300q, want %d %q", path, got, body, status, text)
		}
		return err
	})
	return w
}

func (w *worker) ready() *worker {
	w.rig.Helper()
	return w.serves("/readyz", http.StatusOK, "ready")
}

// wipeScratch deletes every spool, wherever the back end has them.
func (w *worker) wipeScratch() {
	w.rig.must(errors.Join(os.RemoveAll(w.scratch), os.Mkdir(w.scratch, 0o777)))
	if w.rig.root != "" {
		w.rig.must(os.RemoveAll(w.rig.root + "/_sinkworker/scratch"))
	}
}

func (r *rig) stream(name string) jetstream.Stream {
	r.Helper()
	var stream jetstream.Stream
	r.until(func() (err error) {
		ctx, cancel := context.WithTimeout(r.Context(), time.Second)
		defer cancel()
		stream, err = r.js.Stream(ctx, name)
		return err
	})
	return stream
}

func (r *rig) count(stream string) uint64 { return r.stream(stream).CachedInfo().State.Msgs }

// trimmed waits until RAW is empty, when all that was sent has had its effect.
func (r *rig) trimmed() {
	r.Helper()
	r.until(func() error {
		if n := r.count("RAW"); n > 0 {
			return fmt.Errorf("RAW holds %d messages", n)
		}
		return nil
	})
}

// wantNoRejections holds for all that has been sent.
func (r *rig) wantNoRejections() {
	r.Helper()
	r.trimmed()
	if n := r.count("RAW_DLQ"); n > 0 {
		msg, err := r.stream("RAW_DLQ").GetLastMsgForSubject(r.Context(), "dlq.>")
		r.must(err)
		r.Fatalf("there are %d dead letters, such as %.400s", n, msg.Data)
	}
}
