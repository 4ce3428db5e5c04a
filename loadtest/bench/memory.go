package bench

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"

	"github.com/klauspost/compress/zstd"
	"github.com/nats-io/nats.go"

	"github.com/sinkworker/sinkworker/loadtest/check"
	"github.com/sinkworker/sinkworker/loadtest/wire"
)

const (
	maxFiles     = 256
	gigabyteRows = 3_050_000
)

// memoryScenario drains loads that tempt a worker to grow, under a low limit on
// file descriptors.
func (b *bench) memoryScenario(ctx context.Context) error {
	bombs, err := compressionBombs(max(32, min(512, b.scaled(512))))
	if err != nil {
		return err
	}
	growths := []struct {
		about string
		load  func(times int) load
	}{
		{"the rows", func(times int) load { return interleaved(64, times*b.scaled(3200), batchRows) }},
		{"the open partitions", func(times int) load { return interleaved(times*b.scaled(1000), smallRows, batchRows) }},
		{"the partition's size", func(times int) load { return alone(times * b.scaled(gigabyteRows/10)) }},
	}

	for _, backend := range b.Backends {
		s := setup{name: "memory", backend: backend, maxFiles: maxFiles}
		b.heading(s, fmt.Sprintf("at most %d file descriptors", maxFiles))
		for _, l := range []load{giantAmongMany(b.scaled(10_000), b.scaled(gigabyteRows)), bombs} {
			if _, err := b.footprint(ctx, l, s); err != nil {
				return err
			}
		}
		for _, growth := range growths {
			once, err := b.footprint(ctx, growth.load(1), s)
			if err != nil {
				return err
			}
			tenfold, err := b.footprint(ctx, growth.load(10), s)
			if err != nil {
				return err
			}
			fmt.Fprintf(b.out, "  ten times %s takes %.1f times as long\n", growth.about, tenfold.over(once))
		}
	}
	return nil
}

func (b *bench) footprint(ctx context.Context, l load, s setup) (timings, error) {
	runs, err := b.drainRuns(ctx, l, s)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", l.about, err)
	}
	fmt.Fprintf(b.out, "  %s\n    %s, %s\n", l.about, runs.elapsed(), runs.usage())
	return runs.elapsed(), nil
}

func alone(rows int) load {
	l := interleaved(1, rows, batchRows)
	l.about = fmt.Sprintf("one partition of %s rows", comma(rows))
	return l
}

// giantAmongMany opens many partitions, sends a giant one whole, and only then
// ends the others.
func giantAmongMany(count, giantRows int) load {
	many, giant := newPartitions(count, smallRows), nthPartition(count, giantRows)
	_, size := giant.Report.Digest()
	return load{
		about:    fmt.Sprintf("%s partitions open while one of %s MB streams through", comma(count), comma(int(size/1e6))),
		messages: concat(rowsOf(many, batchRows), whole(giant), endsOf(many)),
		Sent:     check.Sent{Partitions: append(slices.Clip(many), giant)},
	}
}

// compressionBombs sends bodies of valid rows that inflate to so many MiB, each
// to a partition of its own, so that they can all be inflated at once.
func compressionBombs(mebibytes int) (load, error) {
	var gzipped, zstded bytes.Buffer
	gzipWriter := gzip.NewWriter(&gzipped)
	zstdWriter, err := zstd.NewWriter(&zstded)
	if err != nil {
		return load{}, err
	}
	mebibyte := bytes.Repeat([]byte("{\"a\":1}\n"), 1<<17)
	for range mebibytes {
		if _, err := io.MultiWriter(gzipWriter, zstdWriter).Write(mebibyte); err != nil {
			return load{}, err
		}
	}
	if err := errors.Join(gzipWriter.Close(), zstdWriter.Close()); err != nil {
		return load{}, err
	}

	var bombs []*nats.Msg
	excuses := map[string]check.Excuse{}
	add := func(encoding string, body []byte) {
		tag := strconv.Itoa(len(bombs))
		bomb := wire.Attempt{ID: wire.NthID(len(bombs)), Number: 1}.RowsAt(0, body)
		bomb.Header.Set("Content-Encoding", encoding)
		bomb.Header.Set(check.TagHeader, tag)
		bombs = append(bombs, bomb)
		excuses[tag] = check.Excuse{Reasons: []wire.Reason{wire.TooLarge}, Required: true}
	}
	for range 16 {
		add("gzip", gzipped.Bytes())
		add("zstd", zstded.Bytes())
	}
	return load{
		about:    fmt.Sprintf("%d gzip and zstd bodies that inflate to %d MiB each, all refused", len(bombs), mebibytes),
		messages: slices.Values(bombs),
		Sent:     check.Sent{Excuses: excuses},
	}, nil
}
