//go:build external

package examples_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/testing/testbed"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
)

// Each extractor sends another day of June, with 165 clicks in all. Each program
// connects as the user of its role.
func TestExtractorsAndLoaders(t *testing.T) {
	extractors := readBlocks(t, "docs/2-write-an-extractor.md", 5)
	loaders := readBlocks(t, "docs/3-load-a-warehouse.md", 4)[1:] // python/tests runs the mirror.
	goLoader, nodeLoader, cliLoader := loaders[0], loaders[1], loaders[2]
	status := readBlocks(t, "docs/4-orchestrate-a-night.md", 2)[1]
	root := rig.Path(t, ".")
	r := rig.New(t, rig.Options{Shipped: true})
	worker := r.StartWorker()
	asLoader := append(r.Broker.Env(testbed.LoaderUser), "RAW_SINK_ROOT="+r.Root())
	js, err := jetstream.New(r.Connect(testbed.LoaderUser))
	rig.Check(t, err)

	for _, extractor := range extractors {
		t.Run(extractor.heading, func(t *testing.T) { extractor.run(t, root, r.Broker.Env(testbed.ExtractorUser)...) })
	}
	for name, loader := range map[string]block{"go-loader": goLoader, "node-loader": nodeLoader} {
		t.Run(name, func(t *testing.T) {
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
	for lookup, date := range map[block]string{cliLoader: "2024-06-03", status: "2024-06-05"} {
		t.Run(lookup.heading, func(t *testing.T) {
			if output := lookup.run(t, root, asLoader...); !strings.Contains(output, `"type":"partition.finalized"`) || !strings.Contains(output, date) {
				t.Errorf("want the finalized event of %s", date)
			}
		})
	}
	t.Run("Node overhears another schema_version", func(t *testing.T) {
		r.AwaitTrimmed()
		rig.Check(t, worker.Stop(rig.Context(t)))
		const runID = "2024-06-09T00:00:00.000Z"
		const partition = "raw.google_ads.1234567890.campaign_daily.2024-06-02." + runID
		for _, m := range [][2]string{
			{".rows", `{"campaign_name":"Brand","clicks":100} {"campaign_name":"Generic","clicks":45} {"campaign_name":"Video","clicks":20}`},
			{".end", `{"record_count":3,"schema_version":"v2","api_version":"v16","query_hash":"9f2c"}`},
		} {
			_, err := r.JetStream().Publish(t.Context(), partition+m[0], []byte(m[1]))
			rig.Check(t, err)
		}
		script := `node --import 'data:text/javascript,Date.prototype.toISOString = () => "` + runID + `"' docs/examples/node/extractor.js`
		retry := block{script: script}.start(t, root, r.Broker.Env(testbed.ExtractorUser)...)
		rig.Eventually(t, func() error {
			if n := r.Count(broker.RawStream); n < 5 {
				return fmt.Errorf("%d messages are queued", n)
			}
			return nil
		})
		r.StartWorker()
		if err := retry.Wait(rig.Context(t)); err == nil || !strings.Contains(retry.Log(), "another schema_version;") {
			t.Errorf("it ended with %v:\n%s", err, retry.Log())
		}
	})
}
