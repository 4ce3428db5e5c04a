package deploy_test

import (
	"strings"
	"testing"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
)

// tieredRig returns a broker whose account has 100 MiB in one tier, as a hosted one may.
func tieredRig(t *testing.T, nodes int, tier string) (*rig.Rig, credentials) {
	c := signedAccount(t, jwt.OperatorLimits{JetStreamTieredLimits: jwt.JetStreamTieredLimits{
		tier: {DiskStorage: 100 << 20, Streams: 5, Consumer: 10, MaxBytesRequired: true},
	}})
	return rig.New(t, rig.Options{
		Nodes: nodes, Shipped: true, ServerFiles: map[string]string{"users.conf": c.users},
		Env: append([]string{"NATS_USER=", "NATS_PASSWORD=", "NATS_REPLICAS=", "NATS_MAX_BYTES=64MiB"}, c.right...),
	}), c
}

func withOneTier(tier string, replicas int) func(*testing.T, anyClient) {
	return func(t *testing.T, c anyClient) {
		r, login := tieredRig(t, 3, tier)
		r.StartWorker()
		env := append([]string{"NATS_URL=" + r.Broker.URL()}, login.right...)
		rig.Check(t, c.write(t, oneRow, env...))
		c.load(t, env...)
		r.Sinkworker("status")

		nc, err := nats.Connect(r.Broker.URL(), nats.UserCredentials(strings.TrimPrefix(login.right[0], "NATS_CREDS=")))
		rig.Check(t, err)
		defer nc.Close()
		js, err := jetstream.New(nc)
		rig.Check(t, err)
		raw, err := js.Stream(rig.Context(t), "RAW")
		rig.Check(t, err)
		if got := raw.CachedInfo().Config.Replicas; got != replicas {
			t.Errorf("RAW has %d replicas", got)
		}
	}
}

func TestATierThatIsMissingOrTooSmallIsNamed(t *testing.T) {
	t.Parallel()
	r, _ := tieredRig(t, 1, "R1")
	wantRefusal(t, r, []string{"NATS_MAX_BYTES=1GiB"}, "is 100 MiB in the tier R1")
	wantRefusal(t, r, []string{"NATS_REPLICAS=3"}, "the account has no tier R3; set NATS_REPLICAS to the number in one that it has: R1")
}
