package broker

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sinkworker/sinkworker/internal/events"
)

// holdUp keeps all that the consumer sends from the feed, as a broker does while it stores
// a long queue of messages, and returns where it goes instead.
func holdUp(f *Feed) <-chan *nats.Msg {
	held := f.inbox
	f.inbox = make(chan *nats.Msg, cap(held))
	return held
}

func TestABusyBrokerIsNotTakenForADeadOne(t *testing.T) {
	t.Parallel()
	b, raw := start(t)
	feed, err := b.OpenFeed(t.Context(), nil, raw.Last)
	must(t, err)
	defer feed.Close()
	held := holdUp(feed)
	sequence := send(t, b, 1, nil)
	defer time.AfterFunc(4*time.Second, func() { feed.inbox <- <-held }).Stop()
	if batch, err := feed.Read(t.Context(), make([]events.Message, 0, 1)); err != nil || batch[0].Sequence != sequence {
		t.Errorf("got %+v, %v", batch, err)
	}
}

func TestASilentConsumerThatWillNeverSendIsGivenUpSoon(t *testing.T) {
	t.Parallel()
	for want, harm := range map[string]func(*testing.T, *Feed){
		"consumer not found": func(t *testing.T, f *Feed) { must(t, f.js.DeleteConsumer(t.Context(), RawStream, f.consumer)) },
		"it has no pull":     func(_ *testing.T, f *Feed) { f.outstanding = f.pull },
		"disconnected":       func(t *testing.T, f *Feed) { must(t, f.nc.ForceReconnect()) },
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			b, raw := start(t)
			feed, err := b.OpenFeed(t.Context(), nil, raw.Last)
			must(t, err)
			defer feed.Close()
			holdUp(feed)
			harm(t, feed)
			if _, err := feed.Read(t.Context(), make([]events.Message, 0, 1)); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestAScanOutlastsTheLossOfItsFirstPull(t *testing.T) {
	t.Parallel()
	b, _ := start(t)
	sent := []uint64{send(t, b, 1, nil), send(t, b, 2, nil)}
	raw, err := b.Raw(t.Context())
	must(t, err)
	opened := 0
	open := func() (*Feed, error) {
		feed, err := b.OpenFeed(t.Context(), nil, 0)
		opened++
		if err == nil && opened == 1 {
			feed.outstanding = feed.pull
		}
		return feed, err
	}
	var got []uint64
	for msg, err := range scanFeeds(t.Context(), raw, open) {
		must(t, err)
		got = append(got, msg.Sequence)
	}
	if !slices.Equal(got, sent) {
		t.Errorf("got %v, want %v", got, sent)
	}
}

func TestAnIdleFeedEndsAsSoonAsItsConnectionIsReplaced(t *testing.T) {
	t.Parallel()
	b, raw := start(t)
	feed, err := b.OpenFeed(t.Context(), nil, raw.Last)
	must(t, err)
	defer feed.Close()
	feed.idleFor = time.Hour
	must(t, feed.refill())
	must(t, feed.nc.ForceReconnect())
	ctx, cancel := context.WithTimeout(t.Context(), idleHeartbeat)
	defer cancel()
	if _, err := feed.Read(ctx, make([]events.Message, 0, 1)); !errors.Is(err, nats.ErrDisconnected) || feed.heartbeat != idleHeartbeat {
		t.Errorf("got %v, with a heartbeat every %s", err, feed.heartbeat)
	}
}
