package partition

import "fmt"

// LatestRun stands in a Selection for one run: the newest among the partitions that
// the rest of the selection picks.
const LatestRun = "latest"

// Selection is how users pick partitions: by exact values, and by a range of dates.
// Its zero value picks all.
//
// One that names LatestRun matches nothing until InRun has said which run that is.
type Selection struct {
	Selector
	// FromDate and ToDate are the first and the last logical date. Either may be empty.
	FromDate, ToDate string
}

// Validate reports the first reason why no partition can match.
func (s Selection) Validate() error {
	if s.WantsLatest() {
		s = s.AnyRun()
	}
	for _, date := range []string{s.FromDate, s.ToDate} {
		if err := (Selector{LogicalDate: date}).Validate(); err != nil {
			return err
		}
	}
	if s.ToDate != "" && s.FromDate > s.ToDate {
		return fmt.Errorf("the dates run from %s back to %s; give the earlier one first", s.FromDate, s.ToDate)
	}
	if date := s.Selector[LogicalDate]; date != "" && !s.InRange(date) {
		return fmt.Errorf("the logical date %s is outside the range of dates; give one or the other", date)
	}
	return s.Selector.Validate()
}

// Matches reports whether s picks id. No selection picks a plan.
func (s Selection) Matches(id ID) bool {
	return s.Selector.Matches(id) && s.InRange(id.LogicalDate) && !id.IsPlan()
}

// HasRange reports whether s has a first or a last date.
func (s Selection) HasRange() bool { return s.FromDate != "" || s.ToDate != "" }

// InRange reports whether a date lies from FromDate to ToDate. What is no date, as in a
// rejected subject, lies in no range.
func (s Selection) InRange(date string) bool {
	if !s.HasRange() {
		return true
	}
	return s.FromDate <= date && (s.ToDate == "" || date <= s.ToDate) && LogicalDate.Validate(date) == nil
}

// IsPrefix reports whether s picks everything below one folder.
func (s Selection) IsPrefix() bool {
	prefix, err := ParsePrefix(s.Dir())
	return err == nil && s == Selection{Selector: prefix}
}

// WantsLatest reports whether s names LatestRun.
func (s Selection) WantsLatest() bool { return s.Selector[Run] == LatestRun }

// InRun returns s with another run.
func (s Selection) InRun(run RunID) Selection {
	s.Selector[Run] = string(run)
	return s
}

// AnyRun returns s without its run.
func (s Selection) AnyRun() Selection { return s.InRun("") }
