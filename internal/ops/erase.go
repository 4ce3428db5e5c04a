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
	"github.com/sinkworker/sinkworker/internal/ledger"
	"github.com/sinkworker/sinkworker/internal/loaders"
	"github.com/sinkworker/sinkworker/internal/parking"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/query"
	"github.com/sinkworker/sinkworker/internal/sched"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// This file removes the traces of deleted partitions that lie outside their own files.

// erase also does so for targets that were deleted long ago, or pruned. It ends the deletion of
// each of the removed partitions that then has no trace left.
func (d *deletion) erase(ctx context.Context, targets []query.Target, removed []partition.ID) error {
	var ids []partition.ID
	for _, t := range targets {
		if t.IsPartition() {
			ids = append(ids, t.ID)
		}
	}
	if err := d.Sink.EraseScratch(ctx, ids, d.began); err != nil {
		return fmt.Errorf("erasing from scratch: %w", err)
	}
	if err := d.eraseMisaddressed(ctx); err != nil {
		return fmt.Errorf("erasing from %s: %w", broker.RawStream, err)
	}
	deleted := setOf(ids)
	// A rejected subject may be no partition's, and still be the customer's.
	isErased := func(id partition.ID) bool { return deleted[id] || id.Validate() != nil && d.Selection.Matches(id) }
	// An entry that a loader has set aside may name its partition only through its event.
	if err := loaders.DropErased(ctx, d.Broker, isErased); err != nil {
		return fmt.Errorf("erasing from %s: %w", broker.SetAsideStream, err)
	}
	if err := d.eraseEvents(ctx, isErased); err != nil {
		return fmt.Errorf("erasing from %s: %w", broker.EventsStream, err)
	}
	cleared, uploadsErr := d.eraseUploads(ctx, removed)
	if err := loaders.EraseReasons(ctx, d.Broker, isErased); err != nil {
		return errors.Join(uploadsErr, err)
	}
	return errors.Join(uploadsErr, d.Sink.Endings().EndDeletion(ctx, cleared...))
}

// eraseUploads removes the parts of files that dead workers had begun to send, and goes on past any
// that the store refuses alone. Even with an error, it returns those of ids that have none left.
func (d *deletion) eraseUploads(ctx context.Context, ids []partition.ID) (cleared []partition.ID, refusals error) {
	bucket, ok := d.Sink.Store.(store.Uploader)
	if !ok {
		return ids, nil
	}
	names, err := bucket.Uploading(ctx)
	if err != nil {
		return nil, err
	}
	type upload struct {
		name    string
		refusal error
	}
	abort := func(ctx context.Context, name string) (upload, error) {
		err := bucket.AbortUploads(ctx, name)
		if store.FailsAlone(ctx, d.Sink.Store, err) {
			return upload{name, err}, nil
		}
		return upload{}, err
	}
	names = slices.DeleteFunc(names, func(name string) bool { return !mayHold(name, d.Selection) })
	cleared = slices.Clone(ids)
	for tried, err := range iterate.Overlap(ctx, iterate.Each(names), abort) {
		if err != nil {
			return nil, errors.Join(refusals, err)
		}
		if tried.refusal != nil {
			owner, known := partitionOf(tried.name)
			cleared = slices.DeleteFunc(cleared, func(id partition.ID) bool { return id == owner || !known })
			refusals = errors.Join(refusals, tried.refusal)
		}
	}
	return cleared, refusals
}

// eraseMisaddressed removes the selection's messages whose subjects are invalid, as when a customer
// ID has hyphens. No ending keeps a worker from making dead letters of those.
func (d *deletion) eraseMisaddressed(ctx context.Context) error {
	found, err := d.Broker.Misaddressed(ctx, d.Selection)
	if err == nil && len(found) > 0 {
		if err = d.awaitHandled(ctx, maps.Values(found)); err == nil {
			err = d.checkHistory(ctx)
		}
	}
	if err != nil {
		return err
	}
	for subject, last := range found {
		if err := d.Broker.PurgeSubject(ctx, subject, last); err != nil {
			return err
		}
	}
	letters := deadletter.New(d.Broker, d.Sink.Store)
	left, err := d.lettersOf(ctx, d.Selection)
	for _, letter := range slices.Concat(slices.Collect(maps.Values(left))...) {
		if _, _, invalid := events.ParseSubject(letter.Subject); invalid != nil && err == nil {
			err = letters.Erase(ctx, letter)
		}
	}
	return err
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

// KeepsVersions reports whether the store is a bucket in which deleted files remain as earlier versions.
func (s System) KeepsVersions(ctx context.Context) (bool, error) {
	if bucket, ok := s.Sink.Store.(store.Versioned); ok {
		return bucket.KeepsVersions(ctx)
	}
	return false, nil
}

// DeleteVersions removes the earlier versions of the selected partitions that the ledger has as
// deleted: of their files, staged rows and parked messages. A dead letter's name does not say whose
// it is, so it removes those of every letter that is gone. It returns how many that was.
func (s System) DeleteVersions(ctx context.Context, sel partition.Selection) (deleted int, err error) {
	if keeps, err := s.KeepsVersions(ctx); err == nil && !keeps {
		return 0, nil
	}
	bucket := s.Sink.Store.(store.Versioned)
	dirs := []string{sel.Dir()}
	if sel.Dir() != "" {
		dirs = append(dirs, "_staging", store.PrivateDir)
	}
	listed := iterate.Expand(iterate.Each(dirs), func(dir string) iter.Seq2[store.Version, error] { return bucket.EarlierVersions(ctx, dir) })
	picked := iterate.Only(listed, func(v store.Version) bool { return mayHold(v.Name, sel) })
	for versions, err := range iterate.Batches(picked, 2*batchSize) {
		if err == nil {
			versions, err = s.withoutStanding(ctx, versions)
		}
		if err == nil {
			err = bucket.DeleteVersions(ctx, versions...)
		}
		if err != nil {
			return deleted, err
		}
		deleted += len(versions)
	}
	return deleted, nil
}

// withoutStanding leaves out the versions of partitions that are not on record as deleted.
func (s System) withoutStanding(ctx context.Context, versions []store.Version) ([]store.Version, error) {
	view, err := ledger.NewWriter(s.Sink.Store, sched.System{}).View(ctx)
	if err != nil {
		return nil, err
	}
	ids := make([]partition.ID, len(versions))
	for i, v := range versions {
		ids[i], _ = partitionOf(v.Name)
	}
	recorded, err := view.Find(ctx, ids)
	return slices.DeleteFunc(versions, func(v store.Version) bool {
		id, found := partitionOf(v.Name)
		return found && recorded[id].Action != ledger.Deleted
	}), err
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
