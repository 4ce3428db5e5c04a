package deploy_test

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"log/slog"
	"strconv"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/sinkworker/sinkworker/client"
	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/config"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
)

// surroundings are the brokers, URLs, credentials, certificates and limits that every
// client must work with.
var surroundings = map[string]func(*testing.T, anyClient){
	"a password":                withCredentials(password),
	"a token":                   withCredentials(token),
	"a token given as the user": withCredentials(tokenAsUser),
	"an nkey":                   withCredentials(nkey),
	"a credentials file":        withCredentials(credsFile),
	"each form of URL":          eachFormOfURL,
	"mutual TLS":                mutualTLS("single.conf", 1),
	"mutual TLS in a cluster":   mutualTLS("cluster.conf", 3),
	"a server that wants the TLS handshake first": handshakeFirst,
	"a server for which TLS is optional":          optionalTLS,
	"an authority that is not a root":             intermediateAuthority,
	"WebSockets":                                  webSockets,
	"a leaf node":                                 throughALeafNode,
	"an account with a smaller max_payload":       accountPayloadLimit,
	"an account with only the tier R1":            withOneTier("R1", 1),
	"an account with only the tier R3":            withOneTier("R3", 3),
	"a limit on pending events":                   pendingLimit,
}

func TestTheGoClientInEachSurrounding(t *testing.T) { inEach(t, surroundings, goClient{}) }

func inEach(t *testing.T, stories map[string]func(*testing.T, anyClient), c anyClient) {
	t.Parallel()
	for name, story := range stories {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			story(t, c)
		})
	}
}

// anyClient knows of the broker only what the variables say.
type anyClient interface {
	// write returns once the partitions are finalized, under the example run.
	write(t *testing.T, what workload, env ...string) error
	// load returns once the subscription "warehouse" has handled one of them.
	load(t *testing.T, env ...string)
}

// workload is so many writers on one connection, each with rows of random text. A row is
// noise bytes in base 64.
type workload struct{ writers, rows, noise int }

var oneRow = workload{writers: 1, rows: 1}

type goClient struct{}

func (goClient) connect(t *testing.T, env []string) (*client.Client, error) {
	cfg, err := config.LoadConnection(env)
	if err != nil {
		return nil, err
	}
	nc, err := broker.Connect(cfg, t.Name(), slog.New(slog.DiscardHandler))
	if err != nil {
		return nil, err
	}
	t.Cleanup(nc.Close)
	return newClient(t, nc, client.WithDomain(cfg.Domain)), nil
}

func (g goClient) write(t *testing.T, what workload, env ...string) error {
	c, err := g.connect(t, env)
	if err != nil {
		return err
	}
	writers, ctx := errgroup.WithContext(rig.Context(t))
	for i := range what.writers {
		own := key
		own.CustomerID = strconv.Itoa(i)
		own.QueryName = "q" + rand.Text()
		writers.Go(func() error { return writeNoise(ctx, c, own, what) })
	}
	return writers.Wait()
}

func writeNoise(ctx context.Context, c *client.Client, key client.Key, what workload) error {
	w, err := c.WritePartition(ctx, key, run)
	if err != nil {
		return err
	}
	noise := make([]byte, what.noise)
	for range what.rows {
		_, _ = rand.Read(noise) // It never fails.
		if err := w.WriteJSON(ctx, fmt.Appendf(nil, `{"noise":"%s"}`, base64.StdEncoding.EncodeToString(noise))); err != nil {
			return err
		}
	}
	_, err = w.Finalize(ctx, metadata)
	return err
}

func (g goClient) load(t *testing.T, env ...string) {
	c, err := g.connect(t, env)
	rig.Check(t, err)
	load(t, c)
}
