package history

import (
	"context"
	"iter"
	"slices"
	"time"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// Rescue moves every message out of a stream whose sequences can no longer be trusted, so
// that the stream can be replaced. Workers then handle them as they do any parked messages.
//
// Messages that are newer than every mark are in no segment or dead letter, and their sequences
// may have belonged to others before the stream went back. They get new ones, above all that
// were ever used. Older messages keep theirs, so that none takes effect twice, or after one
// that a later stream has brought.
type Rescue struct {
	Store store.Store
	// Origin names the stream, and Last is its last message. It must take no more.
	Origin uint64
	Last   events.Mark
	// Now is the broker's time.
	Now time.Time
	// Reject stores a message that is for no partition as a dead letter.
	Reject func(context.Context, events.DeadLetter) error
}

// Rescued says what a Rescue did.
type Rescued struct {
	Messages, Renumbered, Partitions int
	// Origin is the lowest that the next stream may have.
	Origin uint64
}

// Run takes all the stream's messages, in order. now is by the clock that gives streams
// their origins. After an error or a crash it may be run again, and writes the same files.
func (r Rescue) Run(ctx context.Context, messages iter.Seq2[events.Message, error], now time.Time) (Rescued, error) {
	p, err := r.plan(ctx, now)
	if err != nil {
		return Rescued{}, err
	}
	done := Rescued{Origin: p.base + 1}
	m := mover{store: r.Store, copiesAfter: p.copiesAfter, pending: map[string][]events.Message{}, seen: map[string]bool{}}
	for msg, err := range messages {
		if err != nil {
			return Rescued{}, err
		}
		done.Messages++
		isNew := msg.Time.After(p.marked) && r.isCredible(msg.Time)
		if done.Renumbered == 0 && isNew {
			// No file may span the jump, since messages that were parked earlier can lie within it.
			if err := m.flush(ctx); err != nil {
				return Rescued{}, err
			}
		}
		if done.Renumbered > 0 || isNew {
			done.Renumbered++
			msg.Sequence, done.Origin = done.Origin, done.Origin+1
		}
		if _, _, invalid := events.ParseSubject(msg.Subject); invalid != nil {
			err = r.Reject(ctx, msg.Letter(*invalid))
		} else {
			err = m.add(ctx, msg)
		}
		if err != nil {
			return Rescued{}, err
		}
	}
	err = m.flush(ctx)
	done.Partitions = len(m.seen)
	return done, err
}

// isCredible is false of a timestamp from a clock that was ahead for a while. It would have all
// the messages after it pass for new, or in a mark all for old.
func (r Rescue) isCredible(t time.Time) bool { return t.Before(r.Now.Add(time.Minute)) }

// plan is what the marks say of a rescue.
type plan struct {
	// base is the sequence above which messages are renumbered, if they are newer than marked.
	base   uint64
	marked time.Time
	// copiesAfter is the mover's.
	copiesAfter uint64
}

// plan counts the new sequences as a stream of their own, whose entry repeats the old one's
// last mark. That entry stops any worker that still has the old stream, and lets a second run
// find the first one's plan.
func (r Rescue) plan(ctx context.Context, now time.Time) (p plan, err error) {
	entries, err := List(ctx, r.Store)
	if err != nil {
		return p, err
	}
	var begun uint64
	if n := len(entries); n > 0 && entries[n-1].Origin > r.Origin && entries[n-1].Mark.Equal(r.Last) {
		entries, begun = entries[:n-1], entries[n-1].Origin
	}
	if !slices.ContainsFunc(entries, func(e Entry) bool { return e.Origin == r.Origin && e.Mark.Time.Unix() > 0 }) {
		mark, err := r.inferMark(ctx)
		if err != nil {
			return p, err
		}
		p.marked = mark.Time
	}
	p.base = max(uint64(now.UnixMicro()), r.Last.Sequence+1)
	for i, e := range entries {
		p.base = max(p.base, e.Origin+1, e.Mark.Sequence+1)
		if e.Origin < r.Origin {
			continue
		}
		// Nothing can stand in for the last mark, and to skip a message is safer than to repeat one.
		if e.Mark.Time.After(p.marked) && (r.isCredible(e.Mark.Time) || i == len(entries)-1) {
			p.marked = e.Mark.Time
		}
		if e.Origin > r.Origin && e.Mark.Sequence < e.Origin { // Only a plan's entry is like that.
			p.copiesAfter = r.Last.Sequence
		}
	}
	if begun != 0 {
		p.base = begun
		return p, nil
	}
	return p, Add(ctx, r.Store, Entry{p.base, r.Last})
}

// inferMark is for a stream whose marks are lost, or that a release without them has read. No
// file has the effect of a message that is newer than the file. The mark is stored, since a
// second run would find the files that the first has parked.
func (r Rescue) inferMark(ctx context.Context) (events.Mark, error) {
	mark := events.Mark{Sequence: r.Last.Sequence, Time: time.Unix(1, 0)}
	for _, dir := range []string{"_staging", store.PrivateDir + "/parked", store.PrivateDir + "/aborts"} {
		for file, err := range r.Store.List(ctx, dir) {
			if err != nil {
				return mark, err
			}
			written := file.Modified
			if written.Nanosecond() == 0 {
				written = written.Add(time.Second) // A bucket may round down to the second.
			}
			if written.After(mark.Time) {
				mark.Time = written
			}
		}
	}
	return mark, Add(ctx, r.Store, Entry{r.Origin, mark})
}
