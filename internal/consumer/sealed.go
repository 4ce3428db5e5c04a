package consumer

import "github.com/sinkworker/sinkworker/internal/events"

// seal is what an assembly knows of its finalized partition.
type seal struct {
	// sealPoint is zero unless the partition was sealed from this stream.
	sealPoint
	attempt, rows int64
	digest        string
	// damage is why nothing is known of the partition, if so.
	damage error
}

// sealPoint is the cursor that a finalized partition keeps in its metadata.
type sealPoint struct {
	// Origin names the stream. Sequence is the message that completed the
	// partition, and End the one whose metadata it has.
	Origin   uint64 `json:"origin"`
	Sequence uint64 `json:"sequence"`
	End      uint64 `json:"end"`
	// FirstRow is the digest of row 0, if the rows were numbered.
	FirstRow string `json:"first_row_sha256,omitempty"`
}

// markSealed takes the news that the partition is finalized. Nothing is waiting
// then, or it would not have been.
func (a *assembly) markSealed(s seal) {
	a.sealed, a.attemptState, a.unstaged = &s, attemptState{attempt: s.attempt, rows: s.rows}, 0
}

func (a *assembly) applySealed(m input) {
	switch s := a.sealed; {
	case m.sequence == s.End:
		a.steps = append(a.steps, step{action: finishSeal, sequence: m.sequence})
	case m.sequence <= s.Sequence:
		// A replay. Whatever it called for landed before the seal did.
	case m.defect != nil:
		a.reject(m, m.defect)
	case m.kind == events.Abort, m.kind == events.Rows && s.holds(m):
	case m.kind == events.End && s.matches(m):
		a.steps = append(a.steps, step{action: repeatEvent, sequence: m.sequence})
	default:
		a.reject(m, s.alreadyFinalized())
	}
}

// holds reports whether m repeats numbered rows of the partition.
func (s *seal) holds(m input) bool {
	return m.Numbered && s.FirstRow != "" && m.Attempt == s.attempt && m.Offset+m.count <= s.rows &&
		(m.digest == "" || m.digest == s.FirstRow)
}

func (s *seal) matches(end input) bool {
	return s.damage == nil && end.count == s.rows && (end.digest == "" || end.digest == s.digest)
}
