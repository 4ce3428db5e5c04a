package deadletter

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/sinkworker/sinkworker/internal/events"
)

// These take the place of the reason in the summary of a letter that cannot be read. Its
// detail says where it is and what to do, its size is of what is left, and its subject is
// empty unless that can still be trusted.
const (
	// Damaged is a letter that is cut or garbled, or something that never was one.
	Damaged events.Reason = "damaged"
	// Unreadable is a file that the store refuses to read. It may be whole.
	Unreadable events.Reason = "unreadable"
)

// ErrBroken means that a letter is Damaged or Unreadable.
var ErrBroken = errors.New("the dead letter cannot be read")

// IsBroken reports whether a summary is that of a Damaged or Unreadable letter.
func IsBroken(summary events.LetterSummary) bool {
	return summary.Reason == Damaged || summary.Reason == Unreadable
}

// MayBeAnyones reports whether a broken letter has content, and no longer says whose.
func MayBeAnyones(summary events.LetterSummary) bool {
	return IsBroken(summary) && summary.Subject == "" && summary.Size > 0
}

var errCut = errors.New("part of it is missing")

// place is what is known of a letter without reading it.
type place struct {
	sequence uint64
	filing   filing
	// name is for operators.
	name   string
	size   int64
	stored time.Time
}

func bySequence(a, b place) int { return cmp.Compare(a.sequence, b.sequence) }

func (p place) broken(reason events.Reason, subject, detail string) events.DeadLetter {
	return events.DeadLetter{LetterSummary: events.LetterSummary{
		Sequence: p.sequence, Received: p.stored.UTC(), Subject: subject, Size: int(p.size),
		Rejection: *events.Reject(reason, "%s %s, or drop it with `sinkworker dlq rm %d`", p.name, detail, p.sequence),
	}}
}

func (p place) damaged(subject string, cause error) events.DeadLetter {
	return p.broken(Damaged, subject, fmt.Sprintf("is damaged (%v); restore it from a backup", cause))
}

// parse returns a chunk whose summary is of this letter, and agrees with the original.
func (p place) parse(content []byte) (events.Chunk, error) {
	if len(content) == 0 {
		return events.Chunk{}, errors.New("it is empty")
	}
	chunk, err := events.ParseChunk(content)
	if err != nil {
		return events.Chunk{}, err
	}
	if chunk.Sequence != p.sequence {
		return events.Chunk{}, fmt.Errorf("it says that it is letter %d", chunk.Sequence)
	}
	// The summary has U+FFFD for each byte that is not UTF-8, and so have runes.
	subject, _, whole := bytes.Cut(chunk.Part, []byte("\r\n"))
	if chunk.Offset == 0 && whole && string(bytes.Runes(subject)) != chunk.Subject {
		return events.Chunk{}, errors.New("it has two different subjects")
	}
	if p.filing != unfiled && p.filing != filingOf(chunk.Subject) {
		return events.Chunk{}, errors.New("it is filed under another partition than its own")
	}
	return chunk, nil
}

// join returns the letter that the chunks make, which may be a damaged one.
func (p place) join(chunks ...events.Chunk) events.DeadLetter {
	letter, err := events.JoinChunks(chunks)
	if err != nil {
		return p.damaged(chunks[0].Subject, errCut)
	}
	return letter
}
