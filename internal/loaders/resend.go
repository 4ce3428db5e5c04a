package loaders

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/ledger"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// This file is how a keeper sends loaders what they are owed.

const (
	// window is how many undelivered events a loader is given at most, so that new ones do not wait long behind them.
	window = 4096
	// chunk is how many events are made and published together.
	chunk = 128
	// patience is for how many intervals a loader that gets no further keeps its events from being
	// pushed out. Then they are owed to it like any others, or one that never comes back would starve the rest.
	patience = 40
)

var errUnconfirmed = errors.New("cannot tell where the events went")

// serve sends to the loaders that are asking.
func (r *round) serve(ctx context.Context) error {
	if len(r.loaders) == 0 {
		return nil
	}
	copied, _ := r.view.LastEvent(r.stream)
	needed := r.needed()
	space := roomIn(r.stream, min(needed, copied+1))
	// A long history must not keep a small debt waiting.
	slices.SortStableFunc(r.loaders, func(a, b *attended) int { return cmp.Compare(r.standing(a).Missed, r.standing(b).Missed) })
	for _, l := range r.loaders {
		switch {
		case l.consumer.awaitsDirect():
			cfg, _ := l.consumer.With(events.DirectSubject(l.consumer.Name))
			err := r.broker.UpdateConsumer(ctx, cfg)
			r.troubled(l.consumer.Name, err)
			r.busy = r.busy || err == nil
		case !l.asking || !l.isOwed() || l.consumer.NumPending > window/2:
		case r.accounts.SetAside.Full && !l.consumer.declares(StoresKey):
			// It would be in doubt again at once.
		case !space.left() && copied+1 < needed:
			r.busy = true
			return r.recorder.CopyEvents(ctx) // If it lost events, it would have to scan the store.
		default:
			for _, b := range l.Books {
				err := r.pay(ctx, l, b, &space)
				if errors.Is(err, errUnconfirmed) {
					r.accounts = nil
					return err
				}
				r.troubled(l.consumer.Name, err)
			}
		}
	}
	return nil
}

// needed returns the first sequence that the stream must keep for some loader.
func (r *round) needed() uint64 {
	needed := r.stream.Last + 1
	for _, l := range r.loaders {
		if r.scheduler.Now().Sub(l.working) > patience*r.interval {
			continue
		}
		needed = min(needed, l.floor+1)
		for _, b := range l.Books {
			for _, awaited := range b.Awaited {
				needed = min(needed, awaited.First)
			}
		}
	}
	return needed
}

// pay sends the start of what a book owes, as far as the room and the window allow.
func (r *round) pay(ctx context.Context, l *attended, b *book, space *room) error {
	for allowed, spent := window-int(l.consumer.NumPending), 0; len(b.Owed) > 0 && allowed > 0 && spent < roundEntries && space.left(); {
		sent := batch{stretch: b.Owed[0].firstFile(), First: r.stream.Last + 1, Resent: true, Direct: l.consumer.direct()}
		taken, cost, err := r.read(ctx, l, b, sent.stretch)
		if err != nil {
			return err
		}
		done, count, err := r.send(ctx, l, taken[:min(len(taken), allowed)], space)
		if err != nil {
			return err
		}
		if err := r.look(ctx); err != nil {
			return fmt.Errorf("%w: %w", errUnconfirmed, err)
		}
		sent.Count, sent.Last = count, r.stream.Last
		if done < len(taken) {
			sent.To = taken[done].at
		}
		// The count may not be exact, since a partition can have been deleted since it was made.
		owed := &b.Owed[0]
		owed.From, owed.Count = sent.To, owed.Count-min(owed.Count, count)
		if owed.From == owed.To {
			b.Owed = b.Owed[1:]
		}
		b.await(sent, l.floor)
		allowed, spent, r.busy = allowed-done, spent+cost, true
	}
	return nil
}

// send publishes entries' events while there is room. It returns how many entries are done, and
// how many of those had an event to send.
func (r *round) send(ctx context.Context, l *attended, entries []entry, space *room) (done int, count uint64, _ error) {
	deleting, err := r.deletions(ctx)
	if err != nil {
		return 0, 0, err
	}
	for next := range slices.Chunk(entries, chunk) {
		if !space.left() {
			break
		}
		made := make([]events.Event, len(next))
		err := inParallel(ctx, r.scheduler, len(next), func(ctx context.Context, i int) (err error) {
			made[i], err = r.eventFor(ctx, l, next[i], deleting[next[i].ID])
			return err
		})
		if err != nil {
			return 0, 0, err
		}
		if full := slices.IndexFunc(made, func(event events.Event) bool { return event.ID != "" && !space.take(event) }); full >= 0 {
			made = made[:full]
		}
		done += len(made)
		made = slices.DeleteFunc(made, func(event events.Event) bool { return event.ID == "" })
		count += uint64(len(made))
		if err := store.Sound(r.sink.Store); err != nil {
			return 0, 0, err // The files that were read may not be on the disk.
		}
		if err := r.broker.Resend(ctx, l.consumer.recipient(), made); err != nil {
			return 0, 0, err
		}
	}
	return done, count, nil
}

// eventFor makes an entry's event again. It has no ID if the loader no longer needs it.
func (r *round) eventFor(ctx context.Context, l *attended, e entry, deleting bool) (events.Event, error) {
	switch {
	case e.run != nil:
		return events.NewRun(*e.run), nil
	case e.Action == ledger.Deleted:
		return deletedEvent(ctx, r.sink, r.view, e.Entry)
	}
	if spared, err := r.isSuperseded(ctx, l, e); err != nil || spared {
		return events.Event{}, err
	}
	data, err := describe(ctx, r.sink, e.ID)
	if err != nil && !store.FailsAlone(ctx, r.sink.Store, err) {
		return events.Event{}, err
	}
	if err != nil || deleting {
		if deleted, _ := r.sink.IsDeleted(ctx, e.ID); deleted { // In doubt it is sent.
			return events.Event{}, nil
		}
	}
	if err != nil {
		data = recorded(r.sink, e.Entry)
	}
	return events.NewFinalized(data, e.Time), nil
}

func describe(ctx context.Context, s *sink.Site, id partition.ID) (events.Finalized, error) {
	reader, err := s.OpenPartition(ctx, id)
	if err != nil {
		return events.Finalized{}, err
	}
	return reader.Describe(ctx)
}

// recorded is what the ledger alone says of a partition that cannot be read. Its loader then fails
// on it for all to see, and the others do not wait.
func recorded(s *sink.Site, e ledger.Entry) events.Finalized {
	return events.Finalized{
		ID: e.ID, Path: e.Path(), RecordCount: e.RecordCount, PayloadBytes: e.PayloadBytes, PayloadSHA256: e.PayloadSHA256,
		PayloadURI:  s.Store.URI(e.Path() + "/" + partition.PayloadFile + s.Compression().Suffix()),
		MetadataURI: s.Store.URI(e.Path() + "/" + partition.MetadataFile), MetadataSHA256: e.MetadataSHA256,
		Metadata: json.RawMessage("{}"), MetadataOmitted: true,
	}
}

// deletedEvent makes a deletion's event again, with the key's latest run as it is now.
func deletedEvent(ctx context.Context, s *sink.Site, view *ledger.View, e ledger.Entry) (_ events.Event, err error) {
	data := e.Deletion()
	data.LatestRunID, err = LatestRun(ctx, s, view, e.Key)
	return events.NewDeleted(data, e.Time), err
}

// LatestRun returns a key's highest run that is finalized and not being deleted, or nil. If the store
// refuses that one key, it goes by the ledger, which takes longer.
func LatestRun(ctx context.Context, s *sink.Site, view *ledger.View, key partition.Key) (*partition.RunID, error) {
	latest, err := latestStored(ctx, s, key)
	if !store.FailsAlone(ctx, s.Store, err) {
		return latest, err
	}
	latest = nil
	for e, err := range view.Entries(ctx, "") {
		if err != nil {
			return nil, err
		}
		if e.Key == key && e.Action == ledger.Finalized {
			latest = &e.RunID
		}
	}
	return latest, nil
}

func latestStored(ctx context.Context, s *sink.Site, key partition.Key) (*partition.RunID, error) {
	runs, err := s.ListPartitions(ctx, key)
	for _, run := range slices.Backward(runs) {
		if deleted, err := s.IsDeleted(ctx, partition.ID{Key: key, RunID: run}); !deleted || err != nil {
			return &run, err
		}
	}
	return nil, err
}
