package events

import (
	"strconv"
	"strings"

	"github.com/sinkworker/sinkworker/internal/codec"
	"github.com/sinkworker/sinkworker/internal/partition"
)

// The headers of messages from extractors. They match in any letter case.
const (
	AttemptHeader  = "Raw-Attempt"
	OffsetHeader   = "Raw-Offset"
	EncodingHeader = "Content-Encoding"
)

// DiscardHeader marks an abort as an operator's, which also drops parked messages. It matches
// only as it is spelled here.
const DiscardHeader = "Raw-Discard"

// MaxNumber is the highest attempt or offset: the last integer that every JSON
// parser keeps exactly.
const MaxNumber = 1<<53 - 1

// Header is what a message's headers say.
type Header struct {
	Attempt int64
	// HasAttempt tells a Raw-Attempt of 0 from none.
	HasAttempt bool
	// BadAttempt means that the attempt the sender meant is unknown.
	BadAttempt bool
	Offset     int64
	// Numbered means that a rows message has a Raw-Offset, valid or not.
	Numbered bool
	Encoding codec.Codec
}

// ParseHeader reads the headers that matter to a message of the given kind.
// With a rejection it still returns what could be read.
func ParseHeader(kind Kind, header map[string][]string) (Header, *Rejection) {
	if len(header) == 0 {
		return Header{}, nil
	}
	attempt, offset, encoding := gather(header)
	if kind != Rows {
		offset = field{}
	}
	if kind == Abort {
		encoding = field{}
	}

	h := Header{HasAttempt: attempt.present, Numbered: offset.present}
	var bad *Rejection
	if h.Attempt, bad = attempt.number(AttemptHeader); bad != nil {
		h.BadAttempt = true
		return h, bad
	}
	if h.Offset, bad = offset.number(OffsetHeader); bad != nil {
		return h, bad
	}
	if h.Numbered && !h.HasAttempt {
		return h, Reject(InvalidHeader, "%s needs %s; send one on every message of the fetch, such as its start in Unix milliseconds", OffsetHeader, AttemptHeader)
	}
	h.Encoding, bad = encoding.codec()
	return h, bad
}

func gather(header map[string][]string) (attempt, offset, encoding field) {
	// Most messages have just these two, and looking up is far cheaper than ranging.
	if attempts, offsets := header[AttemptHeader], header[OffsetHeader]; len(header) == 2 && attempts != nil && offsets != nil {
		attempt.add(attempts)
		offset.add(offsets)
		return attempt, offset, encoding
	}
	for name, values := range header {
		switch {
		case strings.EqualFold(name, AttemptHeader):
			attempt.add(values)
		case strings.EqualFold(name, OffsetHeader):
			offset.add(values)
		case strings.EqualFold(name, EncodingHeader):
			encoding.add(values)
		}
	}
	return attempt, offset, encoding
}

// field gathers one header, which may come more than once.
type field struct {
	value                string
	present, contradicts bool
}

func (f *field) add(values []string) {
	for _, value := range values {
		value = strings.TrimSpace(value)
		f.contradicts = f.contradicts || f.present && value != f.value
		f.value, f.present = value, true
	}
}

func (f *field) number(name string) (int64, *Rejection) {
	if !f.present {
		return 0, nil
	}
	if f.contradicts {
		return 0, contradiction(name)
	}
	n, err := strconv.ParseUint(f.value, 10, 53)
	if err != nil {
		return 0, Reject(InvalidHeader, "%s is %s; send a whole number from 0 to %d", name, partition.Quote(f.value), MaxNumber)
	}
	return int64(n), nil
}

func (f *field) codec() (codec.Codec, *Rejection) {
	switch c := codec.Codec(strings.ToLower(f.value)); {
	case f.contradicts:
		return "", contradiction(EncodingHeader)
	case c.Compresses():
		return c, nil
	case c == "" || c == "identity":
		return "", nil
	default:
		return "", Reject(InvalidHeader, "%s is %s; send zstd or gzip, or leave it out", EncodingHeader, partition.Quote(f.value))
	}
}

func contradiction(name string) *Rejection {
	return Reject(InvalidHeader, "%s comes more than once with different values; send it once", name)
}
