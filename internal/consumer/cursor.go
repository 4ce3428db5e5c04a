package consumer

import (
	"encoding/json"
	"fmt"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/sink"
)

// cursor is the part of an assembly that the sink does not know, as it is staged
// with the rows. Its format is versioned with the segment's.
type cursor struct {
	Style    style             `json:"style,omitempty"`
	FirstRow string            `json:"first_row_sha256,omitempty"`
	Spoiled  *events.Rejection `json:"spoiled,omitempty"`
	Waiting  []uint64          `json:"waiting,omitempty"`
}

func (a *assembly) cursor() (json.RawMessage, error) {
	return json.Marshal(cursor{a.style, a.firstRow, a.spoiled, append(a.waiting.sequences(), a.rejoining...)})
}

// markStaged takes the news that the state is durable.
func (a *assembly) markStaged() { a.unstaged = 0 }

// resume continues from what the sink has staged.
func (a *assembly) resume(from sink.Resumed, attempt, rows int64) error {
	var c cursor
	if from.Cursor != nil {
		if err := json.Unmarshal(from.Cursor, &c); err != nil {
			return fmt.Errorf("the staged cursor is unreadable: %w", err)
		}
	}
	a.attemptState = attemptState{attempt: attempt, rows: rows, style: c.Style, firstRow: c.FirstRow, spoiled: c.Spoiled}
	a.applied, a.rejoining = from.Position, c.Waiting
	// Numbered rows can be sent again. Others would be appended in the wrong place.
	if from.LostRows && a.style != numbered && a.spoiled == nil {
		a.spoiled = lostStaging(attempt, rows)
	}
	return nil
}
