// Package ops is what operators do that changes things: discard, delete, replay and recover. It
// returns plain values, whose JSON is what the commands print, and knows nothing of command lines.
//
// Work on many partitions is an iterator. It goes only as far as it is ranged over,
// and its first error ends it.
package ops

import (
	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/query"
	"github.com/sinkworker/sinkworker/internal/sink"
)

// System is a broker and the store that its workers write to.
type System struct {
	Broker *broker.Broker
	Sink   *sink.Site
}

func (s System) query() query.System { return query.System{Broker: s.Broker, Sink: s.Sink} }
