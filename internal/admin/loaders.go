package admin

import (
	"context"
	"errors"
	"fmt"

	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/partition"
)

// Loader is a durable subscription to events, in whatever language it was made.
type Loader struct {
	Name    string   `json:"name"`
	Filters []string `json:"filters"`
	// Pending counts the events that it has yet to acknowledge, delivered or not.
	Pending uint64 `json:"pending"`
	// OldestAge and OldestPartition, a path, are those of the first pending event.
	OldestAge       Seconds `json:"oldest_age_seconds"`
	OldestPartition string  `json:"oldest_partition,omitempty"`
	// Failing counts the pending events that have been delivered more than once.
	Failing uint64 `json:"failing"`
	// SetAside counts the events that it has given up on. They are not pending.
	SetAside uint64 `json:"set_aside"`
}

// Loaders describes every loader, in order of name.
func Loaders(ctx context.Context, b *broker.Broker) ([]Loader, error) {
	all, err := b.Loaders(ctx)
	if err != nil || len(all) == 0 {
		return nil, err
	}
	setAside, err := b.CountSetAside(ctx)
	if err != nil {
		return nil, err
	}
	var loaders []Loader
	for _, l := range all {
		loader, err := describeLoader(ctx, b, l)
		if err != nil {
			return nil, fmt.Errorf("loader %s: %w", l.Name, err)
		}
		loader.SetAside = setAside[l.Name]
		loaders = append(loaders, loader)
	}
	return loaders, nil
}

func describeLoader(ctx context.Context, b *broker.Broker, l broker.Loader) (Loader, error) {
	loader := Loader{
		Name: l.Name, Filters: l.OwnFilters(), Pending: l.NumPending + uint64(l.NumAckPending),
		Failing: uint64(min(l.NumRedelivered, l.NumAckPending)),
	}
	if loader.Pending == 0 {
		return loader, nil
	}
	oldest, err := b.OldestPending(ctx, l)
	if errors.Is(err, broker.ErrNoMessage) {
		return loader, nil // It has just expired.
	} else if err != nil {
		return loader, err
	}
	loader.OldestAge = inSeconds(l.TimeStamp.Sub(oldest.Stored))
	if oldest.ID != "" {
		loader.OldestPartition = oldest.Partition().Path()
	}
	return loader, nil
}

// LoadersStatus sums up the loaders.
type LoadersStatus struct {
	Count     int     `json:"count"`
	Pending   uint64  `json:"pending"`
	OldestAge Seconds `json:"oldest_age_seconds"`
	Failing   uint64  `json:"failing"`
	SetAside  uint64  `json:"set_aside"`
	// Error says why the rest is unknown.
	Error string `json:"error,omitempty"`
}

func surveyLoaders(ctx context.Context, b *broker.Broker) LoadersStatus {
	loaders, err := Loaders(ctx, b)
	if err != nil {
		return LoadersStatus{Error: err.Error()}
	}
	sum := LoadersStatus{Count: len(loaders)}
	for _, l := range loaders {
		sum.Pending += l.Pending
		sum.OldestAge = max(sum.OldestAge, l.OldestAge)
		sum.Failing += l.Failing
		sum.SetAside += l.SetAside
	}
	return sum
}

// RemoveLoader makes the broker forget a loader and what it has set aside. If the loader
// is running, or is started again, it begins anew from the oldest event that is kept.
func RemoveLoader(ctx context.Context, b *broker.Broker, name string) error {
	if _, err := DropSetAside(ctx, b, name, partition.Selection{}); err != nil {
		return err
	}
	return b.DeleteLoader(ctx, name)
}

// TendLoaders does for each loader what its program may not know to do: it settles the
// failing events of deleted partitions, and gives a widened loader its own filters back
// once it has had its direct events. Any number of workers may call it at once.
func TendLoaders(ctx context.Context, b *broker.Broker) error {
	loaders, err := b.Loaders(ctx)
	for _, l := range loaders {
		err = errors.Join(err, narrowIfServed(ctx, b, l), passOverDeleted(ctx, b, l))
	}
	return err
}

func narrowIfServed(ctx context.Context, b *broker.Broker, l broker.Loader) error {
	if !l.Widened() || l.InUseBySender() {
		return nil
	}
	if waiting, err := b.HasDirectEvents(ctx, l); waiting || err != nil {
		return err
	}
	return b.Narrow(ctx, l)
}

// passOverDeleted starts from the deletions, since the broker does not say which events
// are failing. A deletion comes after the events that it settles, so none lies before the
// loader's oldest.
func passOverDeleted(ctx context.Context, b *broker.Broker, l broker.Loader) error {
	if l.NumRedelivered == 0 || l.NumAckPending == 0 || !l.SettlesSingly() {
		return nil
	}
	deleted := map[partition.ID]bool{}
	for deletion, err := range b.KeptEvents(ctx, events.TypeDeleted.Filter(partition.Selector{}), l.AckFloor.Stream) {
		if err != nil {
			return err
		}
		if deletion.ID != "" {
			deleted[deletion.Partition()] = true
		}
	}
	if len(deleted) == 0 {
		return nil
	}
	subjects := events.DirectSubjects(l.Name)
	for id := range deleted {
		if subject := events.TypeFinalized.Subject(id); l.Takes(subject) {
			subjects = append(subjects, subject)
		}
	}
	for _, subject := range subjects {
		for event, err := range b.KeptEvents(ctx, subject, l.AckFloor.Stream) {
			if event.Sequence > l.Delivered.Stream {
				break
			}
			if err == nil && event.Finalized != nil && deleted[event.Finalized.ID] {
				err = b.Acknowledge(ctx, l, event.Sequence)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}
