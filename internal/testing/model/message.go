// Package model is the protocol of docs/protocol.md with nothing to crash and nothing to be
// fast about. Tests and the simulation hold the worker to it, so it shares no rule with the
// worker, and must import none of its packages.
package model

import (
	"crypto/sha256"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/sinkworker/sinkworker/internal/events"
)

// None stands for a header that a Message does not have.
const None = -1

// Message is a message as an extractor thinks of it.
type Message struct {
	Kind            events.Kind
	Attempt, Offset int
	// Rows are words, each of which stands for a row.
	Rows []string
	// Count and Digest are an end's.
	Count  int
	Digest string
	// Broken makes the body invalid.
	Broken bool
	// After is how long after the message before it the broker gets it.
	After time.Duration
}

// RowsAt returns a rows message.
func RowsAt(attempt, offset int, rows ...string) Message {
	return Message{Kind: events.Rows, Attempt: attempt, Offset: offset, Rows: rows}
}

// EndAt returns an end without a digest.
func EndAt(attempt, count int) Message {
	return Message{Kind: events.End, Attempt: attempt, Offset: None, Count: count}
}

// AbortAt returns an abort.
func AbortAt(attempt int) Message { return Message{Kind: events.Abort, Attempt: attempt, Offset: None} }

// Bad returns m with an invalid body. Any body will do for an abort.
func (m Message) Bad() Message {
	m.Broken = m.Kind != events.Abort
	return m
}

// Delayed returns m, sent so long after the message before it.
func (m Message) Delayed(d time.Duration) Message {
	m.After = d
	return m
}

// WithDigest returns an end with the digest of the given rows.
func (m Message) WithDigest(rows ...string) Message {
	m.Digest = DigestOf(rows)
	return m
}

// Header returns the message's headers.
func (m Message) Header() map[string][]string {
	header := map[string][]string{}
	if m.Attempt != None {
		header[events.AttemptHeader] = []string{strconv.Itoa(m.Attempt)}
	}
	if m.Offset != None {
		header[events.OffsetHeader] = []string{strconv.Itoa(m.Offset)}
	}
	return header
}

// Body returns the message's body.
func (m Message) Body() []byte {
	body := PayloadOf(m.Rows)
	if m.Kind == events.End {
		var digest string
		if m.Digest != "" {
			digest = fmt.Sprintf(`,"payload_sha256":%q`, m.Digest)
		}
		body = fmt.Sprintf(`{"record_count":%d,"schema_version":"v1","api_version":"v16","query_hash":"9f2c"%s}`, m.Count, digest)
	}
	if m.Broken {
		body += "{"
	}
	return []byte(body)
}

func (m Message) String() string {
	s := fmt.Sprintf("%s attempt=%d", m.Kind, m.Attempt)
	switch m.Kind {
	case events.Rows:
		s += fmt.Sprintf(" offset=%d %v", m.Offset, m.Rows)
	case events.End:
		s += fmt.Sprintf(" count=%d digest=%.6s", m.Count, m.Digest)
	case events.Abort, events.Withdraw:
	}
	if m.Broken {
		s += " (broken)"
	}
	return s
}

// PayloadOf returns the payload that holds the given rows.
func PayloadOf(rows []string) string {
	var payload strings.Builder
	for _, row := range rows {
		payload.WriteString(`{"row":` + strconv.Quote(row) + "}\n")
	}
	return payload.String()
}

// DigestOf returns that payload's SHA-256.
func DigestOf(rows []string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(PayloadOf(rows)))) }
