// Package audit checks the store against the ledger, and each against itself. It changes nothing.
package audit

import (
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/iterate"
	"github.com/sinkworker/sinkworker/internal/parking"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/plan"
	"github.com/sinkworker/sinkworker/internal/query"
	"github.com/sinkworker/sinkworker/internal/sink"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// Soundness is the verdict on a folder of the store, or on a part of the ledger.
type Soundness string

// The verdicts.
const (
	Sound   Soundness = "ok"
	Damaged Soundness = "damaged"
	// Unfinished is a payload without metadata, which is no damage.
	Unfinished Soundness = "unfinished"
	// NotChecked could not be read, and Skipped is outside what was asked.
	NotChecked Soundness = "unchecked"
	Skipped    Soundness = "skipped"
)

// Standing is what the ledger has of a finalized partition.
type Standing string

// The standings. Unrecorded is no damage.
const (
	Recorded   Standing = "recorded"
	Unrecorded Standing = "unrecorded"
)

// Finding is the result of verifying one folder, or a problem with the ledger.
type Finding struct {
	Path     string    `json:"path"`
	Status   Soundness `json:"status"`
	Problems []string  `json:"problems,omitempty"`
	Ledger   Standing  `json:"ledger,omitempty"`
}

// Request says what to verify.
type Request struct {
	// Selection must have been through query.System.Latest if it wants the latest run.
	Selection partition.Selection
	// Head, unless empty, is a SHA-256 in lower case that a file of the chain must have.
	Head string
}

// Verify checks the ledger, reads each selected partition whole and compares the two, and
// last yields the recorded partitions that are missing, the damaged parked ones, and damaged plans.
// If the selection is only a prefix, it also reports the folders below that which are no partition's.
func Verify(ctx context.Context, s *sink.Site, req Request) iter.Seq2[Finding, error] {
	return func(yield func(Finding, error) bool) {
		// The ledger comes first: whatever it has by now is in the store.
		a, err := openAudit(ctx, s, req)
		if err != nil {
			yield(Finding{}, err)
			return
		}
		for _, part := range []iter.Seq2[Finding, error]{
			iterate.Each(a.findings), iterate.Overlap(ctx, a.folders(ctx), a.check), a.missing, damagedLogs(ctx, s, req.Selection), damagedPlans(ctx, s, req.Selection),
		} {
			for finding, err := range part {
				if !yield(finding, err) || err != nil {
					return
				}
			}
		}
	}
}

// suspect is a folder to check, with its record if it has one.
type suspect struct {
	query.Sighting
	record *record
}

// folders walks the store, and takes each partition's record out of the audit.
func (a *audit) folders(ctx context.Context) iter.Seq2[suspect, error] {
	return func(yield func(suspect, error) bool) {
		for folder, err := range query.Search(ctx, a.sink, a.sel) {
			next := suspect{Sighting: folder}
			if errors.Is(folder.Problem, sink.ErrUnreadable) {
				a.unlisted = append(a.unlisted, folder.Path)
			} else if r, ok := a.records[fingerprintOf(folder.Path)]; ok {
				delete(a.records, fingerprintOf(folder.Path))
				next.record = &r
			}
			if !yield(next, err) {
				return
			}
		}
	}
}

// check fails only if the whole store does.
func (a *audit) check(ctx context.Context, folder suspect) (Finding, error) {
	f := Finding{Path: folder.Path, Status: Sound}
	switch {
	case folder.record != nil:
		f.Ledger = Recorded
	case folder.Finalized():
		f.Ledger = Unrecorded
	}
	err := folder.Problem
	if !errors.Is(err, sink.ErrUnreadable) {
		f.Problems, err = a.problems(ctx, folder)
	}
	switch {
	case err != nil && !store.FailsAlone(ctx, a.sink.Store, err):
		return Finding{}, fmt.Errorf("%q: %w", folder.Path, err)
	case err != nil:
		f.Status, f.Problems = NotChecked, []string{err.Error()}
	case len(f.Problems) > 0:
		f.Status = Damaged
	case !folder.Finalized():
		f.Status = Unfinished
	}
	return f, nil
}

func (a *audit) problems(ctx context.Context, folder suspect) ([]string, error) {
	problems, err := a.sink.Verify(ctx, folder.Folder)
	if errors.Is(folder.Problem, query.ErrMisnamed) && problems == nil { // Its files were not listed.
		return []string{folder.Problem.Error()}, nil
	}
	switch r := folder.record; {
	case err != nil || r == nil:
		return problems, err
	case r.deleted:
		return append(problems, "the ledger records its deletion, and it still has files; run sinkworker delete on it again"), nil
	case !folder.Finalized():
		return append(problems, partition.MetadataFile+" is missing, and the ledger records the partition as finalized"), nil
	default:
		changes, err := r.compare(ctx, a.sink, folder.ID)
		if errors.Is(err, sink.ErrDamaged) {
			return problems, nil // They say so already.
		}
		return append(problems, changes...), err
	}
}

// damagedLogs yields a finding for each selected partition that has a damaged file of parked messages.
func damagedLogs(ctx context.Context, s *sink.Site, sel partition.Selection) iter.Seq2[Finding, error] {
	logs := iterate.Only(parking.List(ctx, s.Store), func(log *parking.Log) bool { return sel.Matches(log.Describe().ID) })
	findings := iterate.Overlap(ctx, logs, func(ctx context.Context, log *parking.Log) (Finding, error) {
		f := Finding{Path: log.Describe().ID.Path(), Status: Damaged}
		damaged, err := log.Sound(ctx, 0, func([]events.Message) bool { return true })
		for _, damage := range damaged {
			f.Problems = append(f.Problems, damage.Error())
		}
		if errors.Is(err, store.ErrNotFound) {
			return f, nil // A worker has just finished with it.
		}
		return f, err
	})
	return iterate.Only(findings, func(f Finding) bool { return f.Problems != nil })
}

// damagedPlans yields a finding for each plan of the selected runs that cannot be read, unless sel
// narrows the keys. A withdrawal is a remedy for damage, so nothing needs the keys after one.
func damagedPlans(ctx context.Context, s *sink.Site, sel partition.Selection) iter.Seq2[Finding, error] {
	runs := func(yield func(partition.RunID, error) bool) {
		if sel.AnyRun() != (partition.Selection{}) {
			return
		}
		if all, err := s.PlannedRuns(ctx); err != nil {
			yield("", err)
		} else {
			iterate.Each(all)(yield)
		}
	}
	selected := iterate.Only(runs, func(run partition.RunID) bool { return sel == sel.AnyRun() || sel == sel.InRun(run) })
	findings := iterate.Overlap(ctx, selected, func(ctx context.Context, run partition.RunID) (Finding, error) {
		summary, err := plan.Read(ctx, s, run)
		if err == nil && summary.Withdrawn == nil {
			_, err = plan.ReadKeys(ctx, s, run)
		}
		f := Finding{Path: partition.PlanOf(run).Path(), Status: NotChecked}
		switch {
		case !store.FailsAlone(ctx, s.Store, err):
			return f, err
		case errors.Is(err, plan.ErrNoPlan) && summary.Open():
			f.Status, err = Unfinished, errors.New("its metadata is missing; unless it is being stored, send the plan again")
		case errors.Is(err, plan.ErrDamaged), errors.Is(err, plan.ErrNoPlan):
			f.Status = Damaged
		}
		f.Problems = []string{err.Error()}
		return f, nil
	})
	return iterate.Only(findings, func(f Finding) bool { return f.Problems != nil })
}
