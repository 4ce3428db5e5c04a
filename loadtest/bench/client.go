package bench

import (
	"bytes"
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/sinkworker/sinkworker/client"
	"github.com/sinkworker/sinkworker/loadtest/check"
	"github.com/sinkworker/sinkworker/loadtest/wire"
)

// clientScenario times the Go client from its first row to the last event, with
// each kind of compression on the wire. Loopback hides what compression saves on
// a network, so the bytes sent are given too.
func (b *bench) clientScenario(ctx context.Context) error {
	const extractors = 4
	l := load{Sent: check.Sent{Partitions: newPartitions(16, b.scaled(32_000))}}
	payloads := make([][]byte, len(l.Partitions))
	for i, p := range l.Partitions {
		payloads[i] = p.Report.Payload()
	}

	for _, backend := range b.Backends {
		s := setup{name: "client", backend: backend}
		b.heading(s, fmt.Sprintf("%s rows in %d partitions, %d written at a time", comma(l.rows()), len(l.Partitions), extractors))
		for _, compression := range []client.Compression{client.Uncompressed, client.Zstd, client.Gzip} {
			var sent uint64
			runs, err := b.timeLive(ctx, l, s, 1, func(at *site) error {
				conn := at.js.Conn()
				c, err := client.New(conn, client.WithCompression(compression))
				if err != nil {
					return err
				}
				defer c.Close()
				group, ctx := errgroup.WithContext(ctx)
				group.SetLimit(extractors)
				before := conn.Stats().OutBytes
				for i, p := range l.Partitions {
					group.Go(func() error { return writePartition(ctx, c, p.Attempt, payloads[i]) })
				}
				err = group.Wait()
				sent = conn.Stats().OutBytes - before
				return err
			})
			if err != nil {
				return err
			}
			b.figure(fmt.Sprint("compression ", compression),
				fmt.Sprintf("%s %11s rows/s %5d bytes sent a row", runs, runs.rate(l.rows()), sent/uint64(l.rows())))
		}
	}
	return nil
}

func writePartition(ctx context.Context, c *client.Client, attempt wire.Attempt, payload []byte) error {
	id := attempt.ID
	key := client.Key{Source: id.Source, CustomerID: id.CustomerID, QueryName: id.QueryName, LogicalDate: id.LogicalDate}
	writer, err := c.WritePartition(ctx, key, client.RunID(id.RunID), client.WithAttempt(attempt.Number))
	if err != nil {
		return err
	}
	for row := range bytes.Lines(payload) {
		if err := writer.WriteJSON(ctx, row[:len(row)-1]); err != nil {
			return err
		}
	}
	_, err = writer.Finalize(ctx, client.Metadata{SchemaVersion: wire.SchemaVersion, APIVersion: wire.APIVersion, QueryHash: wire.QueryHash})
	return err
}
