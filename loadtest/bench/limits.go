package bench

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/sinkworker/sinkworker/internal/testing/testbed/stores"
	"github.com/sinkworker/sinkworker/loadtest/check"
	"github.com/sinkworker/sinkworker/loadtest/observe"
	"github.com/sinkworker/sinkworker/loadtest/wire"
)

// readAndDiscard is the broker's limit: one unfiltered consumer without acks.
func readAndDiscard(ctx context.Context, at *site, _ load) (time.Duration, error) {
	config := jetstream.ConsumerConfig{AckPolicy: jetstream.AckNonePolicy, MemoryStorage: true}
	return consumeAll(ctx, at.js, config, func(jetstream.Msg) error { return nil }, jetstream.PullMaxBytes(16<<20))
}

// consumeAll times a new consumer from its creation until handle has had as many
// messages as RAW holds.
func consumeAll(ctx context.Context, js jetstream.JetStream, config jetstream.ConsumerConfig,
	handle func(jetstream.Msg) error, opts ...jetstream.PullConsumeOpt,
) (time.Duration, error) {
	raw, err := observe.OpenStream(ctx, js, wire.RawStream)
	if err != nil {
		return 0, err
	}
	left := raw.CachedInfo().State.Msgs

	began := time.Now()
	consumer, err := raw.CreateConsumer(ctx, config)
	if err != nil {
		return 0, err
	}
	done := make(chan error, 1)
	consuming, err := consumer.Consume(func(msg jetstream.Msg) {
		if left == 0 {
			return
		}
		left--
		if err := handle(msg); err != nil || left == 0 {
			left = 0
			done <- err
		}
	}, opts...)
	if err != nil {
		return 0, err
	}
	defer consuming.Stop()
	select {
	case err := <-done:
		return time.Since(began), err
	case <-ctx.Done():
		return 0, context.Cause(ctx)
	}
}

// writeFromMemory is the storage's limit: 32 goroutines write finished files, and then a disk
// is synced once.
func writeFromMemory(ctx context.Context, at *site, l load) (time.Duration, error) {
	all := make([]files, len(l.Partitions))
	for i, p := range l.Partitions {
		var err error
		if all[i], err = filesOf(p); err != nil {
			return 0, err
		}
	}

	write := durableWriter(at.storage)
	disk, onDisk := at.storage.(*stores.Disk)
	if onDisk {
		write = func(_ context.Context, f files) error { return writeUnsynced(filepath.Join(disk.Path, f.folder), f) }
	}
	began := time.Now()
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(writers)
	for _, f := range all {
		group.Go(func() error { return write(ctx, f) })
	}
	err := group.Wait()
	if onDisk {
		syscall.Sync()
	}
	return time.Since(began), err
}

func filesOf(p check.Partition) (files, error) {
	digest, size := p.Report.Digest()
	metadata, err := json.Marshal(wire.Metadata{
		ID: p.Attempt.ID, ExtractedAt: time.Now().UTC().Format(time.RFC3339),
		SchemaVersion: wire.SchemaVersion, APIVersion: wire.APIVersion, QueryHash: wire.QueryHash,
		Totals: wire.Totals{RecordCount: p.Report.Rows, PayloadBytes: size, PayloadSHA256: digest},
	})
	return files{folder: p.Attempt.ID.Path(), payload: p.Report.Payload(), metadata: metadata}, err
}

func writeUnsynced(dir string, f files) error {
	return errors.Join(os.MkdirAll(dir, 0o755),
		os.WriteFile(filepath.Join(dir, wire.PayloadFile), f.payload, 0o644),
		os.WriteFile(filepath.Join(dir, wire.MetadataFile), f.metadata, 0o644))
}
