package query_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/parking"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/query"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
)

// life is one partition's history so far, and what ought to be said of it.
type life struct {
	*world
	id    partition.ID
	story []string

	state query.State
	// attempt is the extractor's, held the rows that it has had accepted, and sent whether it has
	// sent anything since an abort.
	attempt, held int64
	sent, staged  bool
	hasLetter     bool
	// inStore and recorded are of a partition that has been finalized.
	inStore, recorded, deleting bool
}

func (l *life) isOpen() bool {
	return !slices.Contains([]query.State{finalized, deleted, query.StateParked}, l.state)
}

type step struct {
	name  string
	can   func(*life) bool
	apply func(*life)
}

var steps = []step{
	{"queue", (*life).isOpen, func(l *life) {
		if l.state == query.StateRejected {
			l.attempt, l.held = l.attempt+1, 0
		}
		l.send(l.id, events.Rows, l.attempt)
		l.state, l.sent = query.StateUnfinished, true
	}},
	{"stage", func(l *life) bool { return l.isOpen() && !l.staged }, func(l *life) {
		l.stage(l.id, l.send(l.id, events.Rows, l.attempt).Sequence, l.attempt)
		l.state, l.sent, l.staged, l.held = query.StateUnfinished, true, true, 1
	}},
	{"reject", (*life).isOpen, func(l *life) {
		l.reject(l.id, l.attempt, l.held)
		l.state, l.sent, l.hasLetter = query.StateRejected, true, true
	}},
	{"abort", (*life).isOpen, func(l *life) {
		if l.state != query.StateRejected {
			l.state = aborted
			if l.sent {
				l.held = 1
			}
		}
		l.abort(l.id, l.attempt, l.held)
		l.sent, l.staged, l.held = false, false, 0
	}},
	{"park", (*life).isOpen, func(l *life) {
		messages := []events.Message{l.send(l.id, events.Rows, l.attempt), l.send(l.id, events.End, l.attempt)}
		log, err := parking.Open(l.t.Context(), l.files, l.id)
		rig.Check(l.t, err)
		rig.Check(l.t, log.Begin(l.t.Context(), "the store refused it", messages[0].Sequence))
		rig.Check(l.t, log.Append(l.t.Context(), messages))
		l.state = query.StateParked
	}},
	{"finalize", (*life).mayFinalize, func(l *life) {
		l.finalize(l.id)
		l.state, l.inStore, l.recorded = finalized, true, true
	}},
	{"finalize, yet to be recorded", (*life).mayFinalize, func(l *life) {
		l.put(l.id)
		l.announce(l.id)
		l.state, l.inStore = finalized, true
	}},
	{"remove its files", func(l *life) bool { return l.inStore && (l.recorded || l.deleting) }, func(l *life) {
		l.removeFiles(l.id)
		l.inStore = false
		if l.deleting {
			l.state = deleted
		}
	}},
	{"half delete", func(l *life) bool { return l.state != "" && l.state != deleted && !l.deleting }, func(l *life) {
		l.beginDeletion(l.id)
		l.deleting = true
		if !l.inStore {
			l.state = deleted
		}
	}},
	{"delete", func(l *life) bool { return l.state != "" && (l.state != deleted || l.deleting) }, func(l *life) {
		l.delete(l.id)
		l.state, l.inStore, l.deleting = deleted, false, false
	}},
}

func (l *life) mayFinalize() bool { return l.state != finalized && l.state != deleted }

// actual is the state that the store bears out.
func (l *life) actual() query.State {
	if l.state == finalized && !l.inStore {
		return query.StateMissing
	}
	return l.state
}

func (l *life) hasSomethingLeft() bool {
	return l.state != deleted && (l.hasLetter || l.state != aborted)
}

func live(w *world, id partition.ID, random *rand.Rand) *life {
	l := &life{world: w, id: id, attempt: 1}
	for range 1 + random.IntN(5) {
		possible := slices.DeleteFunc(slices.Clone(steps), func(s step) bool { return !s.can(l) })
		if len(possible) == 0 {
			break
		}
		next := possible[random.IntN(len(possible))]
		next.apply(l)
		l.story = append(l.story, next.name)
	}
	return l
}

func TestWhereRunsWaitAndTheConsoleAgreeWithAModel(t *testing.T) {
	t.Parallel()
	for _, size := range []struct {
		name  string
		world func(*testing.T) *world
		// told is the state that where, runs and the console give. In an indexed store they go by the record.
		told func(*life) query.State
	}{
		{"small", newSmallWorld, (*life).actual},
		{"indexed", newLargeWorld, func(l *life) query.State { return l.state }},
	} {
		t.Run(size.name, func(t *testing.T) {
			t.Parallel()
			w := size.world(t)
			w.finalize(inLastRun(0))
			newest := partition.RunID(lastRun)
			for seed := range uint64(16) {
				random := rand.New(rand.NewPCG(seed, 0))
				run := partition.NewRunID(time.Date(2026, 1, 1, int(seed), 0, 0, 0, time.UTC))
				var lives []*life
				for customer := range 1 + random.IntN(6) {
					l := live(w, partition.Parts{"ads", fmt.Sprint(customer), "q", "2025-12-31", string(run)}.ID(), random)
					if lives = append(lives, l); l.hasSomethingLeft() {
						newest = run
					}
				}
				w.checkCounts(run, lives, size.told)
				w.checkWaits(run, lives)
				w.wantLatest(newest)
				if t.Failed() {
					for _, l := range lives {
						t.Logf("seed %d, customer %s: %q", seed, l.id.CustomerID, l.story)
					}
					return
				}
			}
		})
	}
}

func (w *world) checkCounts(run partition.RunID, lives []*life, told func(*life) query.State) {
	want, got, counts := map[partition.ID]string{}, map[partition.ID]string{}, map[query.State]int{}
	for _, l := range lives {
		want[l.id] = fmt.Sprint(told(l), l.deleting)
		counts[told(l)]++
	}
	sel := partition.Selection{}.InRun(run)
	rows := w.where(sel)
	for _, row := range rows {
		got[row.ID] = fmt.Sprint(row.State, row.Deleting)
	}
	if !maps.Equal(got, want) || len(rows) != len(want) {
		w.t.Errorf("where says %v, want %v", got, want)
	}
	for _, r := range []query.Run{w.runs(sel, 1)[0], w.runs(partition.Selection{}, 2)[0]} {
		for state, n := range map[query.State]int64{
			finalized: r.Finalized, deleted: r.Deleted, aborted: r.Aborted,
			query.StateParked: r.Parked, query.StateRejected: r.Rejected, query.StateUnfinished: r.Unfinished,
		} {
			if r.Run != run || n != int64(counts[state]) || r.Left != slices.ContainsFunc(lives, (*life).hasSomethingLeft) {
				w.t.Errorf("runs says %+v, want %v", r, counts)
			}
		}
	}
}

func (w *world) checkWaits(run partition.RunID, lives []*life) {
	var ids []partition.ID
	want, got := map[partition.ID]query.State{}, map[partition.ID]query.State{}
	for _, l := range lives {
		if ids = append(ids, l.id); !l.inStore {
			want[l.id] = l.actual()
		}
	}
	stored := len(ids) - len(want)
	waited := w.lookOnce(query.WaitRequest{Partitions: ids})
	for _, lacking := range waited.Lacking {
		got[lacking.ID] = lacking.State
	}
	if !maps.Equal(got, want) || waited.Finalized != stored {
		w.t.Errorf("wait has %d and lacks %v, want %d and %v", waited.Finalized, got, stored, want)
	}
	for count := max(stored, 1); count <= stored+1; count++ {
		if waited := w.lookOnce(query.WaitRequest{Selection: partition.Selection{}.InRun(run), Count: count}); waited.Done() != (count == stored) {
			w.t.Errorf("with %d in the store, a wait for %d says %+v", stored, count, waited)
		}
	}
}

// wantLatest asks in each way that a command does.
func (w *world) wantLatest(want partition.RunID) {
	w.t.Helper()
	resolved, err := w.Latest(w.t.Context(), latest)
	rig.Check(w.t, err)
	for way, got := range map[string]partition.RunID{
		"a walk": partition.RunID(resolved.Selector[partition.Run]),
		"where":  w.where(latest)[0].RunID,
		"runs":   w.runs(latest, 1)[0].Run,
		"wait":   w.waitForCount(1).Run,
	} {
		if got != want {
			w.t.Errorf("for %s the latest run is %s, want %s", way, got, want)
		}
	}
}
