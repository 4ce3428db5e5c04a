package deploy_test

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/sinkworker/sinkworker/internal/testing/testbed"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
)

func eachFormOfURL(t *testing.T, c anyClient) {
	const password = "a@b/c d:Secret"
	r := rig.New(t, rig.Options{ServerConfig: fmt.Sprintf("authorization {user: someone, password: %q}", password)})
	r.StartWorker("NATS_USER=someone", "NATS_PASSWORD="+password)
	addr, login := r.Broker.Nodes[0].Addr, url.UserPassword("someone", password).String()+"@"
	for _, urls := range []string{
		login + addr,
		"NATS://" + login + strings.Replace(addr, "127.0.0.1", "localhost", 1) + "/",
		"nats://" + login + strings.Replace(addr, "127.0.0.1", "[::ffff:127.0.0.1]", 1),
		rig.FreeAddr(t) + " , " + login + addr + ",",
	} {
		// The URL's user takes the place of the variables'.
		if err := c.write(t, oneRow, "NATS_URL="+urls, "NATS_USER=other", "NATS_PASSWORD=wrongSecret"); err != nil {
			t.Errorf("%s: %v", urls, err)
		}
	}
	wantFailure(t, c.write(t, oneRow, "NATS_URL="+login+"127.0.0.1:port"), "NATS_URL is not a list of URLs")
	wantFailure(t, c.write(t, oneRow, "NATS_URL="+login+rig.FreeAddr(t)), "no NATS server answers at")
}

// The server names its own limit in its greeting, and the account's only after the login.
func accountPayloadLimit(t *testing.T, c anyClient) {
	r := rig.New(t, rig.Options{
		ServerConfig: "accounts {HOSTED {jetstream: enabled, limits {max_payload: 65536}, users: [{user: someone, password: rightSecret}]}}",
		Env:          password(t).right,
	})
	r.StartWorker()
	env := append([]string{"NATS_URL=" + r.Broker.URL()}, password(t).right...)
	rig.Check(t, c.write(t, workload{writers: 1, rows: 200, noise: 5000}, env...))
	wantFailure(t, c.write(t, workload{writers: 1, rows: 1, noise: 100_000}, env...), "max_payload of 65536")
}

func throughALeafNode(t *testing.T, c anyClient) {
	r := rig.New(t, rig.Options{Shipped: true, Leaf: true})
	r.StartWorker()
	rig.Check(t, c.write(t, oneRow, r.Broker.Env(testbed.ExtractorUser)...))
	c.load(t, r.Broker.Env(testbed.LoaderUser)...)
	for _, command := range []string{"status", "loaders", "dlq ls"} {
		r.Launch(testbed.Command{Args: strings.Fields(command), Env: r.Broker.Env(testbed.OperatorUser)}).Output()
	}
	r.Sinkworker("announce")
	for line := range strings.Lines(r.Broker.Leaf.Log()) {
		if strings.Contains(line, "Violation") && !strings.Contains(line, "sinkworker-probe") {
			t.Error(line)
		}
	}
}

func pendingLimit(t *testing.T, c anyClient) {
	r := rig.New(t, rig.Options{ServerConfig: "jetstream {store_dir: $BROKER_STORE_DIR, max_file_store: 1TB, limits {max_ack_pending: 1, max_request_batch: 1}}"})
	r.StartWorker()
	rig.Check(t, c.write(t, oneRow, r.Broker.Env(extractor)...))
	c.load(t, r.Broker.Env(loader)...)
}
