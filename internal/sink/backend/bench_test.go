package backend_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sinkworker/sinkworker/internal/jsonl"
	"github.com/sinkworker/sinkworker/internal/sink/backend"
	"github.com/sinkworker/sinkworker/internal/sink/sinktest"
)

// BenchmarkDisk writes and finalizes partitions, one after another.
func BenchmarkDisk(b *testing.B) {
	check := func(err error) {
		if err != nil {
			b.Fatal(err)
		}
	}
	row := `{"text":"` + strings.Repeat("x", 500) + `"}` + "\n"
	for _, size := range []struct{ messages, rowsEach int }{{1, 2}, {256, 512}} {
		b.Run(fmt.Sprint(size.messages*size.rowsEach, "rows"), func(b *testing.B) {
			s, err := backend.Open(b.Context(), backend.Config{Backend: backend.Filesystem, Root: b.TempDir()})
			check(err)
			defer s.Close()
			_, err = s.Prepare(b.Context())
			check(err)
			rows, err := jsonl.ParseRows([]byte(strings.Repeat(row, size.rowsEach)))
			check(err)
			b.SetBytes(int64(size.messages * size.rowsEach * len(row)))
			for i := 0; b.Loop(); i++ {
				id := sinktest.ID
				id.CustomerID = fmt.Sprint(i)
				w, _, err := s.WritePartition(b.Context(), id)
				check(err)
				for range size.messages {
					check(w.WriteRows(rows))
				}
				_, err = w.Finalize(b.Context(), sinktest.Metadata(int(w.Rows())), nil)
				check(err)
			}
		})
	}
}
