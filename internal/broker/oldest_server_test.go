//go:build external

package broker

import (
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/testing/testbed"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
)

func TestTheOldestServerNearItsLimitAcknowledgesNoEventThatItDoesNotStore(t *testing.T) {
	server, err := exec.LookPath("nats-server-oldest")
	must(t, err)
	t.Setenv(testbed.BrokerVariable, server)
	r := rig.New(t, rig.Options{ServerConfig: fmt.Sprintf(
		"accounts {ADS {jetstream {max_file: 8MB}, users: [{user: admin, password: %s}]}}", testbed.AdminUser.Password())})
	b, err := New(r.Connect(testbed.AdminUser))
	must(t, err)
	_, err = b.Ensure(t.Context(), Assets{Replicas: 1, Shards: 1, MaxBytes: 1 << 20, EventsMaxBytes: 1 << 20})
	must(t, err)

	// Another program leaves room for three large events and a small one.
	_, err = b.js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "other"})
	must(t, err)
	for range 63 {
		_, err := b.js.Publish(t.Context(), "other", make([]byte, 128<<10))
		must(t, err)
	}
	large := json.RawMessage(`"` + strings.Repeat("x", 40<<10) + `"`)

	// While the turns are taken, whatever would be batched gathers. The last event is small.
	const total = 8
	for range batchTurns {
		b.events.turns <- struct{}{}
	}
	results := make(chan error, total)
	for i, metadata := range append(slices.Repeat([]json.RawMessage{large}, total-1), json.RawMessage("{}")) {
		go func() {
			results <- b.Publish(t.Context(), events.NewFinalized(events.Finalized{Path: fmt.Sprint(i), Metadata: metadata}, time.Now()))
		}()
		rig.Eventually(t, func() error {
			b.events.mu.Lock()
			defer b.events.mu.Unlock()
			if len(results)+len(b.events.waiting) <= i {
				return errors.New("the event is neither answered nor waiting")
			}
			return nil
		})
	}
	<-b.events.turns

	var acknowledged uint64
	for range total {
		if <-results == nil {
			acknowledged++
		}
	}
	if stored := r.Count(EventsStream); stored != acknowledged || stored != 4 {
		t.Errorf("%d events are acknowledged, and %d stored", acknowledged, stored)
	}
}
