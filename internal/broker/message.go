package broker

import (
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/sinkworker/sinkworker/internal/events"
)

// splitShard undoes shardTransform.
func splitShard(stored string) (shard int, subject string) {
	rest, hasPrefix := strings.CutPrefix(stored, shardPrefix)
	number, subject, _ := strings.Cut(rest, ".")
	shard, err := strconv.Atoi(number)
	if !hasPrefix || err != nil {
		return strayShard, stored
	}
	return shard, subject
}

func (s storedMessage) message() events.Message {
	m := events.Message{Sequence: s.Sequence, Time: s.Time, Body: s.Data, Size: len(s.Subject) + len(s.Header) + len(s.Data)}
	m.Shard, m.Subject = splitShard(s.Subject)
	if len(s.Header) > 0 {
		var err error
		m.Header, err = nats.DecodeHeadersMsg(s.Header)
		m.BadHeader = err != nil
	}
	m.Interpret()
	return m
}
