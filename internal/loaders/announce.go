package loaders

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/claim"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/iterate"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// Announcement is the data of an event that was published or, with Damage, the reason
// why a partition was passed over.
type Announcement struct {
	ID     partition.ID
	Data   events.Finalized
	Damage error
}

// AnnounceRequest says which finalized events to publish again, and to whom.
type AnnounceRequest struct {
	// Folders are those of the partitions. It is ranged over once the store is known to be the workers'.
	Folders iter.Seq2[sink.Folder, error]
	// To, if set, is the loader that the events are for. Its own filter applies too.
	To *Recipient
	// DryRun has nothing published.
	DryRun bool
}

// Announce publishes the finalized events of stored partitions again.
func Announce(ctx context.Context, b *broker.Broker, s *sink.Site, req AnnounceRequest) iter.Seq2[Announcement, error] {
	return onWorkersStore(ctx, b, s, func(yield func(Announcement, error) bool) {
		folders, publish := req.Folders, func(ctx context.Context, all []events.Event) error { return b.Resend(ctx, "", all) }
		if req.To != nil {
			line, err := openLine(ctx, b, *req.To, 0)
			if err != nil {
				yield(Announcement{}, err)
				return
			}
			folders = iterate.Only(folders, func(folder sink.Folder) bool { return line.loader.takes(events.TypeFinalized.Subject(folder.ID)) })
			publish = line.send
		}
		announce(ctx, s, folders, req.DryRun, publish)(yield)
	})
}

// onWorkersStore puts claim.Check before work.
func onWorkersStore[Item any](ctx context.Context, b *broker.Broker, s *sink.Site, work iter.Seq2[Item, error]) iter.Seq2[Item, error] {
	return func(yield func(Item, error) bool) {
		if err := claim.Check(ctx, b, s); err != nil {
			yield(*new(Item), err)
			return
		}
		work(yield)
	}
}

func announce(ctx context.Context, s *sink.Site, folders iter.Seq2[sink.Folder, error], dryRun bool, publish func(context.Context, []events.Event) error) iter.Seq2[Announcement, error] {
	if dryRun {
		return describeAll(ctx, s, folders)
	}
	chunks := iterate.Ahead(ctx, func(ctx context.Context) iter.Seq2[[]Announcement, error] {
		return iterate.Batches(describeAll(ctx, s, folders), chunk)
	})
	return iterate.Flatten(iterate.OneByOne(chunks, func(next []Announcement) ([]Announcement, error) {
		if err := store.Sound(s.Store); err != nil {
			return nil, err // The files that were read may not be on the disk.
		}
		var made []events.Event
		for _, a := range next {
			if a.Damage == nil {
				made = append(made, events.NewFinalized(a.Data, time.Now()))
			}
		}
		if err := publish(ctx, made); err != nil {
			return nil, fmt.Errorf("announcing from %s on: %w", next[0].ID, err)
		}
		return next, nil
	}))
}

// describeAll leaves out a partition that has been deleted since it was listed.
func describeAll(ctx context.Context, s *sink.Site, folders iter.Seq2[sink.Folder, error]) iter.Seq2[Announcement, error] {
	return iterate.Flatten(iterate.Overlap(ctx, folders, func(ctx context.Context, folder sink.Folder) ([]Announcement, error) {
		data, err := describe(ctx, s, folder.ID)
		if errors.Is(err, sink.ErrNotFound) {
			if deleted, _ := s.IsDeleted(ctx, folder.ID); deleted { // In doubt it is missing.
				return nil, nil
			}
		}
		if errors.Is(err, sink.ErrDamaged) {
			return []Announcement{{ID: folder.ID, Damage: err}}, nil
		}
		return []Announcement{{ID: folder.ID, Data: data}}, err
	}))
}
