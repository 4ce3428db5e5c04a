package bench

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/sinkworker/sinkworker/internal/sched"
	"github.com/sinkworker/sinkworker/loadtest/observe"
	"github.com/sinkworker/sinkworker/loadtest/wire"
)

// idleScenario measures what workers cost while nothing is sent. It reads /proc, so it needs Linux.
func (b *bench) idleScenario(ctx context.Context) error {
	settling, lasts := time.Duration(b.scaled(30))*time.Second, time.Duration(b.scaled(60))*time.Second
	for _, backend := range b.Backends {
		for _, workers := range []int{4, 16} {
			s := setup{name: "idle", backend: backend}
			b.heading(s, fmt.Sprintf("%d workers for %s, from %s after their last partition", workers, lasts, settling))
			err := b.withSite(ctx, s, func(at *site) error { return at.idle(ctx, workers, settling, lasts) })
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// idle has the workers finalize partitions before and after, which shows that they were awake.
func (s *site) idle(ctx context.Context, workers int, settling, lasts time.Duration) error {
	if err := s.startBalanced(ctx, workers); err != nil {
		return err
	}
	good := &traffic{site: s}
	if err := finalize(ctx, s.js, good.next(smallRows)); err != nil {
		return err
	}
	before, errBefore := s.costAfter(ctx, settling)
	after, errAfter := s.costAfter(ctx, lasts)
	began := time.Now()
	if err := errors.Join(errBefore, errAfter, finalize(ctx, s.js, good.next(smallRows))); err != nil {
		return err
	}
	seconds := after.at.Sub(before.at).Seconds()
	s.bench.figure("synced writes", fmt.Sprintf("%.1f a second", float64(after.writes-before.writes)/seconds))
	s.bench.figure("CPU with the broker's", fmt.Sprintf("%.1f%% of a core", float64(after.ticks-before.ticks)/seconds))
	s.bench.figure("broker traffic", fmt.Sprintf("%.1f GB a day", float64(after.bytes-before.bytes)/seconds*24*60*60/1e9))
	s.bench.figure("the next partition", time.Since(began).Round(time.Millisecond).String())
	return s.stopAndCheck(ctx, good.sent.Sent)
}

// cost is what a site has used so far.
type cost struct {
	at time.Time
	// writes counts those to RAW_STATE, ticks the hundredths of a second of CPU, and bytes all
	// that the broker has read and written, on sockets and in files.
	writes, ticks, bytes uint64
}

func (s *site) costAfter(ctx context.Context, pause time.Duration) (cost, error) {
	if err := sched.Sleep(ctx, sched.System{}, pause); err != nil {
		return cost{}, err
	}
	state, err := observe.OpenStream(ctx, s.js, "KV_"+wire.StateBucket)
	if err != nil {
		return cost{}, err
	}
	c := cost{at: time.Now(), writes: state.CachedInfo().State.LastSeq}
	const userTime, systemTime, bytesRead, bytesWritten = 13, 14, 1, 3 // Places in the files; see proc(5).
	broker := s.broker.Nodes[0].Process().PID()
	err = errors.Join(addFields(&c.bytes, broker, "io", bytesRead, bytesWritten), addFields(&c.ticks, broker, "stat", userTime, systemTime))
	for _, worker := range s.workers {
		err = errors.Join(err, addFields(&c.ticks, worker.PID(), "stat", userTime, systemTime))
	}
	return c, err
}

// addFields adds to sum some of the numbers in one of a process's files.
func addFields(sum *uint64, pid int, file string, places ...int) error {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file))
	if err != nil {
		return err
	}
	for _, place := range places {
		n, err := strconv.ParseUint(strings.Fields(string(text))[place], 10, 64)
		if err != nil {
			return err
		}
		*sum += n
	}
	return nil
}
