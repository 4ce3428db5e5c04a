package loaders

import (
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sinkworker/sinkworker/internal/sched"
)

func TestAHungOrStoppedLoaderIsOfConcernWithinMinutesAndABusyOneIsNot(t *testing.T) {
	now := time.Now()
	ago := func(d time.Duration) *time.Time { return new(now.Add(-d)) }
	for name, c := range map[string]struct {
		oldest, acknowledged *time.Time
		want                 string
	}{
		"hung on its first event":    {ago(6 * time.Minute), nil, "has acknowledged nothing for 6 min, and has 3 events pending"},
		"stopped during a backlog":   {ago(time.Hour), ago(7 * time.Minute), "has acknowledged nothing for 7 min, and has 3 events pending"},
		"working through a backlog":  {ago(time.Hour), ago(time.Second), ""},
		"just woken after a day off": {ago(time.Minute), ago(24 * time.Hour), ""},
	} {
		consumer := Consumer{ConsumerInfo: &jetstream.ConsumerInfo{TimeStamp: now, AckFloor: jetstream.SequenceInfo{Last: c.acknowledged}}}
		l := Loader{Pending: 3, OldestAge: sched.InSeconds(now.Sub(*c.oldest)), Stalled: consumer.stalled(*c.oldest)}
		if got := l.Concern(); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
