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
		free := max(limit/10*9-int64(used), 0)
		return min((free+max(droppable, 0)+3)/4, limit/32+1)
	}
	return room{share(stream.MaxBytes, stream.Bytes, spare*smallestEvent), share(stream.MaxMessages, stream.Messages, spare)}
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
