package bench

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/sinkworker/sinkworker/loadtest/check"
	"github.com/sinkworker/sinkworker/loadtest/observe"
	"github.com/sinkworker/sinkworker/loadtest/wire"
)

// A busy worker also serves extractors that send one partition after another,
// each as soon as the last is finalized.
const (
	busyExtractors = 4
	busyRows       = 5000
)

// latencyScenario times small partitions, one at a time, from sending the end to
// hearing the event. The percentiles are over the samples of all runs.
func (b *bench) latencyScenario(ctx context.Context) error {
	for _, backend := range b.Backends {
		s := setup{name: "latency", backend: backend}
		b.heading(s, fmt.Sprintf("from end message to event, partitions of %d rows", smallRows))
		if err := b.latency(ctx, "idle", s, 0); err != nil {
			return err
		}
		if err := b.latency(ctx, "busy", s, busyExtractors); err != nil {
			return err
		}
	}
	return nil
}

func (b *bench) latency(ctx context.Context, label string, s setup, extractors int) error {
	var samples []time.Duration
	var rows int
	var elapsed time.Duration
	for range b.Runs {
		err := b.withSite(ctx, s, func(at *site) error {
			if err := at.startBalanced(ctx, 1); err != nil {
				return err
			}
			t := &traffic{site: at}
			began := time.Now()
			taken, err := t.sample(ctx, b.scaled(200), extractors)
			if err != nil {
				return err
			}
			samples, rows, elapsed = append(samples, taken...), rows+t.sent.rows(), elapsed+time.Since(began)
			return at.stopAndCheck(ctx, t.sent.Sent)
		})
		if err != nil {
			return err
		}
	}
	ms := func(p float64) float64 { return percentile(samples, p).Seconds() * 1000 }
	b.figure(label, fmt.Sprintf("p50 %.1f ms, p99 %.1f ms of %d samples, at %s rows/s",
		ms(50), ms(99), len(samples), timings{elapsed}.rate(rows)))
	return nil
}

// traffic is the partitions that several extractors send to one site.
type traffic struct {
	site *site
	mu   sync.Mutex
	sent load
}

// sample takes count samples while so many other extractors keep the worker busy.
func (t *traffic) sample(ctx context.Context, count, others int) (samples []time.Duration, err error) {
	// A connection of their own keeps their rows from queueing ahead of ours here.
	theirs, err := observe.Connect(t.site.broker.URL())
	if err != nil {
		return nil, err
	}
	defer theirs.Conn().Close()

	group, ctx := errgroup.WithContext(ctx)
	sampling, finish := context.WithCancel(ctx)
	for range others {
		group.Go(func() error {
			for sampling.Err() == nil {
				if _, err := deliver(ctx, theirs, t.next(busyRows)); err != nil {
					return err
				}
			}
			return nil
		})
	}
	group.Go(func() error {
		defer finish()
		for range count {
			latency, err := deliver(ctx, t.site.js, t.next(smallRows))
			if err != nil {
				return err
			}
			samples = append(samples, latency)
		}
		return nil
	})
	err = group.Wait()
	return samples, err
}

func (t *traffic) next(rows int) check.Partition {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := nthPartition(len(t.sent.Partitions), rows)
	t.sent.Partitions = append(t.sent.Partitions, p)
	return p
}

// deliver sends p, and returns the time from sending its end to hearing its event.
func deliver(ctx context.Context, js jetstream.JetStream, p check.Partition) (time.Duration, error) {
	verdict, err := js.Conn().SubscribeSync(wire.Finalized + "." + p.Attempt.ID.Tokens())
	if err != nil {
		return 0, err
	}
	if err := verdict.AutoUnsubscribe(1); err != nil {
		return 0, err
	}
	if err := publish(ctx, js, rowsOf([]check.Partition{p}, batchRows)); err != nil {
		return 0, err
	}
	end := endOf(p)
	began := time.Now()
	if _, err := js.PublishMsg(ctx, end); err != nil {
		return 0, err
	}
	_, err = verdict.NextMsgWithContext(ctx)
	return time.Since(began), err
}
