package broker

import "time"

// Live reports whether the worker is at work, by the broker's time now.
func (w WorkerState) Live(now time.Time) bool {
	return !w.Leaving && now.Sub(w.Written) < w.LeaseTimeout
}
