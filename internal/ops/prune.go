package ops

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/sinkworker/sinkworker/internal/iterate"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/query"
	"github.com/sinkworker/sinkworker/internal/sink"
)

// PruneRequest says which superseded runs to delete. The policy sees all runs of a key, even if
// the selection names one.
type PruneRequest struct {
	DeleteRequest
	Policy
	// Act has them deleted. Without it nothing changes.
	Act bool
}

// PruneAction is what Prune did with a run of a key.
type PruneAction string

// The actions.
const (
	Stays      PruneAction = "kept"
	WouldPrune PruneAction = "would_prune"
	WasPruned  PruneAction = "pruned"
	Failed     PruneAction = "failed"
)

// The reasons for which a run stays, besides those of a Policy.
const (
	NotSelected  Why = "not_selected"
	NotFinalized Why = "not_finalized"
	// BeingDeleted means that `delete` has begun on it, and is the one to finish.
	BeingDeleted Why = "being_deleted"
	// KeyInDoubt means that another run of its key has a Problem.
	KeyInDoubt Why = "key_in_doubt"
	// KeyChanged means that a run which was to stay has been deleted since it was checked.
	KeyChanged Why = "key_changed"
)

// Pruned is a folder that Prune has come upon, and what it did with it.
type Pruned struct {
	partition.Location
	Action PruneAction `json:"action"`
	Why    Why         `json:"why,omitempty"`
	// PrunedFor is the key's latest run, if this one goes.
	PrunedFor partition.RunID `json:"pruned_for,omitempty"`
	// Bytes is what its files take in the store.
	Bytes   int64  `json:"bytes"`
	Problem string `json:"problem,omitempty"`
}

// Prune deletes the runs that a policy finds superseded, and finishes what earlier prunes began.
// It yields every run of the selected keys. Whatever else is deleted meanwhile, a run goes only
// if those that stay for it are whole, and stand in the ledger at the moment when it is recorded.
func (s System) Prune(ctx context.Context, req PruneRequest) iter.Seq2[Pruned, error] {
	p, err := s.beginPrune(ctx, req)
	if err != nil {
		return iterate.Failure[Pruned](err)
	}
	return iterate.Concat(iterate.Expand(p.rounds(ctx), func(keys []*keyRuns) iter.Seq2[Pruned, error] { return p.round(ctx, keys) }), p.finishRest(ctx))
}

type pruner struct {
	System
	PruneRequest
	// deletion is nil unless the request is to act.
	deletion *deletion
	// begun has the selected partitions whose deletion is under way, until the walk comes upon them.
	begun map[partition.ID]bool
}

func (s System) beginPrune(ctx context.Context, req PruneRequest) (p *pruner, err error) {
	if err := errors.Join(req.Policy.Validate(), req.Selection.Validate()); err != nil {
		return nil, err
	}
	p = &pruner{System: s, PruneRequest: req}
	if req.Act {
		if p.deletion, err = s.beginDeletion(ctx, req.DeleteRequest, pruning); err != nil {
			return nil, err
		}
	}
	begun, err := s.Sink.Endings().Deleting(ctx)
	p.begun = setOf(slices.DeleteFunc(begun, func(id partition.ID) bool { return !req.Selection.Matches(id) }))
	return p, err
}

// round judges some keys and yields their runs. Those that it deletes come last.
func (p *pruner) round(ctx context.Context, keys []*keyRuns) iter.Seq2[Pruned, error] {
	return func(yield func(Pruned, error) bool) {
		if err := p.lookUp(ctx, keys); err != nil {
			yield(Pruned{}, err)
			return
		}
		var going, unrecorded []*storedRun
		for key, err := range iterate.Overlap(ctx, iterate.Each(keys), p.judge) {
			if err != nil {
				yield(Pruned{}, err)
				return
			}
			for _, run := range key.runs {
				if key.spares != nil && run.isStanding() && !run.recorded {
					unrecorded = append(unrecorded, run)
				}
				if run.goes() && p.Act {
					going = append(going, run)
				} else if !yield(run.describe(), nil) {
					return
				}
			}
		}
		p.remove(ctx, going, unrecorded)(yield)
	}
}

// remove deletes runs in the order of the ledger's index, so that each batch touches few of its
// pages. It first records what was there, which also makes the files of the runs that stay durable.
func (p *pruner) remove(ctx context.Context, going, unrecorded []*storedRun) iter.Seq2[Pruned, error] {
	if len(going) == 0 {
		return iterate.Each[Pruned](nil)
	}
	if _, err := p.deletion.ledger.Fill(ctx, p.Sink, iterate.OneByOne(iterate.Each(unrecorded), func(run *storedRun) (sink.Folder, error) { return run.folder(), nil })); err != nil {
		return iterate.Failure[Pruned](err)
	}
	slices.SortStableFunc(going, byRun)
	return func(yield func(Pruned, error) bool) {
		// As few batches as there can be, and of one size. Each is committed while the last is carried out.
		batches := (len(going) + batchSize - 1) / batchSize
		var committed batch
		for _, runs := range append(slices.Collect(slices.Chunk(going, (len(going)+batches-1)/batches)), nil) {
			var committing errgroup.Group
			next := victimsOf(runs)
			if len(next) > 0 {
				committing.Go(func() error { return p.deletion.commit(ctx, next) })
			}
			results, err := p.finish(ctx, committed)
			err = cmp.Or(err, committing.Wait())
			for _, result := range results {
				if !yield(result, nil) {
					return
				}
			}
			if err != nil {
				yield(Pruned{}, err)
				return
			}
			committed = next
		}
	}
}

func victimsOf(runs []*storedRun) batch {
	b := make(batch, len(runs))
	for i, run := range runs {
		b[i] = run.victim()
	}
	return b
}

func byRun(a, b *storedRun) int { return cmp.Compare(a.Run, b.Run) }

func (p *pruner) finish(ctx context.Context, b batch) ([]Pruned, error) {
	if len(b) == 0 {
		return nil, nil
	}
	if err := p.deletion.carryOut(ctx, b); err != nil {
		return nil, err
	}
	if err := p.Sink.Endings().EndDeletion(ctx, b.where(isDoomed).ids()...); err != nil {
		return nil, err
	}
	results := make([]Pruned, len(b))
	for i, v := range b {
		results[i] = Pruned{Location: v.Location, Action: WasPruned, Why: Superseded, PrunedFor: v.entry.PrunedFor, Bytes: sizeOf(v.Folder.Files), Problem: v.Problem}
		switch {
		case v.Problem != "":
			results[i].Action = Failed
		case !isDoomed(v):
			results[i].Action, results[i].Why = Stays, KeyChanged
		}
	}
	return results, nil
}

// finishRest finishes the earlier prunes that had got as far as removing their files.
func (p *pruner) finishRest(ctx context.Context) iter.Seq2[Pruned, error] {
	return func(yield func(Pruned, error) bool) {
		var keys []*keyRuns
		for _, id := range slices.SortedFunc(maps.Keys(p.begun), query.ByPath) {
			key := &keyRuns{Key: id.Key}
			key.runs = []*storedRun{{key: key, Candidate: Candidate{Run: id.RunID}}}
			keys = append(keys, key)
		}
		if err := p.lookUp(ctx, keys); err != nil {
			yield(Pruned{}, err)
			return
		}
		unfinished := iterate.Only(iterate.Each(keys), func(key *keyRuns) bool { return key.runs[0].goes() })
		going, err := iterate.Collect(iterate.Overlap(ctx, unfinished, func(ctx context.Context, key *keyRuns) (*storedRun, error) {
			left, err := p.Sink.ListPartitions(ctx, key.Key)
			if len(left) > 0 {
				key.latest = left[len(left)-1]
			}
			return key.runs[0], err
		}))
		switch {
		case err != nil:
			yield(Pruned{}, err)
		case p.Act:
			p.remove(ctx, going, nil)(yield)
		default:
			iterate.OneByOne(iterate.Each(going), func(run *storedRun) (Pruned, error) { return run.describe(), nil })(yield)
		}
	}
}
