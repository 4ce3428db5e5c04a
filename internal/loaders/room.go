package loaders

import (
	"math"

	"github.com/sinkworker/sinkworker/internal/events"
)

// room is how much may be sent again before RAW_EVENTS is measured anew.
type room struct{ bytes, messages int64 }

// roomIn returns a share of what a stream can take before it drops the event at a sequence. The rest
// is for the workers' events, and for other senders who have measured the same.
func roomIn(stream events.Stream, needed uint64) room {
	const smallestEvent = 512
	spare := int64(min(max(needed, stream.First), stream.Last+1)-stream.First) - int64(stream.Holes())
	if needed > stream.Last {
		spare = int64(stream.Messages)
	}
	share := func(limit int64, used uint64, droppable int64) int64 {
		if limit <= 0 {
			return math.MaxInt64
		}
		return min((limit/10*9-int64(used)+max(droppable, 0)+3)/4, limit/32+1)
	}
	// The broker does not say how large the oldest events are, so they count for less than most.
	each := max(smallestEvent, int64(stream.Bytes/max(stream.Messages, 1)/2))
	return room{share(stream.MaxBytes, stream.Bytes, spare*each), share(stream.MaxMessages, stream.Messages, spare)}
}

func (r room) left() bool { return r.bytes > 0 && r.messages > 0 }

// take uses up the room for an event, and returns false if none was left.
func (r *room) take(event events.Event) bool {
	const envelope = 2 << 10
	if !r.left() {
		return false
	}
	r.messages--
	r.bytes -= envelope
	if event.Finalized != nil {
		r.bytes -= int64(len(event.Finalized.Metadata))
	}
	return true
}
