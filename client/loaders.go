package client

import (
	"context"
	"iter"
	"time"

	"github.com/sinkworker/sinkworker/internal/loaders"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/query"
)

// The methods in this file are an operator's. Those that only look need the credentials of
// a worker or an operator, and the others those of a worker.

type (
	// Loader is a durable subscription, in whatever language. It has a Name and Filters,
	// the counts Pending, Failing, SetAside and Missed, and the OldestAge in seconds and the
	// OldestPartition of its pending events. While it is Unchecked it may have missed more.
	Loader = loaders.Loader

	// SetAside is an event that a loader has given up on. It has the partition's ID and
	// Path, and the Time, the number of Deliveries and the loader's Reason.
	SetAside = loaders.SetAside

	// Retried is a SetAside with an Action: "retried", "passed_over" if the partition was
	// deleted and the loader takes no deletions, or "kept" with a Problem.
	Retried = loaders.Retried

	// Announcement is a partition's ID with the Data that was sent or, if it was passed
	// over, its Damage.
	Announcement = loaders.Announcement
)

// ErrNoLoader means that no loader of that name has subscribed.
var ErrNoLoader = loaders.ErrNoLoader

// Loaders describes every loader, in order of name.
func (c *Client) Loaders(ctx context.Context) ([]Loader, error) { return loaders.List(ctx, c.broker) }

// ListSetAside yields what a loader has set aside of a selection, oldest first. Without a store
// it cannot tell [LatestRun], and refuses that.
func (c *Client) ListSetAside(ctx context.Context, loader string, sel Selection) iter.Seq2[SetAside, error] {
	return loaders.ListSetAside(ctx, c.broker, loader, sel.internal())
}

// RetrySetAside gives a loader what it has set aside of a selection again, and says what
// became of each entry. An entry stays until the loader has settled its event.
func (c *Client) RetrySetAside(ctx context.Context, s *Sink, loader string, sel Selection) ([]Retried, error) {
	picked, err := c.latest(ctx, s, sel)
	if err != nil {
		return nil, err
	}
	var all []Retried
	for retried, err := range loaders.Retry(ctx, c.broker, s.sink, c.recipient(loader), picked) {
		if err != nil {
			return all, err
		}
		all = append(all, retried)
	}
	return all, nil
}

// DropSetAside forgets what a loader has set aside of a selection, and says how much. Like
// ListSetAside, it refuses [LatestRun].
func (c *Client) DropSetAside(ctx context.Context, loader string, sel Selection) (int, error) {
	return loaders.DropSetAside(ctx, c.broker, loader, sel.internal())
}

// RemoveLoader makes the broker forget a loader's place and what it has set aside. Stop it
// first, or it starts anew.
func (c *Client) RemoveLoader(ctx context.Context, loader string) error {
	return loaders.Remove(ctx, c.broker, loader)
}

// AnnounceTo sends one loader the events of the partitions in s that both
// sel and its own filter pick, and that were finalized at since or later. It sends them as
// it is ranged over, and an error ends it.
func (c *Client) AnnounceTo(ctx context.Context, s *Sink, loader string, sel Selection, since time.Time) iter.Seq2[Announcement, error] {
	picked, err := c.latest(ctx, s, sel)
	if err != nil {
		return func(yield func(Announcement, error) bool) { yield(Announcement{}, err) }
	}
	req := loaders.AnnounceRequest{Folders: query.Standing(ctx, s.sink, picked, false, since), To: new(c.recipient(loader))}
	return loaders.Announce(ctx, c.broker, s.sink, req)
}

func (c *Client) latest(ctx context.Context, s *Sink, sel Selection) (partition.Selection, error) {
	return query.System{Broker: c.broker, Sink: s.sink}.Latest(ctx, sel.internal())
}

func (c *Client) recipient(loader string) loaders.Recipient {
	return loaders.Recipient{Name: loader, Note: func(text string) { c.log.Info(text) }}
}
