package bench

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sinkworker/sinkworker/loadtest/wire"
)

// consumeRowByRow is the obvious design: one durable consumer decodes each row,
// appends it and acknowledges its message, and on an end writes the files and
// publishes an event. It appends in memory, so it is timed without the cost of
// the promise that its acknowledgements make.
func consumeRowByRow(ctx context.Context, at *site, l load) (time.Duration, error) {
	open := map[string]*files{}
	for _, p := range l.Partitions {
		open[p.Attempt.ID.Tokens()] = &files{folder: p.Attempt.ID.Path()}
	}
	write := durableWriter(at.storage)
	decoder, err := zstd.NewReader(nil)
	if err != nil {
		return 0, err
	}
	defer decoder.Close()

	config := jetstream.ConsumerConfig{Durable: "baseline", AckPolicy: jetstream.AckExplicitPolicy, AckWait: time.Hour}
	elapsed, err := consumeAll(ctx, at.js, config, func(msg jetstream.Msg) error {
		_, subject, _ := strings.Cut(msg.Subject(), ".raw.")
		if partition, isRows := strings.CutSuffix(subject, ".rows"); isRows {
			if err := appendRows(open[partition], msg, decoder); err != nil {
				return err
			}
			return msg.Ack()
		}
		partition := strings.TrimSuffix(subject, ".end")
		f := open[partition]
		delete(open, partition)
		f.metadata = msg.Data()
		if err := write(ctx, *f); err != nil {
			return err
		}
		if _, err := at.js.Publish(ctx, wire.Finalized+"."+partition, f.metadata); err != nil {
			return err
		}
		return msg.Ack()
	}, jetstream.PullMaxBytes(16<<20))
	if err == nil && len(open) > 0 {
		err = fmt.Errorf("%d partitions were not written", len(open))
	}
	return elapsed, err
}

func appendRows(f *files, msg jetstream.Msg, decoder *zstd.Decoder) (err error) {
	body := msg.Data()
	if msg.Headers().Get("Content-Encoding") == "zstd" {
		if body, err = decoder.DecodeAll(body, nil); err != nil {
			return err
		}
	}
	for line := range bytes.Lines(body) {
		var row map[string]json.RawMessage
		if err := json.Unmarshal(line, &row); err != nil {
			return err
		}
		f.payload = append(f.payload, line...)
	}
	return nil
}
