package broker

import (
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
)

// Message is a message of RAW.
type Message struct {
	Sequence uint64
	// Time is when the broker stored it.
	Time  time.Time
	Shard int
	// Subject is the one that the extractor sent it to.
	Subject string
	Header  nats.Header
	// BadHeader means that it has headers, and they are malformed.
	BadHeader bool
	Body      []byte
	// Size is the bytes of its subject, headers and body.
	Size int
}

// splitShard undoes shardTransform. The shard is -1 if the subject has none.
func splitShard(stored string) (shard int, subject string) {
	rest, hasPrefix := strings.CutPrefix(stored, shardPrefix)
	number, subject, _ := strings.Cut(rest, ".")
	shard, err := strconv.Atoi(number)
	if !hasPrefix || err != nil {
		return -1, stored
	}
	return shard, subject
}

func (s storedMessage) message() Message {
	m := Message{Sequence: s.Sequence, Time: s.Time, Body: s.Data, Size: len(s.Subject) + len(s.Header) + len(s.Data)}
	m.Shard, m.Subject = splitShard(s.Subject)
	if len(s.Header) > 0 {
		var err error
		m.Header, err = nats.DecodeHeadersMsg(s.Header)
		m.BadHeader = err != nil
	}
	return m
}
