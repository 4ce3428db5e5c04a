// Package plantest puts plans straight into a store, for tests and benchmarks that need a history of them.
package plantest

import (
	"context"
	"encoding/json"
	"iter"
	"time"

	"github.com/sinkworker/sinkworker/internal/jsonl"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/plan"
	"github.com/sinkworker/sinkworker/internal/sink"
)

// Write stores a plan as a worker would have at some time, and returns it without Counts.
func Write(ctx context.Context, s *sink.Site, run partition.RunID, keys iter.Seq[partition.Key], terms partition.Terms, at time.Time) (plan.Summary, error) {
	w, _, err := s.WritePartition(ctx, partition.PlanOf(run))
	if err != nil {
		return plan.Summary{}, err
	}
	defer w.Close()
	var lines []byte
	for key := range keys {
		line, _ := json.Marshal(key) // It has only strings.
		lines = append(append(lines, line...), '\n')
	}
	rows, err := jsonl.ParseRows(lines)
	if err == nil {
		err = w.WriteRows(rows)
	}
	if err != nil {
		return plan.Summary{}, err
	}
	meta := terms.Metadata()
	meta.RecordCount, meta.ExtractedAt = w.Rows(), string(partition.NewRunID(at))
	if _, err := w.Finalize(ctx, meta, nil); err != nil {
		return plan.Summary{}, err
	}
	return plan.Read(ctx, s, run)
}
