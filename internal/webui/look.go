package webui

import (
	"slices"

	"github.com/sinkworker/sinkworker/internal/query"
)

// look is how a partition is shown. It is a class of the style sheet, and a value of a run's filter.
type look string

// The looks. Most are states.
const (
	parked     = look(query.StateParked)
	rejected   = look(query.StateRejected)
	aborted    = look(query.StateAborted)
	missing    = look(query.StateMissing)
	unfinished = look(query.StateUnfinished)
	deleted    = look(query.StateDeleted)
	finalized  = look(query.StateFinalized)

	// damaged and dropped are finalized: with files that have changed, and with far fewer rows than before.
	damaged look = "damaged"
	dropped look = "dropped"
	// repaired is a planned key that a later run has met.
	repaired look = "repaired"
	// pruned is deleted, for a later run.
	pruned look = "pruned"
	// untold is any state that rests on what could not be checked.
	untold look = "untold"
	// absent is a partition that only the run of a comparison has.
	absent look = "absent"
)

// looks has the one that most needs a reader first.
var looks = []look{damaged, parked, rejected, aborted, missing, dropped, untold, unfinished, repaired, deleted, pruned, finalized, absent}

func (l look) urgency() int { return len(looks) - slices.Index(looks, l) }

var symbols = map[look]string{
	damaged: "✕", parked: "■", rejected: "✕", aborted: "⊘", missing: "○", dropped: "▼", untold: "?",
	unfinished: "…", repaired: "↻", deleted: "–", pruned: "–", finalized: "✓", absent: "·",
}

// Symbol tells the look from others without color.
func (l look) Symbol() string { return symbols[l] }

// Words name the look, alone or after a number.
func (l look) Words() string {
	switch l {
	case dropped:
		return "with far fewer rows"
	case untold:
		return "cannot tell"
	case absent:
		return "only in the other run"
	default:
		return string(l)
	}
}

func lookOf(w query.Whereabouts) look {
	if w.State == query.StateDeleted && w.PrunedFor != "" {
		return pruned
	}
	return look(w.State)
}

// orUntold withholds a state that is concluded from finding nothing more, if half of the
// places to find it could not be asked.
func (l look) orUntold(halfBlind bool) look {
	if (l == missing || l == unfinished || l == aborted) && halfBlind {
		return untold
	}
	return l
}

// repairable reports whether a later run of the partition's key leaves nothing to do about it.
func (l look) repairable() bool {
	return l == rejected || l == aborted || l == missing || l == unfinished
}

// chip is a link that filters a list, with how many it would leave. The one for all has no Words.
type chip struct {
	Look       look
	Words, URL string
	Count      int64
	Current    bool
}

// share is one look's part of a bar. From and Width are in percent.
type share struct {
	Look        look
	Count       int64
	From, Width float64
}

// sharesOf lays out a bar, on which even one partition in 100,000 can be seen.
func sharesOf(counts map[look]int64) (shares []share) {
	const narrowest = 1.5
	var total int64
	for _, n := range counts {
		total += n
	}
	var sum float64
	for _, l := range looks {
		if n := counts[l]; n > 0 {
			width := max(100*float64(n)/float64(total), narrowest)
			shares, sum = append(shares, share{Look: l, Count: n, Width: width}), sum+width
		}
	}
	end := 100.0
	for i := range shares {
		shares[i].Width *= 100 / sum
		end -= shares[i].Width
		shares[i].From = end
	}
	return shares
}
