// Command read prints the rows of the store that the environment names.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/sinkworker/sinkworker/client"
)

func main() {
	ctx := context.Background()
	sink, err := client.OpenSink(ctx)
	check(err)
	for id, err := range sink.Walk(ctx, client.Selection{}) {
		check(err)
		reader, err := sink.OpenPartition(ctx, id.Key, id.RunID)
		check(err)
		for row, err := range reader.Rows(ctx) {
			check(err)
			fmt.Printf("%s\n", row)
		}
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
