package consumer

import (
	"slices"
	"time"

	"github.com/sinkworker/sinkworker/internal/broker"
)

// maxOpen is the number of open partitions beyond which all are staged and closed.
const maxOpen = 24 << 10

// tick wakes the partitions that have something due, and closes the idle ones.
func (t *table) tick(interval time.Duration, raw broker.Raw) {
	t.mu.Lock()
	t.wakeDozing()
	now, unfinished := time.Now(), t.summarizeLocked().open
	var idle []*assembler
	for _, sh := range t.shards {
		position := t.positionOf(sh)
		sh.age(now, position, interval)
		if unfinished > maxOpen {
			sh.stageUpTo = max(sh.stageUpTo, position)
		}
		if raw.Usage >= 0.5 {
			t.relieve(sh, raw)
		}
		for subject, e := range sh.partitions {
			t.tendShedding(e, now, raw.Last)
			switch {
			case e.busy:
			case t.isDue(e):
				t.wake(e)
			case e.holdsBack != 0 || e.aborted != 0:
			case !e.unfinished || unfinished > maxOpen || now.Sub(e.active) >= interval:
				delete(sh.partitions, subject)
				idle = append(idle, e.assembler)
			}
		}
	}
	t.mu.Unlock()
	for _, a := range idle {
		a.close()
	}
}

// age asks for the staging of all that was read an interval ago.
func (sh *shard) age(now time.Time, position uint64, interval time.Duration) {
	if n := len(sh.history); n == 0 || sh.history[n-1].position != position {
		sh.history = append(sh.history, mark{now, position})
	}
	old := 0
	for ; old < len(sh.history) && now.Sub(sh.history[old].at) >= interval; old++ {
		sh.stageUpTo = max(sh.stageUpTo, sh.history[old].position)
	}
	sh.history = slices.Delete(sh.history, 0, old)
}

// relieve makes room in a stream that is filling up. It stages only partitions
// that hold back a quarter of the stream or more: when it is full of unread
// messages, staging everything at each tick would only slow the reading.
func (t *table) relieve(sh *shard, raw broker.Raw) {
	position, quarter := t.positionOf(sh), (raw.Last+1-raw.First)/4
	sh.stageUpTo = max(sh.stageUpTo, position-min(position, quarter))
	if t.checkpointLocked(sh) > sh.lease.checkpoint() {
		sh.lease.wanted.send()
	}
}

func (t *table) isDue(e *entry) bool {
	sh := e.shard
	return e.unstaged != 0 && e.unstaged <= sh.stageUpTo ||
		e.aborted != 0 && e.aborted <= sh.lease.checkpoint() ||
		e.isLevel() && !e.deadline.IsZero() && t.clock.After(e.deadline)
}
