package query

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"path"
	"slices"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/iterate"
	"github.com/sinkworker/sinkworker/internal/ledger"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/plan"
	"github.com/sinkworker/sinkworker/internal/sink"
	"github.com/sinkworker/sinkworker/internal/sink/endings"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// This file tells where planned runs stand.

// ThePlans is what an answer is without if a plan cannot be read.
const ThePlans = "plans"

// planReader compares plans with all that is finalized or deleted by now.
type planReader struct {
	sources
	unchecked gaps
	// recent has what the events say beyond the ledger, once it has been read. If the two
	// may lack something, as for credentials that may not read events, the store is asked.
	recent           []ledger.Entry
	hasRead, isWhole bool
}

func (s System) readPlans(ctx context.Context) (*planReader, error) {
	if s.Sink == nil {
		return nil, errors.New("plans are in the store, and there is none to ask")
	}
	if err := s.Sink.CheckPresent(ctx); err != nil {
		return nil, err
	}
	r := &planReader{sources: sources{System: s}}
	r.unchecked.try(ctx, "the ledger", func(ctx context.Context) (err error) {
		r.view, err = s.openLedger(ctx)
		return err
	})
	return r, ctx.Err()
}

// Plans returns all plans with their Counts, the newest first.
func (s System) Plans(ctx context.Context) ([]plan.Summary, []Unchecked, error) {
	r, err := s.readPlans(ctx)
	if err != nil {
		return nil, nil, err
	}
	all, err := r.list(ctx)
	if err == nil {
		all, err = r.count(ctx, all)
	}
	return all, r.unchecked, err
}

// list returns the plans, newest first. The open ones have no Counts.
func (r *planReader) list(ctx context.Context) ([]plan.Summary, error) {
	listing, err := plan.List(ctx, r.Sink, r.view)
	for _, cause := range listing.Unread {
		r.unchecked = append(r.unchecked, Unchecked{ThePlans, cause.Error()})
	}
	return listing.All(), err
}

// count gives the open plans their Counts. Of one whose keys cannot be read, none is known to be met.
func (r *planReader) count(ctx context.Context, plans []plan.Summary) ([]plan.Summary, error) {
	for i, summary := range plans {
		if !summary.Open() {
			continue
		}
		progress, err := plan.Open(ctx, r.Sink, summary)
		if store.FailsAlone(ctx, r.Sink.Store, err) {
			r.unchecked, plans[i].Counts = append(r.unchecked, Unchecked{ThePlans, err.Error()}), &events.Counts{Missing: summary.Planned}
			continue
		}
		if err == nil {
			err = r.catchUp(ctx, progress)
		}
		if err != nil {
			return nil, err
		}
		plans[i] = progress.Summary()
	}
	return plans, nil
}

// Plan returns a run's plan, and what has met each of its keys, or plan.ErrNoPlan.
func (s System) Plan(ctx context.Context, run partition.RunID) (*plan.Progress, []Unchecked, error) {
	r, err := s.readPlans(ctx)
	if err != nil {
		return nil, nil, err
	}
	summary, err := plan.Read(ctx, s.Sink, run)
	if err != nil {
		return nil, nil, err
	}
	progress, err := plan.Open(ctx, s.Sink, summary)
	if err == nil {
		err = r.catchUp(ctx, progress)
	}
	return progress, r.unchecked, err
}

// CompleteBefore returns the last run before another of which a pipeline has recorded that it is
// complete, or "". It reads no plan's keys.
func (s System) CompleteBefore(ctx context.Context, pipeline string, run partition.RunID) (before partition.RunID, err error) {
	r, err := s.readPlans(ctx)
	if err != nil {
		return "", err
	}
	plans, err := r.list(ctx)
	for _, summary := range plans {
		if summary.Pipeline == pipeline && summary.RunID < run && summary.Complete() {
			before = max(before, summary.RunID)
		}
	}
	return before, err
}

// LatestPlanned returns the run of the newest plan that is not withdrawn, of a pipeline or with "" of any.
func (s System) LatestPlanned(ctx context.Context, pipeline string) (partition.RunID, error) {
	r, err := s.readPlans(ctx)
	if err != nil {
		return "", err
	}
	listing, err := plan.List(ctx, s.Sink, r.view)
	if err := errors.Join(append(listing.Unread, err)...); err != nil {
		return "", fmt.Errorf("cannot tell which plan is the latest: %w", err)
	}
	for _, summary := range listing.All() {
		if summary.Withdrawn == nil && (pipeline == "" || summary.Pipeline == pipeline) {
			return summary.RunID, nil
		}
	}
	if pipeline == "" {
		return "", errors.New("no run has a plan yet, so none is the latest")
	}
	return "", unknownPipeline(pipeline)
}

func unknownPipeline(name string) error {
	return fmt.Errorf("pipeline %s %w; `sinkworker status` lists the pipelines", name, plan.ErrNoPlan)
}

// catchUp has progress take in all that meets its unmet keys.
func (r *planReader) catchUp(ctx context.Context, progress *plan.Progress) error {
	if r.view != nil {
		if err := progress.TakeRecorded(ctx, r.view); err != nil {
			return err
		}
	}
	if progress.Summary().Complete() {
		return nil
	}
	if !r.hasRead {
		r.hasRead, r.isWhole = true, r.readRecent(ctx)
	}
	for _, e := range r.recent {
		progress.Take(e)
	}
	if r.isWhole {
		return nil
	}
	return r.takeStored(ctx, progress)
}

// readRecent reports whether the ledger and the events since tell of every partition.
func (r *planReader) readRecent(ctx context.Context) bool {
	if r.Broker == nil || r.view == nil || !r.view.Complete() {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, sourcePatience)
	defer cancel()
	stream, err := r.Broker.EventStream(ctx)
	if err != nil {
		return false
	}
	var unbroken bool
	if r.recorded, unbroken = r.view.LastEvent(stream); unbroken {
		r.recent, err = r.unrecorded(ctx, partition.Selection{})
	}
	return unbroken && err == nil
}

// takeStored looks in the store for each unmet key.
func (r *planReader) takeStored(ctx context.Context, progress *plan.Progress) error {
	type sighted struct {
		entries []ledger.Entry
		// refusal is the trouble of one folder, which a parked partition's may have.
		refusal error
	}
	run := progress.Summary().RunID
	for found, err := range iterate.Overlap(ctx, byFolder(progress.Unmet()), func(ctx context.Context, keys []partition.Key) (sighted, error) {
		entries, err := r.stored(ctx, keys, run)
		if store.FailsAlone(ctx, r.Sink.Store, err) {
			return sighted{entries, err}, nil
		}
		return sighted{entries: entries}, err
	}) {
		if err != nil {
			return err
		}
		r.unchecked.try(ctx, "the folders of some keys", func(context.Context) error { return found.refusal })
		for _, e := range found.entries {
			progress.Take(e)
		}
	}
	// A deletion's ending is written before its files go, so this order misses none.
	deleted := r.Sink.Endings().List(ctx, partition.Selector{partition.Run: string(run)}, endings.Deletion)
	return readPast(deleted, func(e endings.Ending) { progress.Take(ledger.Entry{Action: ledger.Deleted, ID: e.ID, Time: e.Time}) })
}

// byFolder yields sorted keys in groups that differ only in their dates.
func byFolder(keys iter.Seq[partition.Key]) iter.Seq2[[]partition.Key, error] {
	return func(yield func([]partition.Key, error) bool) {
		var group []partition.Key
		var folder partition.Key
		for key := range keys {
			if folder.LogicalDate = key.LogicalDate; folder != key && group != nil {
				if !yield(group, nil) {
					return
				}
				group = nil
			}
			folder, group = key, append(group, key)
		}
		if group != nil {
			yield(group, nil)
		}
	}
}

// stored is storedOnward, with record counts, for keys that share a folder. It goes on past one that fails.
func (s System) stored(ctx context.Context, keys []partition.Key, run partition.RunID) (entries []ledger.Entry, failure error) {
	dates, err := s.Sink.Store.Subfolders(ctx, path.Dir(keys[0].Path()))
	if err != nil {
		return nil, err
	}
	for _, key := range keys {
		if _, present := slices.BinarySearch(dates, partition.LogicalDate.String()+"="+key.LogicalDate); !present {
			continue
		}
		onward, err := s.storedOnward(ctx, partition.ID{Key: key, RunID: run})
		entries, failure = append(entries, onward...), cmp.Or(failure, err)
	}
	for i, e := range entries {
		if reader, err := s.Sink.OpenPartition(ctx, e.ID); err == nil {
			entries[i].RecordCount = reader.Metadata().RecordCount
		} else if !errors.Is(err, sink.ErrNotFound) { // Otherwise it has just been deleted.
			failure = cmp.Or(failure, err)
		}
	}
	return entries, failure
}

// Unmet says, in order, what has become of each key that a plan lacks.
func (s System) Unmet(ctx context.Context, progress *plan.Progress) (iter.Seq[Whereabouts], []Unchecked, error) {
	run := progress.Summary().RunID
	q, err := s.open(ctx, partition.Selection{}.InRun(run), byRecord, holders, []reader{letters, ended, rejections})
	if err != nil {
		return nil, nil, err
	}
	known := map[partition.Key]Whereabouts{}
	for row, err := range q.sources.rows(ctx, iterate.Each[ledger.Entry](nil), q.leads.within(func(id partition.ID) bool { return progress.Lacks(id.Key) })) {
		if err != nil {
			return nil, nil, err
		}
		known[row.Key] = row.Whereabouts
	}
	return func(yield func(Whereabouts) bool) {
		for key := range progress.Unmet() {
			w, isKnown := known[key]
			if !isKnown {
				w = Judge(partition.ID{Key: key, RunID: run}, nil)
			}
			if !yield(w) {
				return
			}
		}
	}, q.Unchecked, nil
}
