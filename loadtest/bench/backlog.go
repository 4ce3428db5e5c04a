package bench

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/sinkworker/sinkworker/internal/testing/testbed"
	"github.com/sinkworker/sinkworker/loadtest/observe"
)

// backlog is the folder of a stopped broker that holds a load. Each run starts a
// broker on a copy.
type backlog struct {
	load
	dir string
	// binary is the program that made the streams and will drain them, as in setup.
	binary string
}

// withBacklog fills a broker, without syncs to save time, and calls use.
func (b *bench) withBacklog(ctx context.Context, l load, binary string, use func(backlog) error) error {
	dir, err := os.MkdirTemp(b.dir, "backlog-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	broker, err := testbed.StartBroker(ctx, testbed.BrokerOptions{Dir: dir, NoSync: true})
	if err != nil {
		return err
	}
	if err := errors.Join(b.fill(ctx, broker, binary, l), broker.Stop(ctx)); err != nil {
		return err
	}
	return use(backlog{l, dir, binary})
}

func (b *bench) fill(ctx context.Context, broker *testbed.Broker, binary string, l load) error {
	if err := broker.InitWith(ctx, binary, b.Env...); err != nil {
		return err
	}
	js, err := observe.Connect(broker.URL())
	if err != nil {
		return err
	}
	defer js.Conn().Close()
	return publish(ctx, js, l.messages)
}

// drainage is what one worker took to drain a backlog.
type drainage struct {
	elapsed time.Duration
	testbed.Usage
}

// drain times one worker from its start to the last event, and checks what it wrote.
func (b *bench) drain(ctx context.Context, full backlog, s setup) (d drainage, err error) {
	s.backlog, s.binary = full.dir, full.binary
	err = b.withSite(ctx, s, func(at *site) error {
		began := time.Now()
		worker, err := at.startWorker()
		if err != nil {
			return err
		}
		ended, err := at.awaitEvents(ctx, full.events())
		if err != nil {
			return err
		}
		if err := at.stopAndCheck(ctx, full.Sent); err != nil {
			return err
		}
		d = drainage{elapsed: ended.Sub(began), Usage: worker.Usage()}
		return nil
	})
	return d, err
}

// drainRuns fills a broker with l and drains it once for each run.
func (b *bench) drainRuns(ctx context.Context, l load, s setup) (runs drainages, err error) {
	err = b.withBacklog(ctx, l, "", func(full backlog) error {
		for range b.Runs {
			d, err := b.drain(ctx, full, s)
			if err != nil {
				return err
			}
			runs = append(runs, d)
		}
		return nil
	})
	return runs, err
}
