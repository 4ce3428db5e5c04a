package endtoend

import (
	"errors"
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
		r, source := newScene(t, rig.Disk(t)), foreignTree(t, count, notes)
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

func TestImportSaysOnceWhatHoldsUpAllItsPartitions(t *testing.T) {
	t.Parallel()
	r, source := newScene(t, rig.Disk(t)), foreignTree(t, 20, 1)
	importer := r.launch("import --timeout 4s " + source)
	importer.WantRefusal("--timeout has passed")
	if warnings := strings.Count(importer.Log(), "is held up"); warnings != 1 {
		t.Errorf("it warned %d times that there is no stream", warnings)
	}

	r.Sinkworker("init")
	r.launch("import --timeout 2s " + source).WantRefusal("no worker has answered; see `sinkworker status`")
}

func TestACopiedPartitionWithAWrongCountStaysOutOfTheLedgerUntilItIsMended(t *testing.T) {
	t.Parallel()
	r := newScene(t, rig.Disk(t))
	r.StartWorker()
	r.must(os.CopyFS(r.Root(), os.DirFS(foreignTree(t, 1, 1))))
	payload := filepath.Join(r.Root(), part("0").path(), partition.PayloadFile)
	r.must(os.WriteFile(payload, []byte("{}\r\n \n{\"long\":\""+strings.Repeat("x", 100_000)+"\"}"), 0o644))
	r.launch("announce").WantRefusal("the payload has 2 rows, and record_count is 0")

	r.must(os.WriteFile(payload, []byte("\n"), 0o644))
	r.Sinkworker("announce")
	r.wantInText(r.Sinkworker("verify"), "1 ok")
}

// foreignTree returns a folder of partitions without rows, as another tool would write them.
func foreignTree(t *testing.T, count, notesBytes int) string {
	root := t.TempDir()
	for customer := range count {
		dir := filepath.Join(root, part(fmt.Sprint(customer)).path())
		meta := fmt.Sprintf(`{"source":"google_ads","customer_id":"%d","query_name":"campaign_daily","logical_date":"2024-06-01",
			"run_id":"2024-06-02T04:05:06.789Z","extracted_at":"2024-06-02T04:05:06.789Z","schema_version":"v1","api_version":"v16",
			"query_hash":"9f2c","record_count":0,"notes":%q}`, customer, strings.Repeat("x", notesBytes))
		if err := errors.Join(os.MkdirAll(dir, 0o755), os.WriteFile(filepath.Join(dir, partition.MetadataFile), []byte(meta), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
	return root
}
