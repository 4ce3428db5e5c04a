// Command loader adds up the clicks of each finalized partition, until Ctrl-C.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/sinkworker/sinkworker/client"
)

func main() {
	if err := follow(); err != nil {
		log.Fatal(err)
	}
}

func follow() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	sink, err := client.OpenSink(ctx)
	if err != nil {
		return err
	}
	c, err := client.Connect()
	if err != nil {
		return err
	}
	defer c.Close()

	subscription := client.Subscription{Name: "go-loader", Filter: client.Key{QueryName: "campaign_daily"}}
	return c.Subscribe(ctx, subscription, func(ctx context.Context, event client.Finalized) error {
		return load(ctx, sink, event)
	})
}

// load may be called again for a partition that it has loaded.
func load(ctx context.Context, sink *client.Sink, event client.Finalized) error {
	reader, err := sink.OpenPartition(ctx, event.Key, event.RunID)
	if err != nil {
		return err
	}
	var clicks int
	for line, err := range reader.Rows(ctx) {
		if err != nil {
			return err
		}
		var row struct{ Clicks int }
		if err := json.Unmarshal(line, &row); err != nil {
			return err
		}
		clicks += row.Clicks
	}
	// The count and the digest have been checked by now, so this is where to commit.
	fmt.Printf("loaded %d clicks from %s\n", clicks, event.Path)
	return nil
}
