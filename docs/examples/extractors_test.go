//go:build external

package examples_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/testbed"
	"github.com/sinkworker/sinkworker/internal/testbed/rig"
)

// Each extractor sends the next day of June, with 165 clicks in all. Each program
// connects as the user of its role.
func TestExtractorsAndLoaders(t *testing.T) {
	blocks := readBlocks(t, "docs/extractors-and-loaders.md", 9)
	extractors, goLoader, nodeLoader, cliLoader, status := blocks[:5], blocks[5], blocks[6], blocks[7], blocks[8]
	root := rig.Path(t, ".")
	r := rig.New(t, rig.Options{Shipped: true})
	r.StartWorker()
	asLoader := append(r.Broker.Env(testbed.LoaderUser), "RAW_SINK_ROOT="+r.Root())
	js, err := jetstream.New(r.Connect(testbed.LoaderUser))
	rig.Check(t, err)

	for _, extractor := range extractors {
		t.Run(extractor.heading, func(t *testing.T) { extractor.run(t, root, r.Broker.Env(testbed.ExtractorUser)...) })
	}
	for name, loader := range map[string]block{"go-loader": goLoader, "node-loader": nodeLoader} {
		t.Run(loader.heading, func(t *testing.T) {
			process := loader.start(t, root, asLoader...)
			rig.Eventually(t, func() error {
				if process.Exited() {
					t.Fatal("the loader has exited")
				}
				consumer, err := js.Consumer(t.Context(), broker.EventsStream, name)
				if err != nil {
					return err
				}
				if got := consumer.CachedInfo().AckFloor.Stream; got != uint64(len(extractors)) {
					return fmt.Errorf("%d events are acknowledged, want %d", got, len(extractors))
				}
				for day := range extractors {
					want := fmt.Sprint("loaded 165 clicks from google_ads/customer_id=1234567890/query_name=campaign_daily/logical_date=2024-06-0", day+1)
					if !strings.Contains(process.Log(), want) {
						return fmt.Errorf("the loader has not said %q", want)
					}
				}
				return nil
			})
		})
	}
	for lookup, date := range map[block]string{cliLoader: "2024-06-01", status: "2024-06-05"} {
		t.Run(lookup.heading, func(t *testing.T) {
			if output := lookup.run(t, root, asLoader...); !strings.Contains(output, `"type":"partition.finalized"`) || !strings.Contains(output, date) {
				t.Errorf("want the finalized event of %s", date)
			}
		})
	}
}
