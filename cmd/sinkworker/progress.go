package main

import (
	"context"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/schollz/progressbar/v3"

	"github.com/sinkworker/sinkworker/internal/sched"
)

// progress counts work. It shows on standard error if that is a terminal and the
// work takes long enough to wonder about.
type progress struct {
	done atomic.Int64
	// stop takes it off the screen, and may be called again.
	stop func()
}

// Two totals have a meaning of their own.
const (
	unknownTotal = -1 // gives a spinner in place of a bar
	noProgress   = 0
)

// unlessPiped hides the progress of a command whose results may be going to a
// pager, which then has the terminal.
func unlessPiped(total int64) int64 {
	if info, err := os.Stdout.Stat(); err == nil && info.Mode()&os.ModeNamedPipe != 0 {
		return noProgress
	}
	return total
}

// advance counts one item.
func (p *progress) advance() { p.done.Add(1) }

// Write counts bytes.
func (p *progress) Write(data []byte) (int, error) {
	p.done.Add(int64(len(data)))
	return len(data), nil
}

func (c *console) countBytes(activity string, total int64) *progress {
	return c.count(activity, total, progressbar.OptionShowBytes(true), progressbar.OptionUseIECUnits(true))
}

func (c *console) count(activity string, total int64, opts ...progressbar.Option) *progress {
	if total == noProgress || !c.watched {
		return &progress{stop: func() {}}
	}
	bar := progressbar.NewOptions64(total, append(opts,
		progressbar.OptionSetWriter(c.stderr), progressbar.OptionSetDescription(activity), progressbar.OptionSetWidth(20),
		progressbar.OptionShowCount(), progressbar.OptionShowTotalBytes(total != unknownTotal),
		progressbar.OptionSpinnerType(14), progressbar.OptionSetSpinnerChangeInterval(0), progressbar.OptionClearOnFinish())...)
	bar.StartWithoutRender()

	p := new(progress)
	var painter sync.WaitGroup
	ctx, cancel := context.WithCancel(context.Background())
	painter.Go(func() {
		for delay := 500 * time.Millisecond; pause(ctx, delay); delay = 100 * time.Millisecond {
			c.paint(bar, p.done.Load())
		}
	})
	p.stop = func() {
		cancel()
		painter.Wait()
		c.mu.Lock()
		defer c.mu.Unlock()
		c.clearBar()
	}
	return p
}

func (c *console) paint(bar *progressbar.ProgressBar, done int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.bar = bar
	_ = bar.Set64(done) // The work goes on without it.
}

// clearBar makes room for a line. The caller holds the mutex.
func (c *console) clearBar() {
	if c.bar != nil {
		_ = c.bar.Clear()
		c.bar = nil
	}
}

// pause reports whether d passed before ctx ended.
func pause(ctx context.Context, d time.Duration) bool {
	return sched.Sleep(ctx, sched.System{}, d) == nil && ctx.Err() == nil
}
