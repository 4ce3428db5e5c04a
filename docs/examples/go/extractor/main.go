// Command extractor sends one partition and waits until it is finalized.
package main

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/sinkworker/sinkworker/client"
)

type campaign struct {
	Name   string `json:"campaign_name"`
	Clicks int    `json:"clicks"`
}

func main() {
	if err := extract(); err != nil {
		log.Fatal(err)
	}
}

func extract() error {
	// The writer waits out a full stream or a missing broker for as long as this allows.
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	c, err := client.Connect()
	if err != nil {
		return err
	}
	defer c.Close()

	key := client.Key{Source: "google_ads", CustomerID: "1234567890", QueryName: "campaign_daily", LogicalDate: "2024-06-01"}
	writer, err := c.WritePartition(ctx, key, client.NewRunID(time.Now()))
	if err != nil {
		return err
	}
	for _, row := range []campaign{{"Brand", 120}, {"Generic", 45}} {
		if err := writer.WriteRow(ctx, row); err != nil {
			return err
		}
	}
	finalized, err := writer.Finalize(ctx, client.Metadata{SchemaVersion: "v1", APIVersion: "v16", QueryHash: "9f2c"})
	if err != nil {
		return err
	}
	fmt.Printf("finalized %d rows at %s\n", finalized.RecordCount, finalized.Path)
	return nil
}
