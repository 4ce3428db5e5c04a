package endtoend

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/iterate"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
)

func TestImportHoldsLargeMetadataForOnlyAFewPartitionsAtOnce(t *testing.T) {
	t.Parallel()
	const count = 3 * iterate.Overlapping
	for notes, waiting := range map[int]uint64{1: count, 100_000: iterate.Overlapping} {
		r, source := newScene(t, rig.Disk(t)), t.TempDir()
		for customer := range count {
			dir := filepath.Join(source, part(fmt.Sprint(customer)).path())
			meta := fmt.Sprintf(`{"source":"google_ads","customer_id":"%d","query_name":"campaign_daily","logical_date":"2024-06-01",
				"run_id":"2024-06-02T04:05:06.789Z","extracted_at":"2024-06-02T04:05:06.789Z","schema_version":"v1","api_version":"v16",
				"query_hash":"9f2c","record_count":0,"notes":%q}`, customer, strings.Repeat("x", notes))
			r.must(os.MkdirAll(dir, 0o755))
			r.must(os.WriteFile(filepath.Join(dir, partition.MetadataFile), []byte(meta), 0o644))
		}
		r.Sinkworker("init")
		importer := r.launch("import " + source)
		wantWaiting := func() error {
			if sent := r.Stream(broker.RawStream).CachedInfo().State.NumSubjects; sent != waiting {
				return fmt.Errorf("with notes of %d bytes, %d partitions wait for a verdict; want %d", notes, sent, waiting)
			}
			return nil
		}
		importer.AwaitLog("No worker is running")
		time.Sleep(time.Second) // Any more would be sent meanwhile.
		r.until(wantWaiting)
		r.StartWorker()
		r.wantInText(importer.Output(), fmt.Sprint(count, " imported"))
	}
}
