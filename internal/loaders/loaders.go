// Package loaders is the subscriptions to events: where each stands, what it is owed, and what
// it has set aside. Its values are plain, and their JSON is what the commands print.
package loaders

import (
	"context"
	"fmt"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sched"
)

// Loader is a durable subscription to events, in whatever language it was made.
type Loader struct {
	Name    string   `json:"name"`
	Filters []string `json:"filters"`
	// Pending counts the events that it has yet to acknowledge, delivered or not.
	Pending uint64 `json:"pending"`
	// OldestAge and OldestPartition, a path, are those of the first pending event.
	OldestAge       sched.Seconds `json:"oldest_age_seconds"`
	OldestPartition string        `json:"oldest_partition,omitempty"`
	// Failing counts the pending events that have been delivered more than once.
	Failing uint64 `json:"failing"`
	// SetAside counts the events that it has given up on. They are not pending.
	SetAside uint64 `json:"set_aside"`
	// Missed counts the events that it is owed and that the stream has lost, until it has acknowledged them.
	Missed uint64 `json:"missed"`
	// Unchecked means that no worker has compared it with the whole ledger, so it may have missed more.
	Unchecked bool `json:"unchecked,omitempty"`
	// Stalled is for how long events have been pending and none has been acknowledged.
	Stalled time.Duration `json:"-"`
	// Asking means that a program is waiting for its events.
	Asking bool `json:"-"`
}

// A loader is of concern once it has stalled for hung, or an event has been pending for behind.
const hung, behind = 5 * time.Minute, 6 * time.Hour

// Concern says what is wrong with a loader, if anything.
func (l Loader) Concern() string {
	switch {
	case l.SetAside > 0:
		return "has set aside " + english.Plural(int(l.SetAside), "partition", "")
	case l.Missed > 0:
		return "has missed " + english.Plural(int(l.Missed), "event", "")
	case l.Failing > 0:
		return "is failing on " + english.Plural(int(l.Failing), "partition", "")
	case l.Stalled > hung:
		return "has acknowledged nothing for " + sched.Roughly(l.Stalled) + ", and has " + english.Plural(int(l.Pending), "event", "") + " pending"
	case l.OldestAge.Duration() > behind:
		return "is " + sched.Roughly(l.OldestAge.Duration()) + " behind"
	case l.Unchecked:
		return "may have missed events, since no worker has checked it"
	default:
		return ""
	}
}

// List describes every loader, in order of name.
func List(ctx context.Context, b *broker.Broker) ([]Loader, error) {
	if all, err := consumers(ctx, b); err != nil || len(all) == 0 {
		return nil, err
	}
	standings, _ := Check(ctx, b) // Without them all are unchecked.
	all, err := consumers(ctx, b) // Again, since the worker may have sent them more.
	if err != nil {
		return nil, err
	}
	setAside, err := describeSetAside(ctx, b)
	if err != nil {
		return nil, err
	}
	var loaders []Loader
	for _, l := range all {
		loader, err := describeLoader(ctx, b, l)
		if err != nil {
			return nil, fmt.Errorf("loader %s: %w", l.Name, err)
		}
		loader.SetAside = setAside.Counts[l.Name]
		loader.Missed, loader.Unchecked = standings[l.Name].Missed, !standings[l.Name].Checked
		loaders = append(loaders, loader)
	}
	return loaders, nil
}

func describeLoader(ctx context.Context, b *broker.Broker, l Consumer) (Loader, error) {
	loader := Loader{
		Name: l.Name, Filters: l.OwnFilters(), Pending: l.pending(),
		Failing: uint64(min(l.NumRedelivered, l.NumAckPending)), Asking: l.NumWaiting > 0 || l.PushBound,
	}
	if loader.Pending == 0 {
		return loader, nil
	}
	oldest, err := l.oldestPending(ctx, b)
	if err != nil || oldest.Sequence == 0 { // It may have just expired.
		return loader, err
	}
	loader.OldestAge, loader.Stalled = sched.InSeconds(l.TimeStamp.Sub(oldest.Time)), l.stalled(oldest.Time)
	if event, err := events.ParseEvent(oldest.Body); err == nil && event.Run == nil {
		loader.OldestPartition = event.Partition().Path()
	}
	return loader, nil
}

// stalled returns the time since the oldest pending event came, or since the last acknowledgement if that is later.
func (l Consumer) stalled(oldest time.Time) time.Duration {
	if last := l.AckFloor.Last; last != nil && last.After(oldest) {
		return l.TimeStamp.Sub(*last)
	}
	return l.TimeStamp.Sub(oldest)
}

// Summary sums up the loaders.
type Summary struct {
	Count     int           `json:"count"`
	Pending   uint64        `json:"pending"`
	OldestAge sched.Seconds `json:"oldest_age_seconds"`
	Failing   uint64        `json:"failing"`
	SetAside  uint64        `json:"set_aside"`
	Missed    uint64        `json:"missed"`
	// Unchecked counts the loaders that may have missed more.
	Unchecked int `json:"unchecked,omitempty"`
	// Error says why the rest is unknown.
	Error string `json:"error,omitempty"`
}

// Survey sums up the loaders, or says why it cannot.
func Survey(ctx context.Context, b *broker.Broker) Summary {
	loaders, err := List(ctx, b)
	if err != nil {
		return Summary{Error: err.Error()}
	}
	sum := Summary{Count: len(loaders)}
	for _, l := range loaders {
		sum.Pending += l.Pending
		sum.OldestAge = max(sum.OldestAge, l.OldestAge)
		sum.Failing += l.Failing
		sum.SetAside += l.SetAside
		sum.Missed += l.Missed
		if l.Unchecked {
			sum.Unchecked++
		}
	}
	return sum
}

// Remove makes the broker forget a loader and what it has set aside. If the loader
// is running, or is started again, it begins anew.
func Remove(ctx context.Context, b *broker.Broker, name string) error {
	if _, err := DropSetAside(ctx, b, name, partition.Selection{}); err != nil {
		return err
	}
	return broker.Explain(b.JetStream().DeleteConsumer(broker.OneRequest(ctx), broker.EventsStream, name))
}
