package gaql_test

import (
	"bytes"
	"encoding/json"
	"testing"

	"github.com/sinkworker/sinkworker/loadtest/gaql"
)

func TestRowsAreDistinctJSONOfAbout330Bytes(t *testing.T) {
	seen := map[string]bool{}
	for _, seed := range []uint64{20_000_000_000, 20_000_000_001} {
		report := gaql.Report{Seed: seed, Rows: 1000}
		for row := range bytes.Lines(report.Payload()) {
			if !json.Valid(row) || seen[string(row)] {
				t.Fatalf("invalid or repeated row: %s", row)
			}
			seen[string(row)] = true
		}
		if _, size := report.Digest(); size < 320_000 || size > 340_000 {
			t.Errorf("1,000 rows take %d bytes", size)
		}
	}
	if len(seen) != 2000 {
		t.Errorf("got %d rows, want 2000", len(seen))
	}
}
