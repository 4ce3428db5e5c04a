package consumer

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/sinkworker/sinkworker/internal/events"
)

// reference is the protocol with nothing to crash and nothing to be fast about.
type reference struct {
	outcome
	attempt           int
	numbered, started bool
	spoiled           bool
	held              []string
	waiting           []waitingSent
	now               time.Duration
}

type waitingSent struct {
	sent
	sequence uint64
	since    time.Duration
}

func model(script []sent) outcome {
	var m reference
	for i, s := range script {
		m.now += s.after
		m.rejectWaiting(events.MissingRows, func(w waitingSent) bool { return m.now-w.since > testGapTimeout })
		m.take(waitingSent{s, uint64(i + 1), m.now})
	}
	m.rejectWaiting(events.MissingRows, everything)
	return m.outcome
}

func everything(waitingSent) bool { return true }
func isEnd(w waitingSent) bool    { return w.kind == events.End }

func (m *reference) reject(w waitingSent, reason events.Reason) {
	if m.rejected == nil {
		m.rejected = reasons{}
	}
	m.rejected[w.sequence] = reason
}

func (m *reference) rejectWaiting(reason events.Reason, which func(waitingSent) bool) {
	for _, w := range m.waiting {
		if which(w) {
			m.reject(w, reason)
		}
	}
	m.waiting = slices.DeleteFunc(m.waiting, which)
}

func (m *reference) begin(attempt int, forWaiting events.Reason) {
	m.rejectWaiting(forWaiting, everything)
	m.attempt, m.held, m.started, m.spoiled = attempt, nil, false, false
}

func (m *reference) spoil() {
	m.spoiled = true
	m.rejectWaiting(events.SpoiledAttempt, everything)
}

func (m *reference) take(w waitingSent) {
	attempt, unnumberedRows := max(w.attempt, 0), w.kind == events.Rows && w.offset == none
	if w.broken {
		m.reject(w, map[events.Kind]events.Reason{events.Rows: events.InvalidRow, events.End: events.InvalidMetadata}[w.kind])
		if !unnumberedRows || m.finalized || attempt < m.attempt {
			return
		}
	}
	switch {
	case m.finalized:
		m.takeLate(w)
		return
	case w.kind == events.Abort:
		if attempt >= m.attempt {
			m.begin(0, events.Aborted)
		}
		return
	case attempt < m.attempt:
		m.reject(w, events.StaleAttempt)
		return
	case attempt > m.attempt:
		m.begin(attempt, events.StaleAttempt)
	}
	switch {
	case w.broken:
		m.spoil()
	case m.spoiled:
		m.reject(w, events.SpoiledAttempt)
	case w.kind == events.End:
		m.takeEnd(w)
	case m.started && m.numbered == unnumberedRows:
		if m.reject(w, events.InvalidHeader); unnumberedRows {
			m.spoil()
		}
	case w.offset == 0 && len(m.held) > 0 && w.rows[0] != m.held[0]:
		m.reject(w, events.SpoiledAttempt)
		m.spoil()
	default:
		m.started, m.numbered = true, !unnumberedRows
		if unnumberedRows {
			w.offset = len(m.held)
		}
		m.waiting = append(m.waiting, w)
		m.settle()
	}
}

func (m *reference) takeLate(w waitingSent) {
	own := m.started && m.numbered && w.attempt == m.attempt && w.offset != none &&
		w.offset+len(w.rows) <= len(m.rows) && (w.offset > 0 || w.rows[0] == m.rows[0])
	same := w.count == len(m.rows) && (w.digest == "" || w.digest == digestOf(m.rows))
	if w.kind == events.Rows && !own || w.kind == events.End && !same {
		m.reject(w, events.AlreadyFinalized)
	}
}

func (m *reference) takeEnd(end waitingSent) {
	m.rejectWaiting(events.CountMismatch, func(w waitingSent) bool { return isEnd(w) && w.count != end.count })
	m.rejectWaiting(events.DigestMismatch, func(w waitingSent) bool { return isEnd(w) && w.digest != end.digest })
	if end.attempt == none {
		m.judge(end)
	} else if !slices.ContainsFunc(m.waiting, isEnd) {
		m.waiting = append(m.waiting, end)
		m.settle()
	}
}

// settle takes every waiting message that need wait no more.
func (m *reference) settle() {
	for offset := 0; offset <= len(m.held); offset++ {
		m.waiting = slices.DeleteFunc(m.waiting, func(w waitingSent) bool {
			if w.offset == offset {
				m.held = append(m.held, w.rows[min(len(m.held)-offset, len(w.rows)):]...)
			}
			return w.offset == offset
		})
	}
	if i := slices.IndexFunc(m.waiting, isEnd); i >= 0 && m.waiting[i].count <= len(m.held) {
		end := m.waiting[i]
		m.waiting = slices.Delete(m.waiting, i, i+1)
		m.judge(end)
	}
}

func (m *reference) judge(end waitingSent) {
	switch {
	case end.count != len(m.held) || len(m.waiting) > 0:
		m.reject(end, events.CountMismatch)
	case end.digest != "" && end.digest != digestOf(m.held):
		m.reject(end, events.DigestMismatch)
	default:
		m.finalized, m.rows = true, m.held
	}
}

func oneIn(t *rapid.T, n int, label string) bool { return rapid.IntRange(1, n).Draw(t, label) == n }

// drawFetch returns what one fetch sends, with the mistakes that extractors and
// networks make.
func drawFetch(t *rapid.T, name string) []sent {
	attempt := rapid.IntRange(none, 2).Draw(t, "attempt")
	numbered := attempt != none && !oneIn(t, 3, "unnumbered")
	rows := make([]string, rapid.IntRange(0, 8).Draw(t, "rows"))
	for i := range rows {
		rows[i] = fmt.Sprint(name, i)
	}
	var script []sent
	for from := 0; from < len(rows); {
		to := rapid.IntRange(from+1, min(from+3, len(rows))).Draw(t, "to")
		batch := rowsAt(attempt, none, rows[from:to]...)
		if numbered {
			overlapping := rapid.IntRange(max(from-1, 0), from).Draw(t, "from")
			batch = rowsAt(attempt, overlapping, rows[overlapping:to]...)
		}
		script, from = append(script, batch), to
	}
	end := endAt(attempt, len(rows))
	if oneIn(t, 2, "digest") {
		end.digest = digestOf(rows)
	}
	script = append(script, end)

	for range rapid.IntRange(0, 4).Draw(t, "mistakes") {
		i := rapid.IntRange(0, len(script)-1).Draw(t, "at")
		switch rapid.IntRange(0, 6).Draw(t, "mistake") {
		case 0:
			script = append(script, script[i])
		case 1:
			script = slices.Insert(script, i, script[i].bad())
		case 2:
			script = slices.Insert(script, i, endAt(attempt, rapid.IntRange(0, len(rows)).Draw(t, "count")))
		case 3:
			script[i] = script[i].late()
		case 4:
			script[i].after = testGapTimeout * 2 / 3
		case 5:
			script[i] = abortAt(attempt)
		default:
			script = script[:i+1]
		}
	}
	if numbered && oneIn(t, 2, "shuffled") {
		script = rapid.Permutation(script).Draw(t, "order")
	}
	for i := range script {
		script[i].broken = script[i].broken && script[i].kind != events.Abort
	}
	return script
}

func drawScript(t *rapid.T) []sent {
	var script []sent
	for _, name := range []string{"a", "b", "c"}[:rapid.IntRange(1, 3).Draw(t, "fetches")] {
		// A fetch may begin before the one before it has drained.
		at := len(script) - rapid.IntRange(0, min(len(script), 2)).Draw(t, "stragglers")
		script = slices.Insert(script, at, drawFetch(t, name)...)
	}
	return script
}

// A failure prints the seed that repeats it. Pass -rapid.checks for a longer search.
func TestAnyHistoryOfCrashesComesToWhatTheModelDoes(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		script := drawScript(t)
		r := newRig(t, script)
		r.refetch = oneIn(t, 3, "refetch")
		r.restart()
		for range 3 * len(script) {
			if oneIn(t, 3, "doomed") {
				r.calls, r.fault = rapid.IntRange(0, 6).Draw(t, "step"), fault(rapid.IntRange(0, int(faults)-1).Draw(t, "fault"))
			}
			r.turn(rapid.IntRange(0, 3).Draw(t, "messages"), oneIn(t, 2, "stage"))
			// Other partitions of the shard can hold the checkpoint anywhere.
			r.committed = r.checkpoint() - rapid.Uint64Range(0, r.checkpoint()-r.committed).Draw(t, "behind")
			switch rapid.IntRange(0, 7).Draw(t, "then") {
			case 5:
				r.wakeFrozen()
			case 6:
				r.restart()
			case 7:
				r.closeIfIdle()
			}
		}
		r.finish()
		r.wakeFrozen()
		want := model(script)
		r.want(want)

		_, err := r.worker.sink.Sweep(context.Background(), r.committed, time.Time{})
		if staged := r.staged(); err != nil || want.finalized && staged != nil {
			t.Fatalf("a sweep left %q, %v", staged, err)
		}
	})
}

// closeIfIdle closes the assembler as the table would, for a new one to go on.
func (r *rig) closeIfIdle() {
	if a := r.worker; a.assembly.holdsBack() == 0 && a.aborted == 0 {
		a.close()
		r.worker = newAssembler(a.services, r, a.subject)
	}
}
