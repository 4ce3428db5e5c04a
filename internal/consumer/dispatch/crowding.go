package dispatch

import (
	"iter"
	"math"
)

// firstCrowded returns the shard with which more partitions are open than may be, counting in
// order, or a number beyond the last. That one and those after it stage and close all of theirs.
// Always picking the same shards lets the others work as if there were room; closing the oldest
// partitions would, when extractors take turns, close each just before its next message.
func firstCrowded(shards iter.Seq[*shard], maxOpen int) int {
	known := 0 // Parked ones too, but without a look at each.
	for sh := range shards {
		known += len(sh.open)
	}
	if known <= maxOpen {
		return math.MaxInt
	}
	var s Summary
	for sh := range shards {
		for _, p := range sh.open {
			s.count(p)
		}
		if s.Open > maxOpen {
			return sh.number
		}
	}
	return math.MaxInt
}
