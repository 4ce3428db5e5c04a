package sim

import (
	"context"
	"slices"
	"time"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/history"
	"github.com/sinkworker/sinkworker/internal/parking"
	"github.com/sinkworker/sinkworker/internal/partition"

	"github.com/sinkworker/sinkworker/internal/testing/model"
)

// operator looks after the broker's assets and the parked partitions, well and badly.
type operator struct {
	world *world
	// rawBackup and stateBackup are from one moment.
	rawBackup   *rawStream
	stateBackup *stateBucket
	// busy means that an asset is being restored. One accident happens at a time.
	busy bool
}

func (o *operator) backUp() {
	if s := o.world.server; s.raw != nil && s.state != nil {
		o.rawBackup, o.stateBackup = s.raw.clone(), s.state.clone()
	}
}

// trimRace is how long after comparing a stream a worker may still purge it. Nothing can keep
// that purge from a stream that has taken its place, which is why workers must be stopped for a
// restore. The operator does not stop them, and is lucky in just this respect.
const trimRace = 2 * time.Second

// accident deletes the given assets and, if restore is set, brings their backups back a few
// seconds later, over whatever workers have created meanwhile.
func (o *operator) accident(raw, state, restore bool) {
	w, s := o.world, o.world.server
	rawBackup, stateBackup := o.rawBackup, o.stateBackup
	replace := func(withRaw *rawStream, withState *stateBucket) {
		if raw {
			w.checker.losingMessages()
			s.raw = withRaw
		}
		if state {
			s.state = withState
		}
		s.notify()
	}
	replace(nil, nil)
	o.busy = true
	w.kernel.after(15*time.Second, func() { o.busy = false })
	if restore {
		w.kernel.after(w.kernel.between(trimRace+500*time.Millisecond, 4*time.Second), func() {
			w.journal.note("operator", "restores the backup")
			w.mayStop = w.mayStop || raw
			if raw {
				s.displaced = s.raw
				w.kernel.after(trimRace, func() { s.displaced = nil })
			}
			replace(rawBackup.clone(), stateBackup.clone())
		})
	}
}

// recover does what sinkworker recover does, for workers that have stopped.
func (o *operator) recover() {
	w, s := o.world, o.world.server
	if !w.mayStop || s.raw == nil || w.checker.store.Sound() != nil {
		return
	}
	rescue := history.Rescue{
		Store: w.checker.store, Origin: s.raw.origin, Last: events.Mark{Sequence: s.raw.last(), Time: s.raw.state(s.now()).LastTime},
		Closed: s.now(), Reject: func(context.Context, events.DeadLetter) error { return nil },
	}
	rescued, err := rescue.Run(context.Background(), func(yield func(events.Message, error) bool) {
		for _, msg := range s.raw.messages {
			if !yield(msg, nil) {
				return
			}
		}
	}, time.UnixMicro(int64(s.nextOrigin())))
	if err != nil {
		w.journal.fail("recovering: %v", err)
	}
	w.journal.note("operator", "recovers: %+v", rescued)
	w.checker.doubtAll()
	s.raw = newRawStream(s.nextOrigin(), w.roll(1, 4), s.capacity)
	s.notify()
	w.mayStop = o.busy
}

// refuse has the store fail some of one partition's calls until it is mended.
func (o *operator) refuse() {
	w := o.world
	e := pick(w.roll, w.checker.partitions...)
	folder := "=" + e.String() + "/"
	r := pick(w.roll,
		refusal{"ads/", folder, true}, refusal{"ads/", folder, false}, refusal{"_staging/", "." + e.String() + "/", w.roll.OneIn(2)},
		refusal{endingsDir, "." + e.String() + "/", w.roll.OneIn(2)},
		refusal{e.id.Path(), partition.MetadataFile, true}, refusal{e.id.Path(), partition.PayloadFile, false})
	w.journal.note("operator", "the store refuses %+v", r)
	w.trouble.refusals, e.refused = append(w.trouble.refusals, r), true
}

func (o *operator) mend() {
	o.world.trouble.refusals = nil
	for _, e := range o.world.checker.partitions {
		e.refused = false
	}
}

// discard gives up one of the parked partitions.
func (o *operator) discard() {
	w := o.world
	var parked []parking.Parked
	for log, err := range parking.List(context.Background(), w.checker.store) {
		must(err)
		parked = append(parked, log.Describe())
	}
	parked = slices.DeleteFunc(parked, func(p parking.Parked) bool { return p.Last == 0 || p.ID.IsPlan() })
	if len(parked) == 0 {
		return
	}
	p := pick(w.roll, parked...)
	e, abort := w.checker.about(p.ID.CustomerID), model.AbortAt(int(p.Attempt))
	header := abort.Header()
	header[events.DiscardHeader] = []string{"true"}
	if stored, err := w.server.publish(events.Subject(p.ID, events.Abort), header, nil); err == nil {
		w.journal.note("operator", "discards %s with message %d", e, stored.Sequence)
		e.take(abort, stored)
		e.setbacks++
	}
}
