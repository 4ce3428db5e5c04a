package ops

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/deadletter"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/iterate"
	"github.com/sinkworker/sinkworker/internal/loaders"
	"github.com/sinkworker/sinkworker/internal/parking"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/query"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// This file removes the traces of deleted partitions that lie outside their own files.

// erase also does so for targets that were deleted long ago, or pruned. It returns what the store refuses alone.
func (d *deletion) erase(ctx context.Context, targets []query.Target) (left []query.Target, _ error) {
	var ids []partition.ID
	for _, t := range targets {
		if t.IsPartition() {
			ids = append(ids, t.ID)
		}
	}
	if err := d.Sink.EraseScratch(ctx, ids, d.began); err != nil {
		return nil, fmt.Errorf("erasing from scratch: %w", err)
	}
	left, err := d.eraseMisaddressed(ctx)
	if err != nil {
		return left, fmt.Errorf("erasing from %s: %w", broker.RawStream, err)
	}
	deleted := setOf(ids)
	// A rejected subject may be no partition's, and still be the customer's.
	isErased := func(id partition.ID) bool { return deleted[id] || id.Validate() != nil && d.Selection.Matches(id) }
	// An entry that a loader has set aside may name its partition only through its event.
	if err := loaders.DropErased(ctx, d.Broker, isErased); err != nil {
		return left, fmt.Errorf("erasing from %s: %w", broker.SetAsideStream, err)
	}
	if err := d.eraseEvents(ctx, isErased); err != nil {
		return left, fmt.Errorf("erasing from %s: %w", broker.EventsStream, err)
	}
	uploads, err := d.eraseUploads(ctx)
	return append(left, uploads...), errors.Join(err, loaders.EraseReasons(ctx, d.Broker, isErased))
}

// eraseUploads removes the parts of files that dead workers had begun to send.
func (d *deletion) eraseUploads(ctx context.Context) (left []query.Target, _ error) {
	bucket, ok := d.Sink.Store.(store.Uploader)
	if !ok {
		return nil, nil
	}
	names, err := bucket.Uploading(ctx)
	if err != nil {
		return nil, err
	}
	names = slices.DeleteFunc(names, func(name string) bool { return !mayHold(name, d.Selection) })
	refused, err := tryEach(ctx, d.Sink.Store, names, bucket.AbortUploads)
	for _, upload := range refused {
		left = append(left, leftOver(upload.item, upload.err))
	}
	return left, err
}

// leftOver returns the target that stands for a trace which the store will not remove.
func leftOver(name string, why error) query.Target {
	return query.Target{Location: partition.Location{Path: name}, Problem: why.Error()}
}

// eraseMisaddressed removes the selection's messages whose subjects are invalid, as when a customer
// ID has hyphens. No ending keeps a worker from making dead letters of those.
func (d *deletion) eraseMisaddressed(ctx context.Context) (left []query.Target, _ error) {
	found, err := d.Broker.Misaddressed(ctx, d.Selection)
	if err == nil && len(found) > 0 {
		if err = d.awaitHandled(ctx, maps.Values(found)); err == nil {
			err = d.checkHistory(ctx)
		}
	}
	if err != nil {
		return nil, err
	}
	for subject, last := range found {
		if err := d.Broker.PurgeSubject(ctx, subject, last); err != nil {
			return nil, err
		}
	}
	letters, err := d.lettersOf(ctx, d.Selection)
	if err != nil {
		return nil, err
	}
	misaddressed := slices.DeleteFunc(slices.Concat(slices.Collect(maps.Values(letters))...), func(letter events.LetterSummary) bool {
		_, _, invalid := events.ParseSubject(letter.Subject)
		return invalid == nil
	})
	refused, err := tryEach(ctx, d.Sink.Store, misaddressed, deadletter.New(d.Broker, d.Sink.Store).Erase)
	for _, letter := range refused {
		left = append(left, leftOver(fmt.Sprint("dead letter ", letter.item.Sequence), letter.err))
	}
	return left, err
}

// eraseEvents removes finalized events, which have metadata, and rejected ones, which may quote a
// row. The ledger takes them in first, or it would take the holes for a loss.
func (d *deletion) eraseEvents(ctx context.Context, isErased func(partition.ID) bool) error {
	stream, err := d.Broker.EventStream(ctx)
	if err != nil {
		return err
	}
	if err := d.recorder.CopyEvents(ctx); err != nil {
		return err
	}
	anyCustomer := d.Selection.Selector // An event's subject lacks an invalid customer ID.
	anyCustomer[partition.CustomerID] = ""
	candidates := iterate.Concat(
		d.Broker.Events(ctx, events.TypeFinalized.Filter(d.Selection.Selector), 1, stream.Last),
		d.Broker.Events(ctx, events.TypeRejected.Filter(anyCustomer), 1, stream.Last),
		d.directEvents(ctx, stream.Last))
	doomed := iterate.Only(candidates, func(stored events.Stored) bool {
		event, _ := events.ParseEvent(stored.Body) // What is no event has no partition.
		return event.Finalized != nil && isErased(event.Finalized.ID) || event.Rejected != nil && d.Selection.Matches(event.Rejected.AsMeant())
	})
	_, err = iterate.Collect(iterate.Overlap(ctx, doomed, func(ctx context.Context, stored events.Stored) (struct{}, error) {
		return struct{}{}, d.Broker.Handle(broker.EventsStream).Delete(ctx, stored.Sequence)
	}))
	return err
}

// directEvents yields those that were sent to one loader. Their subjects name no partition and a
// new loader gets very many, so it reads the stream in bulk from the first of them on.
func (s System) directEvents(ctx context.Context, last uint64) iter.Seq2[events.Stored, error] {
	for first, err := range s.Broker.Events(ctx, events.DirectPrefix+"*", 1, last) {
		if err != nil {
			return iterate.Failure[events.Stored](err)
		}
		isDirect := func(stored events.Stored) bool { return strings.HasPrefix(stored.Subject, events.DirectPrefix) }
		return iterate.Only(s.Broker.AllEvents(ctx, first.Sequence, last), isDirect)
	}
	return iterate.Each[events.Stored](nil)
}

// mayHold reports whether a file may have rows or metadata of a selection. Any dead letter may.
func mayHold(name string, sel partition.Selection) bool {
	id, found := partitionOf(name)
	return found && sel.Matches(id) || deadletter.IsFile(name)
}

// partitionOf returns the partition whose rows or metadata a file may hold.
func partitionOf(name string) (partition.ID, bool) {
	dir := path.Dir(name)
	if flat, staged := strings.CutPrefix(dir, "_staging/"); staged {
		return partition.ParseFlatPath(flat)
	}
	if id, parked := parking.PartitionOf(name); parked {
		return id, true
	}
	id, err := partition.ParsePath(dir)
	return id, err == nil
}
