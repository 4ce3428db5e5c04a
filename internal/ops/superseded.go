package ops

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"
	"unique"

	"github.com/sinkworker/sinkworker/internal/ledger"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/query"
	"github.com/sinkworker/sinkworker/internal/sink"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// This file is how a prune finds its targets. It changes nothing.

// keyRuns is a key's folders, in ascending order of run. With no key, it is one folder that has a
// problem, and whose path is no partition's.
type keyRuns struct {
	partition.Key
	path string
	runs []*storedRun
	// latest is its latest standing run. spares is set if any run is to go for those, latest first.
	latest partition.RunID
	spares []partition.RunID
}

// storedRun is what a prune knows of one folder. A round holds very many, so it is small.
type storedRun struct {
	key *keyRuns
	Candidate
	// files is the names in the folder, joined by nameEnd.
	files unique.Handle[string]
	bytes int64
	// recorded means that the ledger has it as finalized, with those digests.
	recorded bool
	digests  [sha256.Size]byte
	// prunedFor is set if it is to go.
	prunedFor partition.RunID
	why       Why
	problem   error
}

const nameEnd = "\x00"

func (r *storedRun) id() partition.ID { return partition.ID{Key: r.key.Key, RunID: r.Run} }

func (r *storedRun) goes() bool { return r.prunedFor != "" && r.problem == nil }

// isStanding reports whether it is finalized, and no deletion of it is on record.
func (r *storedRun) isStanding() bool {
	return r.why != NotFinalized && r.why != BeingDeleted && !r.Finalized.IsZero()
}

// folder returns it as it was listed, but with the size of all its files given to the first.
func (r *storedRun) folder() sink.Folder {
	folder := sink.Folder{Path: r.id().Path(), ID: r.id()}
	if r.files == (unique.Handle[string]{}) {
		return folder
	}
	for name := range strings.SplitSeq(r.files.Value(), nameEnd) {
		folder.Files = append(folder.Files, sink.File{Name: name, Modified: r.Finalized})
	}
	folder.Files[0].Size = r.bytes
	return folder
}

func sizeOf(files []sink.File) (size int64) {
	for _, file := range files {
		size += file.Size
	}
	return size
}

func (r *storedRun) victim() *victim {
	folder := r.folder()
	at := partition.Location{ID: folder.ID, Path: folder.Path}
	return &victim{Target: query.Target{Location: at, Folder: folder, Remaining: r.key.latest}, spares: r.key.spares}
}

func (r *storedRun) describe() Pruned {
	p := Pruned{Location: partition.Locate(r.id()), Action: Stays, Why: r.why, PrunedFor: r.prunedFor, Bytes: r.bytes}
	if r.key.path != "" {
		p.Location = partition.Location{Path: r.key.path}
	}
	if r.problem != nil {
		p.Action, p.Problem = Failed, r.problem.Error()
	} else if r.goes() {
		p.Action = WouldPrune
	}
	return p
}

// rounds walks the store, and yields as many whole keys at a time as memory allows.
func (p *pruner) rounds(ctx context.Context) iter.Seq2[[]*keyRuns, error] {
	const roundSize = 1 << 16
	return func(yield func([]*keyRuns, error) bool) {
		var keys []*keyRuns
		var key *keyRuns
		held := 0
		for seen, err := range query.Search(ctx, p.Sink, p.Selection.AnyRun()) {
			switch {
			case err != nil:
				yield(nil, err)
				return
			case seen.ID == partition.ID{}:
				if seen.Problem != nil {
					stray := &keyRuns{path: seen.Path}
					stray.add(seen)
					keys = append(keys, stray)
				}
				continue
			case key != nil && key.Key == seen.ID.Key:
			case held >= roundSize:
				if !yield(keys, nil) {
					return
				}
				keys, held = nil, 0
				fallthrough
			default:
				key = &keyRuns{Key: seen.ID.Key}
				keys = append(keys, key)
			}
			key.add(seen)
			held++
		}
		yield(keys, nil)
	}
}

func (k *keyRuns) add(seen query.Sighting) {
	names := make([]string, len(seen.Files))
	for i, file := range seen.Files {
		names[i] = file.Name
	}
	run := &storedRun{
		key: k, Candidate: Candidate{Run: unique.Make(seen.ID.RunID).Value(), Finalized: seen.FinalizedAt()},
		files: unique.Make(strings.Join(names, nameEnd)), bytes: sizeOf(seen.Files), problem: seen.Problem,
	}
	if seen.Problem == nil && !seen.Finalized() {
		run.why = NotFinalized
	}
	k.runs = append(k.runs, run)
}

// lookUp adds what the ledger says. Most keys of an old store have one run, which needs no look.
func (p *pruner) lookUp(ctx context.Context, keys []*keyRuns) error {
	var runs []*storedRun
	for _, key := range keys {
		for _, run := range key.runs {
			if len(key.runs) > 1 || p.begun[run.id()] {
				runs = append(runs, run)
			}
			delete(p.begun, run.id())
		}
	}
	if len(runs) == 0 {
		return nil
	}
	view, err := p.viewLedger(ctx)
	if err != nil {
		return err
	}
	slices.SortStableFunc(runs, byRun)
	for some := range slices.Chunk(runs, 2*batchSize) {
		ids := make([]partition.ID, len(some))
		for i, run := range some {
			ids[i] = run.id()
		}
		entries, err := view.Find(ctx, ids)
		if err != nil {
			return err
		}
		for i, run := range some {
			run.takeIn(entries[ids[i]], p.Selection.Matches(ids[i]))
		}
	}
	return nil
}

// viewLedger returns all of the ledger. Only a prune that acts may bring its index up to date.
func (p *pruner) viewLedger(ctx context.Context) (*ledger.View, error) {
	if p.Act {
		return p.deletion.ledger.View(ctx)
	}
	view, err := ledger.Open(ctx, p.Sink.Store)
	if err == nil && !view.Whole() {
		err = errors.New("the ledger's index is behind its files; run this again once a worker has rebuilt it")
	}
	return view, err
}

func (r *storedRun) takeIn(e ledger.Entry, selected bool) {
	switch {
	case e.Action == ledger.Deleted && e.PrunedFor != "" && selected:
		r.why, r.prunedFor, r.Finalized = Superseded, e.PrunedFor, time.Time{}
	case e.Action == ledger.Deleted:
		r.why = BeingDeleted
	case e.Action == ledger.Finalized:
		r.recorded, r.Rows, r.Finalized = true, e.RecordCount, e.Time
		r.digests = digestsOf(e.PayloadSHA256, e.MetadataSHA256)
	}
}

// judge gives each of a key's runs its reason. It fails only with the whole store.
func (p *pruner) judge(ctx context.Context, key *keyRuns) (*keyRuns, error) {
	var standing, going, spared []*storedRun
	for _, run := range key.runs {
		switch {
		case run.isStanding():
			standing = append(standing, run)
		case run.goes() && run.bytes > 0: // An earlier prune has left rows, which may now be the best there are.
			going = append(going, run)
		case run.why == NotFinalized && run.recorded:
			if err := p.blame(ctx, run, p.checkFinalizedSince(ctx, run)); err != nil {
				return nil, err
			}
		}
	}
	candidates := make([]Candidate, len(standing))
	for i, run := range standing {
		if !run.recorded && len(standing) > 1 {
			if err := p.blame(ctx, run, p.countRows(ctx, run)); err != nil {
				return nil, err
			}
		}
		candidates[i], key.latest = run.Candidate, run.Run
	}
	for i, why := range slices.Backward(p.Judge(candidates, time.Now())) {
		run := standing[i]
		switch run.why = why; {
		case why.isReliedOn():
			spared = append(spared, run)
		case why == Superseded && !p.Selection.Matches(run.id()):
			run.why = NotSelected
		case why == Superseded:
			going = append(going, run)
		}
	}
	if len(going) == 0 {
		return key, nil
	}
	for _, run := range spared {
		if err := p.blame(ctx, run, p.checkWhole(ctx, run)); err != nil {
			return nil, err
		}
		key.spares = append(key.spares, run.Run)
	}
	doubt := slices.ContainsFunc(key.runs, func(r *storedRun) bool { return r.problem != nil })
	for _, run := range going {
		if doubt {
			run.why, run.prunedFor = KeyInDoubt, ""
		} else {
			run.prunedFor = cmp.Or(run.prunedFor, key.latest)
		}
	}
	return key, nil
}

// blame makes an error the run's problem, unless the whole store has failed. A run that another
// command has just deleted is no damage, and nothing to rely on either.
func (p *pruner) blame(ctx context.Context, run *storedRun, err error) error {
	if err != nil && !store.FailsAlone(ctx, p.Sink.Store, err) {
		return err
	}
	if errors.Is(err, sink.ErrNotFound) {
		err = errors.New("it has gone since it was listed; run this again")
	}
	if run.problem == nil {
		run.problem = err
	}
	return nil
}

// checkFinalizedSince is for a run that the ledger has, and that was listed without its metadata.
func (p *pruner) checkFinalizedSince(ctx context.Context, run *storedRun) error {
	_, err := p.Sink.OpenPartition(ctx, run.id())
	if errors.Is(err, sink.ErrNotFound) {
		return fmt.Errorf("%w: %s is missing", sink.ErrDamaged, partition.MetadataFile)
	}
	return err
}

func (p *pruner) countRows(ctx context.Context, run *storedRun) error {
	reader, err := p.Sink.OpenPartition(ctx, run.id())
	if err == nil {
		run.Rows = reader.Metadata().RecordCount
	}
	return err
}

// checkWhole reads all of a run, and compares it with its metadata and with the ledger.
func (p *pruner) checkWhole(ctx context.Context, run *storedRun) error {
	reader, err := p.Sink.OpenPartition(ctx, run.id())
	if err != nil {
		return err
	}
	for _, err := range reader.Rows(ctx) {
		if err != nil {
			return err
		}
	}
	files := sink.Files{PayloadSHA256: reader.Metadata().PayloadSHA256}
	if files.PayloadSHA256 == "" { // Another tool has written it.
		if files, err = reader.Files(ctx); err != nil {
			return err
		}
	}
	if run.recorded && run.digests != digestsOf(files.PayloadSHA256, reader.MetadataSHA256()) {
		return fmt.Errorf("%w: it has changed since the ledger recorded it", sink.ErrDamaged)
	}
	return nil
}

// digestsOf stands for the digests of a partition's two files, in a quarter of the memory.
func digestsOf(payload, metadata string) [sha256.Size]byte {
	return sha256.Sum256([]byte(payload + metadata))
}
