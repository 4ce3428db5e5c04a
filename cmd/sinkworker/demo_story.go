package main

import (
	"context"
	"encoding/json"
	"fmt"
	"path"
	"strings"
	"time"

	"github.com/sinkworker/sinkworker/client"
)

// campaignRow is a row of the sample query.
type campaignRow struct {
	ID         int64  `json:"campaign_id"`
	Name       string `json:"campaign_name"`
	Clicks     int64  `json:"metrics_clicks"`
	CostMicros int64  `json:"metrics_cost_micros"`
}

var demoCustomers = []struct {
	id   string
	rows []campaignRow
}{
	{"1234567890", []campaignRow{{101, "Brand", 412, 96_300_000}, {102, "Summer sale", 187, 74_150_000}, {103, "Retargeting", 58, 12_020_000}}},
	{"9876543210", []campaignRow{{201, "Frühjahr", 95, 31_400_000}, {202, "新商品", 240, 58_900_000}}},
}

// demoStory is the demo's extractor and loader. Both use only the public client.
type demoStory struct {
	out    *console
	client *client.Client
	store  *client.Sink
	loaded chan demoLoad
}

// demoLoad is what the loader made of one event.
type demoLoad struct {
	event  client.Finalized
	rows   []string
	clicks int64
	err    error
}

// tell sends each customer's partition, and shows what the loader then gets.
func (s demoStory) tell(ctx context.Context) error {
	run := client.NewRunID(time.Now())
	var load demoLoad
	for _, customer := range demoCustomers {
		key := client.Key{Source: "google_ads", CustomerID: customer.id, QueryName: "campaign_daily", LogicalDate: "2024-06-01"}
		if err := s.out.line("The extractor sends %s of customer %s through JetStream.", plural(len(customer.rows), "row"), customer.id); err != nil {
			return err
		}
		if err := s.extract(ctx, key, run, customer.rows); err != nil {
			return err
		}
		select {
		case load = <-s.loaded:
		case <-ctx.Done():
			return ctx.Err()
		}
		if load.err != nil {
			return load.err
		}
		if err := s.out.text(load.String()); err != nil {
			return err
		}
	}
	return s.showMetadata(ctx, load.event.ID)
}

func (s demoStory) showMetadata(ctx context.Context, id client.ID) error {
	reader, err := s.store.OpenPartition(ctx, id.Key, id.RunID)
	if err != nil {
		return err
	}
	file, err := reader.Metadata().MarshalJSON()
	if err != nil {
		return err
	}
	return s.out.text(fmt.Sprintf("The last partition's metadata.json:\n%s\n\nTo look around: RAW_SINK_ROOT=%s sinkworker ls --long",
		indent(strings.TrimSpace(string(file))), demoRoot))
}

func (s demoStory) extract(ctx context.Context, key client.Key, run client.RunID, rows []campaignRow) error {
	w, err := s.client.WritePartition(ctx, key, run)
	if err != nil {
		return err
	}
	for _, row := range rows {
		if err := w.WriteRow(ctx, row); err != nil {
			return err
		}
	}
	_, err = w.Finalize(ctx, client.Metadata{SchemaVersion: "v1", APIVersion: "v16", QueryHash: "9f2c"})
	return err
}

// load handles an event. A failure ends the demo, where a real loader would return
// it and be called again.
func (s demoStory) load(ctx context.Context, event client.Finalized) error {
	load := demoLoad{event: event}
	load.err = load.read(ctx, s.store)
	select {
	case s.loaded <- load:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (l *demoLoad) read(ctx context.Context, store *client.Sink) error {
	reader, err := store.OpenPartition(ctx, l.event.Key, l.event.RunID)
	if err != nil {
		return err
	}
	for row, err := range reader.Rows(ctx) {
		if err != nil {
			return err
		}
		var campaign campaignRow
		if err := json.Unmarshal(row, &campaign); err != nil {
			return err
		}
		l.rows, l.clicks = append(l.rows, string(row)), l.clicks+campaign.Clicks
	}
	return nil
}

func (l demoLoad) String() string {
	const story = `The worker stores them in
  %s/
    %s  %s
    %s
The loader gets the event
  partition.finalized  record_count=%d payload_sha256=%.12s...
and reads the rows, with %d clicks in all:
%s

`
	e := l.event
	return fmt.Sprintf(story, path.Join(demoRoot, e.Path), path.Base(e.PayloadURI), byteSize(e.PayloadBytes), path.Base(e.MetadataURI),
		e.RecordCount, e.PayloadSHA256, l.clicks, indent(strings.Join(l.rows, "\n")))
}

func indent(text string) string { return "  " + strings.ReplaceAll(text, "\n", "\n  ") }
