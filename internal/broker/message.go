package broker

import (
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sinkworker/sinkworker/internal/events"
)

// Message is a message of RAW.
type Message struct {
	Sequence uint64
	// Time is when the broker stored it.
	Time  time.Time
	Shard int
	// Subject is the one that the extractor sent it to.
	Subject string
	// Kind is the subject's last token.
	Kind   events.Kind
	Header nats.Header
	// Says is what the headers say, as far as they could be read, and Defect what is
	// wrong with them.
	Says   events.Header
	Defect *events.Rejection
	// BadHeader means that it has headers, and they are malformed.
	BadHeader bool
	Body      []byte
	// Size is the bytes of its subject, headers and body.
	Size int
}

// Interpret fills in Kind, Says and Defect. That costs far less as the message arrives
// than in its partition's turn, when it has long left the processor's cache.
func (m *Message) Interpret() {
	if m.Kind = events.Kind(m.Subject[strings.LastIndexByte(m.Subject, '.')+1:]); m.Kind == events.Rows {
		m.Kind = events.Rows // Comparing with the constant then reads no bytes.
	}
	if m.Says, m.Defect = events.ParseHeader(m.Kind, m.Header); m.BadHeader {
		m.Says.BadAttempt = true
		m.Defect = events.Reject(events.InvalidHeader, "the headers are malformed; send them through a NATS client library")
	}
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
	m.Interpret()
	return m
}
