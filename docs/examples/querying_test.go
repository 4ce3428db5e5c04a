//go:build external

package examples_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/sinkworker/sinkworker/client"
	"github.com/sinkworker/sinkworker/internal/testbed"
	"github.com/sinkworker/sinkworker/internal/testbed/rig"
)

func TestQuerying(t *testing.T) {
	blocks := readBlocks(t, "docs/querying.md", 4)
	for _, compression := range []string{"none", "zstd", "gzip"} {
		t.Run(compression, func(t *testing.T) {
			dir := awkwardStore(t, compression)
			for i, want := range []string{
				"",
				"customer_id,logical_date,campaign_name,clicks\n0042,2024-06-01,Video,7\n1234567890,2024-06-01,Brand,120\n1234567890,2024-06-01,Generic,45\n",
				"customer_id,logical_date,record_count,rows_read\n0042,2024-06-01,1,1\n1234567890,2024-06-01,2,2\n1234567890,2024-06-02,0,0\n",
				"campaign_name,clicks\nBrand,100\n",
			} {
				if got := blocks[i].run(t, dir); got != want {
					t.Errorf("%s gives\n%swant\n%s", blocks[i].heading, got, want)
				}
			}
		})
	}
}

// awkwardStore returns a folder whose data/raw has all that a careless query would
// get wrong.
func awkwardStore(t *testing.T, compression string) string {
	t.Helper()
	r := rig.New(t, rig.Options{Shipped: true})
	r.StartWorker("RAW_SINK_COMPRESSION=" + compression)
	ctx := rig.Context(t)
	c, err := client.New(r.Connect(testbed.ExtractorUser))
	rig.Check(t, err)
	store := func(customer, query, date string, run client.RunID, rows ...string) (folder string) {
		writer, err := c.WritePartition(ctx, client.Key{Source: "google_ads", CustomerID: customer, QueryName: query, LogicalDate: date}, run)
		rig.Check(t, err)
		for _, row := range rows {
			rig.Check(t, writer.WriteJSON(ctx, []byte(row)))
		}
		finalized, err := writer.Finalize(ctx, client.Metadata{SchemaVersion: "v1", APIVersion: "v16", QueryHash: "9f2c"})
		rig.Check(t, err)
		return filepath.Join(r.Root(), finalized.Path)
	}
	const (
		customer, query      = "1234567890", "campaign_daily"
		first, second, third = "2024-06-02T04:05:06.789Z", "2024-06-03T04:05:06.000Z", "2024-06-04T04:05:06.000Z"
		outdated             = `{"campaign_name":"Brand","clicks":100}`
	)
	// A rerun with a new field, and after it a payload that has no metadata yet.
	store(customer, query, "2024-06-01", first, outdated)
	store(customer, query, "2024-06-01", second, `{"campaign_name":"Brand","clicks":120}`, `{"campaign_name":"Generic","clicks":45,"cost":1.5}`)
	rig.Check(t, os.Remove(filepath.Join(store(customer, query, "2024-06-01", third, outdated), "metadata.json")))
	// A rerun that found no rows.
	store(customer, query, "2024-06-02", first, outdated)
	store(customer, query, "2024-06-02", second)
	// A customer ID with leading zeros, which the rows spell otherwise; and another query.
	store("0042", query, "2024-06-01", first, `{"customer_id":42,"campaign_name":"Video","clicks":7}`)
	store(customer, "keyword_daily", "2024-06-01", third, outdated)
	return r.Dir
}
