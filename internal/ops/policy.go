package ops

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/sinkworker/sinkworker/internal/partition"
)

// Policy says which runs of a key a prune keeps.
type Policy struct {
	// Keep is how many of the latest runs stay.
	Keep int
	// OlderThan is how long ago a run must have been finalized to go.
	OlderThan time.Duration
}

// Validate refuses a policy that could leave a key with nothing.
func (p Policy) Validate() error {
	if p.Keep < 1 {
		return errors.New("a prune keeps at least each key's latest run")
	}
	return nil
}

// Why is the reason for which a run stays or goes.
type Why string

// The reasons of a Policy. Only a Superseded run goes.
const (
	Latest         Why = "latest"
	AmongLatest    Why = "among_latest"
	LatestWithRows Why = "latest_with_rows"
	LatestByTime   Why = "latest_by_time"
	TooYoung       Why = "too_young"
	Superseded     Why = "superseded"
)

// isReliedOn reports whether a run stays so that others may go.
func (w Why) isReliedOn() bool {
	return w == Latest || w == AmongLatest || w == LatestWithRows || w == LatestByTime
}

// Candidate is what a Policy knows of a finalized run of a key.
type Candidate struct {
	Run       partition.RunID
	Rows      int64
	Finalized time.Time
}

// began is the run's ID, unless that claims a time after its rows were stored, as a mistyped year does.
func (c Candidate) began() partition.RunID { return min(c.Run, partition.NewRunID(c.Finalized)) }

// Judge returns a reason for each of a key's runs, which must be in ascending order. A run whose
// ID lies in the future is the latest, and yet must not cost its key every run fetched since. So
// a run also stays if it would in the order in which they began.
func (p Policy) Judge(runs []Candidate, now time.Time) []Why {
	reasons := p.judgeInOrder(runs, now)
	byTime := slices.SortedStableFunc(slices.Values(runs), func(a, b Candidate) int { return cmp.Compare(a.began(), b.began()) })
	for i, why := range p.judgeInOrder(byTime, now) {
		if !why.isReliedOn() {
			continue
		}
		if at := slices.Index(runs, byTime[i]); !reasons[at].isReliedOn() {
			reasons[at] = LatestByTime
		}
	}
	return reasons
}

func (p Policy) judgeInOrder(runs []Candidate, now time.Time) []Why {
	reasons := make([]Why, len(runs))
	rowsStay := false
	for i, run := range slices.Backward(runs) {
		switch newer := len(runs) - 1 - i; {
		case newer == 0:
			reasons[i] = Latest
		case newer < p.Keep:
			reasons[i] = AmongLatest
		case run.Rows > 0 && !rowsStay:
			reasons[i] = LatestWithRows
		case p.OlderThan > 0 && now.Sub(run.Finalized) < p.OlderThan:
			reasons[i] = TooYoung
		default:
			reasons[i] = Superseded
		}
		rowsStay = rowsStay || run.Rows > 0
	}
	return reasons
}
