package loaders

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"time"

	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/iterate"
	"github.com/sinkworker/sinkworker/internal/partition"
)

// SetAside is an event that a loader has given up on.
type SetAside struct {
	// Location is empty if the event is about no partition.
	partition.Location
	// Completion is the event's subject, if it is a run's completion.
	Completion string    `json:"completion,omitempty"`
	Time       time.Time `json:"set_aside_at"`
	Deliveries uint64    `json:"deliveries"`
	Reason     string    `json:"reason"`

	at events.Mark
}

// Name says what the event is about.
func (s SetAside) Name() string { return cmp.Or(s.Path, s.Completion, "unknown") }

func setAside(ctx context.Context, b *broker.Broker, loader string) iter.Seq2[SetAside, error] {
	kept := iterate.Only(advisories(ctx, b, loader, 1), func(a advisory) bool { return !a.byStream() })
	return iterate.OneByOne(kept, func(a advisory) (SetAside, error) {
		about, cause, err := a.explain(ctx, b)
		entry := SetAside{Completion: about.completion, Time: a.Time, Deliveries: a.Deliveries, Reason: cmp.Or(cause, "no reason was given"), at: a.at}
		if about.id != (partition.ID{}) {
			entry.Location = partition.Locate(about.id)
		}
		return entry, err
	})
}

// ListSetAside yields what a loader has set aside of a selection, oldest first.
func ListSetAside(ctx context.Context, b *broker.Broker, loader string, sel partition.Selection) iter.Seq2[SetAside, error] {
	return func(yield func(SetAside, error) bool) {
		if err := checkSetAside(ctx, b, loader, sel); err != nil {
			yield(SetAside{}, err)
			return
		}
		iterate.Only(setAside(ctx, b, loader), func(entry SetAside) bool { return sel == partition.Selection{} || sel.Matches(entry.ID) })(yield)
	}
}

// checkSetAside checks the loader's name and the selection.
func checkSetAside(ctx context.Context, b *broker.Broker, loader string, sel partition.Selection) error {
	if sel.WantsLatest() {
		return errors.New("the latest run is not known, which takes a store that has a partition of the selection; give the run's ID")
	}
	if err := sel.Validate(); err != nil {
		return err
	}
	_, err := Find(ctx, b, loader)
	return err
}

// DropSetAside forgets what a loader has set aside of a selection, and says how many
// entries that was.
func DropSetAside(ctx context.Context, b *broker.Broker, loader string, sel partition.Selection) (dropped int, _ error) {
	for entry, err := range ListSetAside(ctx, b, loader, sel) {
		if err == nil {
			err = removeAdvisory(ctx, b, entry.at)
		}
		if err != nil {
			return dropped, err
		}
		dropped++
	}
	return dropped, nil
}
