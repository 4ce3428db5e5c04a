package loaders

import (
	"cmp"
	"slices"

	"github.com/sinkworker/sinkworker/internal/events"
)

// book follows the ledger's entries that one filter of a loader takes. Each is in one of the lists
// until there is proof that the loader has settled its event, which is that the stream still held
// the event after the loader's floor had passed it. It does no I/O.
//
//	the ledger ─▶ Open ─▶ Awaited ─▶ settled
//	               │ ▲       │ ▲
//	               │ └─lost──┤ └─sent again─┐
//	               │         └─lost again─▶ Owed
//	               └─not in the stream───────▲
type book struct {
	Filter string `json:"filter"`
	// Entered is the last file of the ledger whose entries have been opened.
	Entered uint64 `json:"entered"`
	// Skipped is the sequence up to which an event in the stream is of no use to the loader.
	Skipped uint64 `json:"skipped,omitempty"`
	// Open is what has yet to be looked for in the stream.
	Open []stretch `json:"open,omitempty"`
	// Deferred is deletions that are under way, and so have no event yet.
	Deferred []stretch `json:"deferred,omitempty"`
	Awaited  []batch   `json:"awaited,omitempty"`
	Owed     []batch   `json:"owed,omitempty"`
}

// place is the gap before an entry of the ledger.
type place struct {
	File  uint64 `json:"file"`
	Entry int    `json:"entry,omitempty"`
}

func (p place) before(other place) bool {
	return cmp.Or(cmp.Compare(p.File, other.File), cmp.Compare(p.Entry, other.Entry)) < 0
}

// stretch is the entries between two places.
type stretch struct {
	From place `json:"from"`
	To   place `json:"to"`
}

// firstFile cuts a stretch at the end of its first file.
func (s stretch) firstFile() stretch {
	if next := (place{File: s.From.File + 1}); next.before(s.To) {
		s.To = next
	}
	return s
}

// batch is a stretch of which the loader has yet to settle Count entries.
type batch struct {
	stretch
	Count uint64 `json:"count"`
	// First and Last enclose the sequences of their events, if they are awaited.
	First uint64 `json:"first,omitempty"`
	Last  uint64 `json:"last,omitempty"`
	// Resent means that a keeper published those, and Direct that it did so for this loader alone.
	Resent bool `json:"resent,omitempty"`
	Direct bool `json:"direct,omitempty"`
}

// joinLimit bounds the batches that are joined, and so what is looked for again when one event expires.
const joinLimit = 1024

func joined(list []stretch, s stretch) []stretch {
	if last := len(list) - 1; last >= 0 && list[last].To == s.From {
		list[last].To = s.To
		return list
	}
	return append(list, s)
}

// enter opens the ledger's files up to a number.
func (b *book) enter(last uint64) {
	if b.Entered < last {
		b.Open = joined(b.Open, stretch{place{File: b.Entered + 1}, place{File: last + 1}})
		b.Entered = last
	}
}

func (b *book) owe(s stretch, count uint64) {
	if !b.extendOwed(s, count) {
		b.Owed = append(b.Owed, batch{stretch: s, Count: count})
	}
}

// extendOwed adds a stretch to the owed one that it follows, if there is one.
func (b *book) extendOwed(s stretch, count uint64) bool {
	i := slices.IndexFunc(b.Owed, func(owed batch) bool { return owed.To == s.From })
	if i >= 0 {
		b.Owed[i].To = s.To
		b.Owed[i].Count += count
	}
	return i >= 0
}

// await adds a batch. It is joined to the one before only if the loader has not begun on that,
// which would then be let go later than it could.
func (b *book) await(next batch, floor uint64) {
	if len(b.Awaited) > 0 {
		last := &b.Awaited[len(b.Awaited)-1]
		alike := last.Resent == next.Resent && last.Direct == next.Direct
		if alike && last.To == next.From && last.First > floor && last.Count+next.Count <= joinLimit {
			last.To, last.Count = next.To, last.Count+next.Count
			if next.Count > 0 {
				last.First, last.Last = min(last.First, next.First), max(last.Last, next.Last)
			}
			return
		}
	}
	if next.Count > 0 {
		b.Awaited = append(b.Awaited, next)
	}
}

// reopen stops awaiting the batches that are in doubt.
func (b *book) reopen(inDoubt func(batch) bool) {
	b.Awaited = slices.DeleteFunc(b.Awaited, func(awaited batch) bool {
		switch {
		case !inDoubt(awaited):
			return false
		case awaited.Resent:
			b.owe(awaited.stretch, awaited.Count)
		default:
			b.Open = joined(b.Open, awaited.stretch)
		}
		return true
	})
}

// settle lets go of what the loader has settled. The stream's state must be later than the floor.
func (b *book) settle(floor uint64, stream events.Stream) {
	b.reopen(func(awaited batch) bool { return awaited.First < stream.First || awaited.First <= b.Skipped })
	b.Awaited = slices.DeleteFunc(b.Awaited, func(awaited batch) bool { return awaited.Last <= floor })
}

// fate is what has become of an entry's event.
type fate int

const (
	// needless is one that the loader has settled, or is not owed.
	needless fate = iota
	coming
	missed
	// superseded is one that is missed only if the later runs of its key are deleted before its turn.
	superseded
)

// finding is an entry's fate, and the sequence of its event if that is coming.
type finding struct {
	at       place
	fate     fate
	sequence uint64
}

// record takes the findings of a stretch, in order. All from the first that is missed to the last
// are owed. That is exact, unless the ledger has them in another order than the stream had, and it
// keeps the lists short even then.
func (b *book) record(s stretch, findings []finding, floor uint64) {
	if len(findings) == 0 {
		// It must not keep its neighbours apart.
		b.extendOwed(s, 0)
		b.await(batch{stretch: s}, floor)
		return
	}
	owed, awaited, owes := batch{stretch: s}, batch{stretch: s}, false
	for i, f := range findings {
		after := s.To
		if i+1 < len(findings) {
			after = findings[i+1].at
		}
		switch {
		case f.fate == missed, f.fate == superseded:
			owed.To, owed.Count, owes = after, owed.Count+awaited.Count, true
			if f.fate == missed {
				owed.Count++
			}
			awaited = batch{stretch: stretch{after, s.To}}
		case f.fate == coming:
			awaited.Count++
			awaited.First, awaited.Last = min(cmp.Or(awaited.First, f.sequence), f.sequence), max(awaited.Last, f.sequence)
		case !owes && awaited.Count == 0:
			owed.From, awaited.From = after, after
		}
	}
	if owes {
		b.owe(owed.stretch, owed.Count)
	}
	if awaited.Count > 0 {
		b.await(awaited, floor)
	}
}

// missed returns how many entries are owed, and at most how many have been sent again and are not settled.
func (b *book) missed(floor uint64) (owed, resent uint64) {
	for _, next := range b.Owed {
		owed += next.Count
	}
	for _, next := range b.Awaited {
		if next.Resent {
			resent += min(next.Count, next.Last-min(floor, next.Last))
		}
	}
	return owed, resent
}
