package admin

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/sinkworker/sinkworker/internal/describe"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink"
)

// Announcement is the data of an event that was published or, with Damage, the reason
// why a partition was passed over.
type Announcement struct {
	ID     partition.ID
	Data   events.Finalized
	Damage error
}

// Announce publishes the finalized events of the partitions that sel picks again or,
// with latest, only that of each key's last run.
func (s System) Announce(ctx context.Context, sel partition.Selection, latest bool) iter.Seq2[Announcement, error] {
	prepared := overlap(ctx, Finalized(ctx, s.Sink, sel, latest), s.prepareAnnouncement)
	return oneByOne(prepared, func(next Announcement) (Announcement, error) {
		if next.Damage != nil {
			return next, nil
		}
		if err := s.Broker.Republish(ctx, events.NewFinalized(next.Data, time.Now())); err != nil {
			return next, fmt.Errorf("announcing %s: %w", next.ID, err)
		}
		return next, nil
	})
}

func (s System) prepareAnnouncement(ctx context.Context, folder sink.Folder) (Announcement, error) {
	next := Announcement{ID: folder.ID}
	reader, err := s.Sink.OpenPartition(ctx, folder.ID)
	if err == nil {
		next.Data, err = describe.Finalized(ctx, reader)
	}
	if errors.Is(err, sink.ErrDamaged) {
		next.Damage = err
		return next, nil
	}
	return next, err
}
