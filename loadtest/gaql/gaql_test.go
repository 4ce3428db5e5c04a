package gaql_test

import (
	"bytes"
	"encoding/json"
	"testing"

	"github.com/sinkworker/sinkworker/loadtest/gaql"
)

func TestRowsAreDistinctJSONOfTheStatedSize(t *testing.T) {
	seen := map[string]bool{}
	for _, seed := range []uint64{20_000_000_000, 20_000_000_001, 20_000_000_002, 20_000_000_003} {
		report := gaql.Report{Seed: seed, Rows: 1000, Nested: seed%2 == 1}
		want := map[bool]int64{false: 330, true: 1150}[report.Nested]
		for row := range bytes.Lines(report.Payload()) {
			if !json.Valid(row) || seen[string(row)] {
				t.Fatalf("invalid or repeated row: %s", row)
			}
			seen[string(row)] = true
		}
		if _, size := report.Digest(); size/1000 < want*97/100 || size/1000 > want*103/100 {
			t.Errorf("1,000 rows take %d bytes", size)
		}
	}
	if len(seen) != 4000 {
		t.Errorf("got %d rows, want 4000", len(seen))
	}
}
