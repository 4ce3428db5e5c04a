package client_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"time"

	"github.com/sinkworker/sinkworker/client"
)

// An extractor writes rows, and finalizes them to hear that they are durable.
func ExampleClient_WritePartition() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	c, err := client.Connect()
	if err != nil {
		log.Panic(err)
	}
	defer c.Close()

	key := client.Key{Source: "google_ads", CustomerID: "1234567890", QueryName: "campaign_daily", LogicalDate: "2024-06-01"}
	w, err := c.WritePartition(ctx, key, "2024-06-02T04:05:06.789Z")
	if err != nil {
		log.Panic(err)
	}
	type row struct {
		CampaignName string `json:"campaign_name"`
		Clicks       int    `json:"clicks"`
	}
	for _, r := range []row{{"Brand", 120}, {"Generic", 45}} {
		if err := w.WriteRow(ctx, r); err != nil {
			log.Panic(err)
		}
	}
	stored, err := w.Finalize(ctx, client.Metadata{SchemaVersion: "v1", APIVersion: "v16", QueryHash: "9f2c"})
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(stored.RecordCount, "rows in", stored.Path)
	// Output:
	// 2 rows in google_ads/customer_id=1234567890/query_name=campaign_daily/logical_date=2024-06-01/run_id=2024-06-02T04:05:06.789Z
}

// A loader reads each partition as it is finalized. Its replicas share the name.
func ExampleClient_Subscribe() {
	ctx, stop := context.WithTimeout(context.Background(), time.Minute)
	defer stop()
	c, err := client.Connect()
	if err != nil {
		log.Panic(err)
	}
	defer c.Close()
	sink, err := client.OpenSink(ctx)
	if err != nil {
		log.Panic(err)
	}

	sub := client.Subscription{Name: "warehouse", Filter: client.Key{QueryName: "keyword_daily"}}
	err = c.Subscribe(ctx, sub, func(ctx context.Context, event client.Finalized) error {
		reader, err := sink.OpenPartition(ctx, event.Key, event.RunID)
		if err != nil {
			return err
		}
		for raw, err := range reader.Rows(ctx) {
			if err != nil {
				return err
			}
			var row struct{ Keyword string }
			if err := json.Unmarshal(raw, &row); err != nil {
				return err
			}
			fmt.Println(event.LogicalDate, row.Keyword)
		}
		stop() // A real loader goes on until it is told to stop.
		return nil
	})
	if err != nil {
		log.Panic(err)
	}
	// Output:
	// 2024-06-01 shoes
	// 2024-06-01 boots
}

// The last run ID is the latest run.
func ExampleSink_ListPartitions() {
	ctx := context.Background()
	sink, err := client.OpenSink(ctx)
	if err != nil {
		log.Panic(err)
	}
	key := client.Key{Source: "google_ads", CustomerID: "1234567890", QueryName: "keyword_daily", LogicalDate: "2024-06-01"}
	runs, err := sink.ListPartitions(ctx, key)
	if err != nil {
		log.Panic(err)
	}
	latest, err := sink.OpenPartition(ctx, key, runs[len(runs)-1])
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(runs, latest.Metadata().RecordCount)
	// Output: [2024-06-02T04:05:06.789Z] 2
}
