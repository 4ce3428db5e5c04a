//go:build external

package examples_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sinkworker/sinkworker/client"
	"github.com/sinkworker/sinkworker/internal/testing/testbed"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/stores"
)

const queryingPage = "docs/querying.md"

// summary prints what the page's recipes have exported: sums by customer and date, and then the values that are easy to misread.
var summary = block{script: `duckdb -csv -noheader -c "
	SELECT _customer_id, _logical_date, _run_id, count(*), round(sum(metrics.conversions::DOUBLE), 6), count(label), count(metrics.cost)
	FROM read_parquet(getenv('EXPORT')) GROUP BY ALL ORDER BY ALL;
	SELECT customer_id, name, day, changed, ad.id, ad.at[1], ad.title, metrics.conversions::DOUBLE
	FROM read_parquet(getenv('EXPORT')) WHERE changed IS NOT NULL ORDER BY ALL"`}

const latestRows = `0042,2024-06-01,2024-06-02T04:05:06.789Z,1,7.0,0,0
0042,2024-06-02,2024-06-02T04:05:06.789Z,2,nan,0,0
1234567890,2024-06-01,2024-06-03T04:05:06.000Z,2,165.0,0,1
1234567890,2024-06-03,2024-06-02T04:05:06.789Z,31000,400.0,1000,0
1234567890,2024-06-04,2024-06-03T04:05:06.000Z,1,4.0,1,0
42,06-01-2024,2024-06-01,2024-06-01 10:11:12,123E4567-E89B-12D3-A456-426614174000,10:11,Infinity,7.0
43,06-02-2024,2024-06-02,2024-06-01 10:11:12.123450,NULL,NULL,NULL,1.5
44,06-03-2024,2024-06-03,2024-06-01T10:11:12+02:00,NULL,NULL,NULL,nan
`

func (s *queriedStore) wantExport(t *testing.T, recipe block, files string) string {
	t.Helper()
	rig.Check(t, os.RemoveAll(filepath.Join(s.Dir, "campaign_daily.parquet")))
	output := recipe.run(t, s.Dir, s.env()...)
	if got := summary.run(t, s.Dir, "EXPORT="+files); got != latestRows {
		t.Errorf("got\n%swant\n%s", got, latestRows)
	}
	return output
}

func TestEachToolTakesTheLatestRunsAsArrow(t *testing.T) {
	python := readCode(t, "python", 7)
	rig.EachStore(t, func(t *testing.T, store stores.Store) {
		s := newAwkwardStore(t, store)
		for tool, code := range map[string]string{
			"polars":  python[2] + "frame.write_parquet('campaign_daily.parquet')\n",
			"pandas":  python[3] + "frame.to_parquet('campaign_daily.parquet')\n",
			"parquet": python[4],
		} {
			t.Run(tool, func(t *testing.T) { s.wantExport(t, inPython(python[0]+code), "campaign_daily.parquet") })
		}
		const want = "[('0042', nan), ('1234567890', 569.0)]\n"
		if got := inPython(python[0]+python[1]).run(t, s.Dir, s.env()...); got != want {
			t.Errorf("DuckDB gives\n%swant\n%s", got, want)
		}
	})
}

func TestEachReaderOfFilesExportsTheLatestRuns(t *testing.T) {
	t.Parallel()
	shell, python := readBlocks(t, queryingPage, 3), readCode(t, "python", 7)
	s := newAwkwardStore(t, nil)
	// A payload that has no metadata yet.
	s.StartWorker("RAW_SINK_COMPRESSION=gzip")
	unfinished := s.add("1234567890", "campaign_daily", "2024-06-01", thirdRun, outdatedRow)
	rig.Check(t, os.Remove(filepath.Join(s.Root(), unfinished, "metadata.json")))

	t.Run("duckdb", func(t *testing.T) { s.wantExport(t, shell[1], "campaign_daily.parquet") })
	t.Run("spark", func(t *testing.T) {
		if exec.Command("python3", "-c", "import pyspark").Run() != nil {
			t.Skip("pyspark is not installed")
		}
		if output := s.wantExport(t, inPython(python[5]+python[6]), "campaign_daily.parquet/*.parquet"); !strings.Contains(output, fmt.Sprintln(s.rows)) {
			t.Errorf("all payloads have %d rows, and Spark says\n%s", s.rows, output)
		}
	})
	t.Run("the other calls of duckdb", func(t *testing.T) {
		for b, want := range map[block]string{
			shell[0]: "_customer_id,_logical_date,conversions\n0042,2024-06-01,7.0\n0042,2024-06-02,nan\n1234567890,2024-06-01,165.0\n1234567890,2024-06-03,400.0\n1234567890,2024-06-04,4.0\n",
			shell[2]: "metrics\n" + `"{""conversions"":100}"` + "\n",
		} {
			if got := b.run(t, s.Dir); got != want {
				t.Errorf("%s gives\n%swant\n%s", b.script, got, want)
			}
		}
	})
}

func TestHalfAnEmojiIsKeptAndFailsOnlyTheQueriesThatNeedIt(t *testing.T) {
	query := readBlocks(t, queryingPage, 3)[0]
	s := newQueriedStore(t, nil)
	s.StartWorker()
	s.add("7", "campaign_daily", "2024-06-01", firstRun, outdatedRow)
	path := s.add("7", "campaign_daily", "2024-06-02", firstRun, halfEmojiRow)
	if got := s.File(path + "/payload.jsonl"); got != halfEmojiRow+"\n" {
		t.Errorf("the row is stored as %s", got)
	}
	failing := query.start(t, s.Dir)
	if err := failing.Wait(rig.Context(t)); err == nil || !strings.Contains(failing.Log(), path) {
		t.Errorf("a query that needs the row ends with %v, and says %s", err, failing.Log())
	}
	s.save("latest.sql", strings.Replace(readCode(t, "sql", 1)[0], "/*';", "/logical_date=2024-06-01';", 1))
	if got := query.run(t, s.Dir); !strings.HasSuffix(got, "\n7,2024-06-01,100.0\n") {
		t.Errorf("the other day has\n%s", got)
	}
}

func TestTheSQLRecipeDropsNoFieldAndRoundsNoUnsignedID(t *testing.T) {
	t.Parallel()
	export := readBlocks(t, queryingPage, 3)[1]
	s := newQueriedStore(t, nil)
	s.StartWorker()
	s.add("7", "campaign_daily", "2024-06-01", firstRun, `{"id":18446744073709551615,"account":{"TIME_ZONE":"UTC"}}`)
	export.run(t, s.Dir)
	exported := block{script: `duckdb -csv -noheader -c "SELECT id, account.TIME_ZONE FROM 'campaign_daily.parquet'"`}
	if got := exported.run(t, s.Dir); got != "18446744073709551615,UTC\n" {
		t.Errorf("the export has %s", got)
	}
	s.add("7", "campaign_daily", "2024-06-02", firstRun, `{"ID":2}`)
	failing := export.start(t, s.Dir)
	if err := failing.Wait(rig.Context(t)); err == nil || !strings.Contains(failing.Log(), `but for its case: {"ID":2}`) {
		t.Errorf("a field that would be dropped ends it with %v, and it says %s", err, failing.Log())
	}
}

func TestTheSQLRecipeRefusesToRoundANumber(t *testing.T) {
	t.Parallel()
	export := readBlocks(t, queryingPage, 3)[1]
	s := newQueriedStore(t, nil)
	s.StartWorker()
	s.add("7", "campaign_daily", "2024-06-01", firstRun,
		`{"id":9007199254740993,"x":0.30000000000000004,"text":"\u59171234567890123456"}`, `{"x":1.2345678901234568e-05}`)
	export.run(t, s.Dir)
	for i, row := range []string{`{"x":0.12345678901234567}`, `{"id":9007199254740993,"x":9007199254740993}`, `{"n":[123456789012345678901]}`} {
		s.add("7", "campaign_daily", "2024-06-02", client.RunID(fmt.Sprintf("2024-06-0%dT04:05:06.000Z", i+3)), row)
		failing := export.start(t, s.Dir)
		if err := failing.Wait(rig.Context(t)); err == nil || !strings.Contains(failing.Log(), "rounded; use read_arrow: "+row) {
			t.Errorf("%s ends it with %v, and it says %s", row, err, failing.Log())
		}
	}
}

// readCode returns the page's blocks in a language, of which there must be want.
func readCode(t *testing.T, language string, want int) []string {
	t.Helper()
	var code []string
	for _, match := range regexp.MustCompile("(?ms)^```"+language+"\n(.*?)^```$").FindAllStringSubmatch(rig.Read(t, queryingPage), -1) {
		code = append(code, match[1])
	}
	if len(code) != want {
		t.Fatalf("%s has %d blocks of %s, and this test knows %d", queryingPage, len(code), language, want)
	}
	return code
}

func inPython(code string) block { return block{script: "python3 - <<'PYTHON'\n" + code + "PYTHON\n"} }

const (
	firstRun, secondRun, thirdRun = "2024-06-02T04:05:06.789Z", "2024-06-03T04:05:06.000Z", "2024-06-04T04:05:06.000Z"

	outdatedRow  = `{"metrics":{"conversions":100}}`
	halfEmojiRow = `{"label":"Sale \ud83d","metrics":{"conversions":3}}`
)

// queriedStore is a rig whose folder has the files that the page says to save.
type queriedStore struct {
	*rig.Rig
	t      *testing.T
	client *client.Client
	// rows counts those of all payloads.
	rows int
}

// newQueriedStore takes nil for a store in data/raw.
func newQueriedStore(t *testing.T, store stores.Store) *queriedStore {
	t.Helper()
	s := &queriedStore{Rig: rig.New(t, rig.Options{Shipped: true, Store: store}), t: t}
	var err error
	s.client, err = client.New(s.Connect(testbed.ExtractorUser))
	rig.Check(t, err)
	s.save("latest.sql", readCode(t, "sql", 1)[0])
	return s
}

// env gives Python the package and the store, and keeps Spark to this machine.
func (s *queriedStore) env() []string {
	return append(s.Store.Env(), "PYTHONPATH="+rig.Path(s.t, "python/src")+":"+os.Getenv("PYTHONPATH"), "PYTHONDONTWRITEBYTECODE=1",
		"SPARK_LOCAL_IP=127.0.0.1", "PYSPARK_SUBMIT_ARGS=--conf spark.ui.enabled=false pyspark-shell")
}

func (s *queriedStore) save(name, text string) {
	rig.Check(s.t, os.WriteFile(filepath.Join(s.Dir, name), []byte(text), 0o600))
}

func (s *queriedStore) write(customer, query, date string, run client.RunID, rows ...string) *client.PartitionWriter {
	ctx := rig.Context(s.t)
	writer, err := s.client.WritePartition(ctx, client.Key{Source: "google_ads", CustomerID: customer, QueryName: query, LogicalDate: date}, run)
	rig.Check(s.t, err)
	for _, row := range rows {
		rig.Check(s.t, writer.WriteJSON(ctx, []byte(row)))
	}
	return writer
}

// add finalizes a partition, and returns its path.
func (s *queriedStore) add(customer, query, date string, run client.RunID, rows ...string) string {
	finalized, err := s.write(customer, query, date, run, rows...).Finalize(rig.Context(s.t), client.Metadata{SchemaVersion: "v1", APIVersion: "v16", QueryHash: "9f2c"})
	rig.Check(s.t, err)
	s.rows += len(rows)
	return finalized.Path
}

// newAwkwardStore has all that a careless query would get wrong, in every compression.
func newAwkwardStore(t *testing.T, store stores.Store) *queriedStore {
	t.Helper()
	const customer, query = "1234567890", "campaign_daily"
	s := newQueriedStore(t, store)
	for day, compression := range []string{"none", "zstd", "gzip"} {
		worker := s.StartWorker("RAW_SINK_COMPRESSION=" + compression)
		// A rerun that found no rows.
		s.add("55", query, fmt.Sprint("2024-06-1", day), firstRun, outdatedRow)
		s.add("55", query, fmt.Sprint("2024-06-1", day), secondRun)
		switch compression {
		case "none":
			// A rerun with a new field.
			s.add(customer, query, "2024-06-01", firstRun, outdatedRow)
			s.add(customer, query, "2024-06-01", secondRun, `{"metrics":{"conversions":120}}`, `{"metrics":{"conversions":45,"cost":1.5}}`)
			s.add(customer, "keyword_daily", "2024-06-01", thirdRun, outdatedRow)
		case "zstd":
			// A fraction and a field that come after any sample has ended.
			zeros := slices.Repeat([]string{`{"metrics":{"conversions":0}}`}, 30_000)
			fractions := slices.Repeat([]string{`{"metrics":{"conversions":0.4},"label":"new"}`}, 1000)
			s.add(customer, query, "2024-06-03", firstRun, slices.Concat(zeros, fractions)...)
		default:
			// A run with half an emoji, and its correction.
			s.add(customer, query, "2024-06-04", firstRun, halfEmojiRow)
			s.add(customer, query, "2024-06-04", secondRun, `{"label":"Sale","metrics":{"conversions":4}}`)
			// A customer ID with leading zeros, which the rows spell otherwise, text that looks like times, and protobuf's NaN.
			s.add("0042", query, "2024-06-01", firstRun,
				`{"customer_id":42,"name":"06-01-2024","day":"2024-06-01","changed":"2024-06-01 10:11:12","metrics":{"conversions":7},`+
					`"ad":{"id":"123E4567-E89B-12D3-A456-426614174000","at":["10:11"],"title":"Infinity"}}`)
			s.add("0042", query, "2024-06-02", firstRun,
				`{"customer_id":43,"name":"06-02-2024","day":"2024-06-02","changed":"2024-06-01 10:11:12.123450","metrics":{"conversions":1.5}}`,
				`{"customer_id":44,"name":"06-03-2024","day":"2024-06-03","changed":"2024-06-01T10:11:12+02:00","metrics":{"conversions":"NaN"}}`)
			// A rerun that has no end yet, which the worker stages as it stops.
			rig.Check(t, s.write("0042", query, "2024-06-01", secondRun, outdatedRow).Flush(rig.Context(t)))
			s.add("0042", query, "2024-06-01", "2024-06-01T00:00:00.000Z") // Of the same key, so handled after it.
		}
		rig.Check(t, worker.Stop(rig.Context(t)))
	}
	if len(s.Files("_staging")) == 0 || len(s.Files("_sinkworker")) == 0 {
		t.Fatal("the store's own folders are empty")
	}
	return s
}
