package events

import "time"

// Mark is a point in the stream: a sequence, and the broker's time there.
type Mark struct {
	Sequence uint64
	Time     time.Time
}

// Equal reports whether two marks are the same point of the same history.
func (m Mark) Equal(other Mark) bool { return m.Sequence == other.Sequence && m.Time.Equal(other.Time) }
