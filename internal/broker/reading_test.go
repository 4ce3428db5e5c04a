package broker

import (
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
)

func TestFeedsAskForLessOfAServerWithALowMaxPending(t *testing.T) {
	t.Parallel()
	const messages = 1000
	r := rig.New(t, rig.Options{ServerConfig: "max_pending: 1MB"})
	nc, err := Connect(Config{URL: r.Broker.URL()}, t.Name(), slog.New(slog.DiscardHandler))
	must(t, err)
	defer nc.Close()
	b, err := New(nc)
	must(t, err)
	raw, err := b.Ensure(t.Context(), testAssets)
	must(t, err)
	for range messages {
		send(t, b, 1, make([]byte, 32<<10))
	}

	read, feeds := 0, 0
	rig.Eventually(t, func() error {
		feed, err := b.OpenFeed(t.Context(), nil, raw.Last+uint64(read))
		if err != nil {
			return err
		}
		defer feed.Close()
		feeds++
		for err == nil && read < messages {
			var batch []events.Message
			batch, err = feed.Read(rig.Context(t), make([]events.Message, 0, 64))
			read += len(batch)
		}
		return err
	})
	// The third pulls 256 KiB. One feed can be dropped twice, if the connection is back before it notices.
	if feeds > 3 {
		t.Errorf("it took %d feeds", feeds)
	}
}

func TestASmallPullTakesALargeMessageAndGrowsBack(t *testing.T) {
	t.Parallel()
	b, raw := start(t)
	b.shrinkPulls(0)
	feed, err := b.OpenFeed(t.Context(), nil, raw.Last)
	must(t, err)
	defer feed.Close()
	read := func(count int) {
		for range count {
			sequence := send(t, b, 1, make([]byte, 200<<10))
			if batch, err := feed.Read(rig.Context(t), make([]events.Message, 0, 1)); err != nil || len(batch) != 1 || batch[0].Sequence != sequence {
				t.Fatalf("got %d messages, %v", len(batch), err)
			}
		}
	}
	read(3)
	if feed.pull != 256<<10 {
		t.Errorf("pulls are of %d bytes", feed.pull)
	}
	b.smallPulls.Store(&smallPulls{bytes: smallestPull, until: time.Now()})
	read(3)
	if feed.pull != fullPull {
		t.Errorf("afterwards, pulls are of %d bytes", feed.pull)
	}
}

func TestAMaxPendingThatOneMessageExceedsIsNamed(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{ServerConfig: "max_payload: 64KB\nmax_pending: 64KB"})
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	must(t, err)
	defer log.Close()
	nc, err := Connect(Config{URL: r.Broker.URL()}, t.Name(), slog.New(slog.NewTextHandler(log, nil)))
	must(t, err)
	defer nc.Close()
	_, err = nc.SubscribeSync("echo")
	must(t, err)
	rig.Eventually(t, func() error {
		if nc.IsConnected() {
			_ = nc.Publish("echo", make([]byte, 64<<10)) // The server may have hung up since.
		}
		text, err := os.ReadFile(log.Name())
		if err == nil && !strings.Contains(string(text), "raise its max_pending") {
			err = errors.New("the log has only: " + string(text))
		}
		return err
	})
}
