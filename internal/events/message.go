package events

import (
	"strings"
	"time"
)

// Message is a message from an extractor, as the stream RAW stored it.
type Message struct {
	Sequence uint64
	// Time is when the broker stored it.
	Time  time.Time
	Shard int
	// Subject is the one that the extractor sent it to.
	Subject string
	// Kind is the subject's last token.
	Kind   Kind
	Header map[string][]string
	// Parsed is what the headers say, as far as they could be read, and Defect what is
	// wrong with them.
	Parsed Header
	Defect *Rejection
	// BadHeader means that it has headers, and they are malformed.
	BadHeader bool
	Body      []byte
	// Size is the bytes of its subject, headers and body.
	Size int
}

// Interpret fills in Kind, Parsed and Defect. That costs far less as the message arrives
// than in its partition's turn, when it has long left the processor's cache.
func (m *Message) Interpret() {
	m.Kind = Kind(m.Subject[strings.LastIndexByte(m.Subject, '.')+1:])
	if m.Kind == Rows {
		m.Kind = Rows // Sharing the constant's bytes lets later comparisons skip reading them.
	}
	m.Parsed, m.Defect = ParseHeader(m.Kind, m.Header)
	if m.BadHeader {
		m.Parsed.BadAttempt = true
		m.Defect = Reject(InvalidHeader, "the headers are malformed; send them through a NATS client library")
	}
}

// Partition returns what the subjects of one partition's messages share: all but the
// last token. If that is a wildcard it stays, and makes the partition an invalid one of
// its own, since the broker did not put the message in the real partition's shard.
func (m *Message) Partition() string {
	if m.Kind == "*" || m.Kind == ">" {
		return m.Subject
	}
	return m.Subject[:max(len(m.Subject)-len(m.Kind)-1, 0)]
}

// Footprint estimates the memory that the message takes.
func (m *Message) Footprint() int64 {
	const message, header = 256, 256
	return int64(m.Size + message + header*len(m.Header))
}

// Mark returns the message's place in the stream.
func (m *Message) Mark() Mark { return Mark{m.Sequence, m.Time} }

// Letter returns the message whole, in the form in which it is kept outside the stream.
func (m *Message) Letter(why Rejection) DeadLetter {
	letter := DeadLetter{
		LetterSummary: LetterSummary{Sequence: m.Sequence, Received: m.Time.UTC(), Subject: m.Subject, Rejection: why},
		Header:        m.Header, Body: m.Body,
	}
	if m.BadHeader {
		// Without headers it would pass for unnumbered rows of attempt 0.
		letter.Header = map[string][]string{AttemptHeader: {"unreadable"}}
	}
	return letter
}
