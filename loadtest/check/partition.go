package check

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/sinkworker/sinkworker/loadtest/wire"
)

// AnyAttempt stands for the number of an attempt that a command has taken from the clock.
const AnyAttempt = -1

func (c *Checker) checkPartition(ctx context.Context, p Partition, result *Result) error {
	id := p.Attempt.ID
	files, err := takeSnapshot(ctx, c.store, id)
	if err != nil {
		return err
	}
	switch first, seen := c.firstSeen[id]; {
	case !seen:
		result.note(EventsMissing, 1, id.Path())
	case !first.complete():
		result.note(EventsWrong, 1, id.Path()+" was announced before its files existed")
	case first != files:
		result.note(ChangedAfterFinalization, 1, id.Path())
	}
	if !files.complete() {
		result.note(NeverFinalized, 1, id.Path())
		result.note(RowsLost, p.Report.Rows, id.Path())
		return nil
	}

	digest, size := p.Report.Digest()
	if files.payload.sha256 != digest {
		var stored bytes.Buffer
		if _, err := copyFile(ctx, &stored, c.store, id, wire.PayloadFile); err != nil {
			return err
		}
		for damage, n := range compareRows(p.Report.Payload(), stored.Bytes()) {
			result.note(Damage(damage), n, id.Path())
		}
	}

	totals := wire.Totals{RecordCount: p.Report.Rows, PayloadBytes: size, PayloadSHA256: digest}
	metadata, err := checkMetadata(files.metadataText, id, totals)
	if err != nil {
		result.note(MetadataWrong, 1, fmt.Sprintf("%s: %v", id.Path(), err))
	}
	want := wire.Event{
		Subject: wire.Finalized + "." + id.Tokens(),
		Type:    wire.Finalized,
		Data:    wire.EventData{ID: id, Attempt: p.Attempt.Number, Totals: totals, Path: id.Path(), Metadata: metadata},
	}
	for _, event := range c.finalized[id] {
		want.ID = c.finalized[id][0].ID
		if p.Attempt.Number == AnyAttempt {
			want.Data.Attempt = c.finalized[id][0].Data.Attempt
		}
		if strings.HasPrefix(event.Subject, "partition.for.") { // It was sent again to one loader.
			event.Subject = want.Subject
		}
		if event != want || event.ID == "" {
			result.note(EventsWrong, 1, fmt.Sprintf("got %+v, want %+v", event, want))
		}
	}
	return nil
}

// checkMetadata returns what the text says, and an error unless that is right.
func checkMetadata(text string, id wire.ID, totals wire.Totals) (wire.Metadata, error) {
	var got wire.Metadata
	if err := json.Unmarshal([]byte(text), &got); err != nil {
		return got, err
	}
	if _, err := time.Parse(time.RFC3339, got.ExtractedAt); err != nil {
		return got, fmt.Errorf("extracted_at: %w", err)
	}
	want := wire.Metadata{
		ID:            id,
		ExtractedAt:   got.ExtractedAt,
		SchemaVersion: wire.SchemaVersion,
		APIVersion:    wire.APIVersion,
		QueryHash:     wire.QueryHash,
		Totals:        totals,
	}
	if got != want {
		return got, fmt.Errorf("got %+v, want %+v", got, want)
	}
	return got, nil
}
