package plan

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"time"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/ledger"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink"
)

// Meets reports whether a partition's latest entry meets its key in a plan. The run's own does even
// if it is deleted, since it can never be sent again. A repair that is deleted has to be made anew.
//
// A later run counts only if its rows came after the planned run began. Otherwise one partition
// with a mistyped year would meet its key in every plan until then.
func Meets(e ledger.Entry, planned Summary) bool {
	if e.RunID <= planned.RunID {
		return e.RunID == planned.RunID
	}
	return e.Action == ledger.Finalized && partition.NewRunID(e.Time) >= min(planned.RunID, partition.NewRunID(planned.PlannedAt))
}

// Met is a planned key, and what has met it.
type Met struct {
	partition.Key
	// By is the run of the partition, or "" if there is none.
	By partition.RunID
	// Deleted is also set if the run is complete, and the repair that met the key is gone.
	Deleted bool
}

// Progress is a plan, and what is known to have met its keys. It takes nothing back, so it is for one look.
type Progress struct {
	planned Summary
	keys    *Keys
	counts  events.Counts
	// met has an index into ways for each key. The first way is not to be met.
	met  []uint32
	ways []Met
	// last is when the last key so far was met.
	last time.Time
}

// Open reads the keys of a plan. None is met yet.
func Open(ctx context.Context, s *sink.Site, planned Summary) (*Progress, error) {
	keys, err := ReadKeys(ctx, s, planned.RunID)
	if err != nil {
		return nil, err
	}
	dates := keys.values[partition.LogicalDate]
	return &Progress{
		planned: planned, keys: keys, met: make([]uint32, keys.Len()), ways: []Met{{}}, last: planned.PlannedAt,
		counts: events.Counts{Missing: keys.Len(), FirstDate: dates[0], LastDate: dates[len(dates)-1]},
	}, nil
}

// Summary returns the run's outcome if it had one, and otherwise where it stands by what has been taken in.
func (p *Progress) Summary() Summary {
	s := p.planned
	if s.Open() {
		s.Planned, s.Counts = p.keys.Len(), new(p.counts)
		if p.counts.Missing == 0 {
			s.CompletedAt = p.last.UTC().Truncate(time.Millisecond)
		}
	}
	return s
}

// Lacks reports whether a key is planned and unmet.
func (p *Progress) Lacks(key partition.Key) bool {
	i, planned := p.keys.index(key)
	return planned && p.met[i] == 0
}

// Take has a partition meet its key, if it does and is the first to.
func (p *Progress) Take(e ledger.Entry) {
	i, planned := p.keys.index(e.Key)
	if !planned || p.met[i] != 0 || !Meets(e, p.planned) {
		return
	}
	way := Met{By: e.RunID, Deleted: e.Action == ledger.Deleted}
	at := slices.Index(p.ways, way)
	if at < 0 {
		at, p.ways = len(p.ways), append(p.ways, way)
	}
	p.met[i] = uint32(at)
	p.counts.Missing--
	p.counts.Rows += e.RecordCount
	if e.RunID != p.planned.RunID {
		p.counts.Repaired++
	} else if way.Deleted {
		p.counts.Deleted++
	}
	if e.Time.After(p.last) {
		p.last = e.Time
	}
}

// TakeRecorded takes in what the ledger has of the unmet keys.
func (p *Progress) TakeRecorded(ctx context.Context, view *ledger.View) error {
	var dates partition.Selection
	for i, way := range p.met {
		if way == 0 {
			date := p.keys.at(i).LogicalDate
			dates.FromDate, dates.ToDate = min(cmp.Or(dates.FromDate, date), date), max(dates.ToDate, date)
		}
	}
	if p.counts.Missing == 0 {
		return nil
	}
	for e, err := range view.Onward(ctx, p.planned.RunID, dates, p.Lacks) {
		if err != nil {
			return err
		}
		if p.Take(e); p.counts.Missing == 0 {
			break
		}
	}
	return nil
}

// Keys yields each planned key, in order.
func (p *Progress) Keys() iter.Seq[Met] {
	return func(yield func(Met) bool) {
		for i, way := range p.met {
			met := p.ways[way]
			met.Key, met.Deleted = p.keys.at(i), met.Deleted || way == 0 && p.planned.Complete()
			if !yield(met) {
				return
			}
		}
	}
}

// Unmet yields the keys that are still lacking, in order. A run that has been complete lacks none.
func (p *Progress) Unmet() iter.Seq[partition.Key] {
	return func(yield func(partition.Key) bool) {
		for i, way := range p.met {
			if way == 0 && (p.planned.Complete() || !yield(p.keys.at(i))) {
				return
			}
		}
	}
}
