package loaders

import (
	"context"
	"slices"
	"time"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/ledger"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// This file is how a keeper finds out what has become of the events of a book's open entries.

// entry is something in the ledger that has an event.
type entry struct {
	ledger.Entry
	// run is set, and of the above only Time, if it is a run's completion.
	run     *events.Run
	subject string
	at      place
}

// A round reads about this much of the ledger for one book, so that no loader holds up the others.
const roundEntries, fileCost = 16384, 256

// leeway allows for clocks that differ, and for the time from an entry to its event.
const leeway = time.Hour

// ledgerFile is the entries of a file. Those of a damaged one come from the index in another order, so
// they are numbered from rebuiltFrom on.
type ledgerFile struct {
	entries []entry
	rebuilt bool
}

const rebuiltFrom = 1 << 30

// read returns the entries of a stretch within one file that a loader may be owed by a book, and what reading
// it costs. If the file has been damaged or restored since the stretch was cut, it opens the whole file instead.
func (r *round) read(ctx context.Context, l *attended, b *book, s stretch) (taken []entry, cost int, err error) {
	number := s.From.File
	file, cached := r.files[number]
	if !cached {
		f, err := r.view.File(ctx, number)
		if err != nil {
			return nil, 0, err
		}
		file = ledgerFile{entriesOf(f), f.Damage != nil}
		if r.cached += len(file.entries) + fileCost; r.cached > 2*roundEntries {
			r.files, r.cached = map[uint64]ledgerFile{}, len(file.entries)
		}
		r.files[number] = file
	}
	if stale := func(p place) bool { return p.Entry > 0 && (p.Entry >= rebuiltFrom) != file.rebuilt }; stale(s.From) || stale(s.To) {
		b.Open = append(b.Open, stretch{place{File: number}, place{File: number + 1}})
		return nil, fileCost, nil
	}
	for _, e := range file.entries {
		if !e.at.before(s.From) && e.at.before(s.To) && events.FilterMatches(b.Filter, e.subject) && l.wants(e) {
			taken = append(taken, e)
		}
	}
	return taken, len(file.entries) + fileCost, nil
}

func entriesOf(f ledger.File) (all []entry) {
	first := 0
	if f.Damage != nil {
		first = rebuiltFrom
	}
	add := func(e entry) {
		e.at = place{f.Number, first + len(all)}
		all = append(all, e)
	}
	for _, e := range f.Entries {
		if e.Action == ledger.Deleted {
			add(entry{Entry: e, subject: events.TypeDeleted.Subject(e.ID)})
		} else {
			add(entry{Entry: e, subject: events.TypeFinalized.Subject(e.ID)})
		}
	}
	for _, run := range f.Runs {
		if run.Complete() {
			add(entry{Entry: ledger.Entry{Time: run.CompletedAt}, run: &run, subject: events.NewRun(run).Subject()})
		}
	}
	return all
}

// wants reports whether an entry may be owed, for all that its time says.
func (a *account) wants(e entry) bool {
	return a.Start == StartAll || !e.Time.Before(a.Since) || a.Start == StartLatest && e.Action == ledger.Finalized
}

// examine works off a book's open entries, as far as a round allows.
func (r *round) examine(ctx context.Context, l *attended, b *book) error {
	if b.Entered == 0 && l.Start == StartNow {
		var err error
		if b.Entered, err = r.view.LastWrittenBefore(ctx, l.Since.Add(-leeway)); err != nil {
			return err
		}
	}
	b.enter(r.view.Last())
	for spent := 0; len(b.Open) > 0 && spent < roundEntries; {
		next := b.Open[0].firstFile()
		taken, cost, err := r.read(ctx, l, b, next)
		if err != nil {
			return err
		}
		spent += cost
		if next, err = r.examineSome(ctx, l, b, next, taken); err != nil {
			return err
		}
		if b.Open[0].From = next.To; next.To == b.Open[0].To {
			b.Open = b.Open[1:]
		}
	}
	return nil
}

// examineSome books the taken entries of a stretch for as long as they are deletions under way, or
// for as long as they are not, and returns that part.
func (r *round) examineSome(ctx context.Context, l *attended, b *book, s stretch, taken []entry) (stretch, error) {
	if slices.ContainsFunc(taken, func(e entry) bool { return e.Action == ledger.Deleted }) {
		underWay, err := r.underWay(ctx, l, taken)
		if err != nil {
			return s, err
		}
		if i := slices.Index(underWay, !underWay[0]); i > 0 {
			s.To, taken = taken[i].at, taken[:i]
		}
		if underWay[0] {
			b.Deferred = joined(b.Deferred, s)
			return s, nil
		}
	}
	if err := r.lookUp(ctx, l, taken); err != nil {
		return s, err
	}
	findings := make([]finding, len(taken))
	var lacking []partition.ID
	for i, e := range taken {
		findings[i] = finding{at: e.at, sequence: r.sequences[e.subject]}
		switch f := &findings[i]; {
		case f.sequence > max(b.Skipped, l.floor):
			f.fate = coming
		case l.passedOver(e, f.sequence):
		case f.sequence <= b.Skipped:
			f.fate = missed
			if e.Action == ledger.Finalized {
				lacking = append(lacking, e.ID)
			}
		}
	}
	latest, err := r.view.Find(ctx, lacking)
	if err != nil {
		return s, err
	}
	for i, e := range taken {
		if e.Action == ledger.Finalized && latest[e.ID].Action == ledger.Deleted {
			findings[i].fate = needless
		}
	}
	if err := r.findSuperseded(ctx, l, taken, findings); err != nil {
		return s, err
	}
	b.record(s, findings, l.floor)
	return s, nil
}

func (r *round) findSuperseded(ctx context.Context, l *attended, entries []entry, findings []finding) error {
	if l.Start != StartLatest {
		return nil
	}
	return inParallel(ctx, r.scheduler, len(entries), func(ctx context.Context, i int) error {
		if findings[i].fate != missed {
			return nil
		}
		spared, err := r.isSuperseded(ctx, l, entries[i])
		if spared {
			findings[i].fate = superseded
		}
		return err
	})
}

// isSuperseded reports whether a loader is spared a partition from before its start, for a later run.
func (r *round) isSuperseded(ctx context.Context, l *attended, e entry) (bool, error) {
	if l.Start != StartLatest || e.Action != ledger.Finalized || !e.Time.Before(l.Since) {
		return false, nil
	}
	latest, err := LatestRun(ctx, r.sink, r.view, e.Key)
	return err == nil && latest != nil && *latest > e.RunID, err
}

// lookUp notes the sequence of each entry's last event, or 0. It asks once for all loaders. An entry from
// long before the stream's first event seldom has one, and is not worth asking about if no other loader would hear the repeat.
func (r *round) lookUp(ctx context.Context, l *attended, entries []entry) error {
	unknown := slices.DeleteFunc(slices.Clone(entries), func(e entry) bool {
		_, known := r.sequences[e.subject]
		return known || r.stream.Messages == 0 || l.consumer.direct() && e.Time.Before(r.stream.FirstStored.Add(-leeway))
	})
	found := make([]uint64, len(unknown))
	err := inParallel(ctx, r.scheduler, len(unknown), func(ctx context.Context, i int) (err error) {
		found[i], err = r.broker.LastEvent(ctx, unknown[i].subject)
		return err
	})
	if err != nil {
		return err
	}
	for i, e := range unknown {
		r.sequences[e.subject] = found[i]
	}
	return nil
}

// underWay says which of entries are deletions that cannot be announced yet. One may never be ended, so it
// counts only while its partition can still be read. A recent one is left to announce itself, unless the
// loader has asked how it stands. The longer one lasts, the less often it is looked at.
func (r *round) underWay(ctx context.Context, l *attended, entries []entry) ([]bool, error) {
	deleting, err := r.deletions(ctx)
	if err != nil {
		return nil, err
	}
	if err := r.lookUp(ctx, l, entries); err != nil {
		return nil, err
	}
	now, recent := r.scheduler.Now(), 2*r.interval
	underWay := make([]bool, len(entries))
	for i, e := range entries {
		underWay[i] = e.Action == ledger.Deleted && deleting[e.ID] && r.sequences[e.subject] == 0
		if next := now.Add(max(now.Sub(e.Time), recent)); underWay[i] && next.Before(l.nextLook) {
			l.nextLook = next
		}
	}
	return underWay, inParallel(ctx, r.scheduler, len(entries), func(ctx context.Context, i int) error {
		if e := entries[i]; underWay[i] && (l.asked || now.Sub(e.Time).Abs() >= recent) {
			_, err := r.sink.OpenPartition(ctx, e.ID)
			if err != nil && !store.FailsAlone(ctx, r.sink.Store, err) {
				return err
			}
			underWay[i] = err == nil
		}
		return nil
	})
}

// deletions returns the partitions whose deletion is under way. A deletion begins before it is in the
// ledger, and ends after its event. So one that the view has, and this has not, has been announced.
func (r *round) deletions(ctx context.Context) (map[partition.ID]bool, error) {
	if r.deleting != nil {
		return r.deleting, nil
	}
	ids, err := r.sink.Endings().Deleting(ctx)
	if err != nil {
		return nil, err
	}
	r.deleting = map[partition.ID]bool{}
	for _, id := range ids {
		r.deleting[id] = true
	}
	return r.deleting, nil
}

// resumeDeferred opens the deferred deletions that are no longer under way. It looks if any may have
// ended, if it is time to, or if the loader is about to be told how it stands.
func (r *round) resumeDeferred(ctx context.Context, l *attended) error {
	if !slices.ContainsFunc(l.Books, func(b *book) bool { return len(b.Deferred) > 0 }) {
		return nil
	}
	deleting, err := r.deletions(ctx)
	state, now := deletionsState{len(deleting), r.view.Last()}, r.scheduler.Now()
	if err != nil || state == l.deletions && now.Before(l.nextLook) && !l.asked {
		return err
	}
	l.deletions, l.nextLook = deletionsState{}, now.Add(leeway)
	for _, b := range l.Books {
		var deferred, ended []stretch
		for _, s := range b.Deferred {
			for s.From != s.To {
				next := s.firstFile()
				taken, _, err := r.read(ctx, l, b, next)
				if err != nil {
					return err
				}
				underWay, err := r.underWay(ctx, l, taken)
				if err != nil {
					return err
				}
				if s.From = next.To; len(taken) > 0 && !slices.Contains(underWay, false) {
					deferred = joined(deferred, next)
				} else if len(taken) > 0 {
					ended = joined(ended, next)
				}
			}
		}
		b.Open, b.Deferred = append(b.Open, ended...), deferred
	}
	l.deletions = state
	return nil
}

// deletionsState changes whenever the deletions under way do.
type deletionsState struct {
	underWay int
	lastFile uint64
}
