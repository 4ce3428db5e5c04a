package ledger

import (
	"context"
	"errors"
	"iter"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sched"
	"github.com/sinkworker/sinkworker/internal/sink"
)

// Events is a way to read RAW_EVENTS. Its calls try once.
type Events interface {
	EventStream(ctx context.Context) (events.Stream, error)
	// AllEvents yields, in order, the messages that the stream holds from first to last.
	AllEvents(ctx context.Context, first, last uint64) iter.Seq2[events.Stored, error]
}

// Recorder is a worker's job of keeping the ledger. It copies RAW_EVENTS and, whenever
// events may have been lost, scans the store for what they told of.
//
// Every worker runs one, and none needs a lease: a recorder that finds a fresh file at
// the end of the chain leaves the work to whoever wrote that.
type Recorder struct {
	sink      *sink.RawSink
	events    Events
	scheduler sched.Scheduler
	interval  time.Duration
	log       *slog.Logger
	writer    *Writer

	// seen is the end of the chain as last seen.
	seen atomic.Pointer[tip]
	// scanning is the Since of the scan that this recorder has claimed, or 0.
	scanning atomic.Uint64
	// retried is when the unread partitions were last tried. It belongs to the scanning goroutine.
	retried time.Time
	// copyFailing and scanFailing are since when every try of that work has failed, or nil.
	copyFailing, scanFailing atomic.Pointer[time.Time]
}

// NewRecorder returns a recorder that has each event in the ledger within interval.
func NewRecorder(s *sink.RawSink, e Events, scheduler sched.Scheduler, interval time.Duration, log *slog.Logger) *Recorder {
	r := &Recorder{sink: s, events: e, scheduler: scheduler, interval: interval, log: log, writer: NewWriter(s.Store(), scheduler)}
	r.seen.Store(new(tip))
	return r
}

// During keeps the ledger while a worker's work runs, and returns what that returns. After a
// clean stop it records the last events, if it can do so quickly.
func (r *Recorder) During(ctx context.Context, work func(context.Context) error) error {
	recording, stop := context.WithCancel(ctx)
	job, recording := sched.NewGroup(recording, r.scheduler)
	job.Go(func() error {
		r.run(recording)
		return nil
	})
	err := work(ctx)
	stop()
	if err := errors.Join(err, job.Wait()); err != nil {
		return err
	}
	const patience = 3 * time.Second
	ctx, cancel := sched.WithTimeout(context.WithoutCancel(ctx), r.scheduler, patience)
	defer cancel()
	if err := r.flush(ctx); err != nil {
		r.log.WarnContext(ctx, "could not bring the ledger up to date; the next worker will", "error", err)
	}
	return nil
}

// run works until ctx ends, and outlasts any failure.
func (r *Recorder) run(ctx context.Context) {
	group, ctx := sched.NewGroup(ctx, r.scheduler)
	scanDue := sched.NewSignal()
	group.Go(func() error {
		next := pace{rest: r.interval / 2}
		return r.repeat(ctx, "could not add to the ledger", &r.copyFailing, func() error {
			defer scanDue.Send()
			return errors.Join(r.copyEvents(ctx, next.rest), r.renewClaim(ctx))
		}, func() error {
			next = r.pace()
			// Chance keeps workers that started together from racing for each file.
			return sched.Sleep(ctx, r.scheduler, next.pause+time.Duration(r.scheduler.Random(int64(r.interval/8)+1)))
		})
	})
	group.Go(func() error {
		return r.repeat(ctx, "could not scan the store for the ledger", &r.scanFailing,
			func() error { return errors.Join(r.scanIfDue(ctx), r.retryUnread(ctx)) },
			func() error { return r.scheduler.Wait(ctx, scanDue) })
	})
	_ = group.Wait() // Both end only with ctx.
}

// pace is the pause before a look at the stream, and how old the ledger's last file must then
// be for another to be added.
type pace struct{ pause, rest time.Duration }

// pace looks seldom at a quiet stream, and then has no time to rest as well.
func (r *Recorder) pace() pace {
	if seen := r.seen.Load(); r.age(seen.Written) > r.interval && seen.Scan.Since == 0 && r.copyFailing.Load() == nil {
		return pace{pause: r.interval / 2}
	}
	return pace{pause: r.interval / 8, rest: r.interval / 2}
}

// Stalled returns for how long the recorder has failed to copy events or to scan the store,
// or 0 if its last tries worked.
func (r *Recorder) Stalled() (longest time.Duration) {
	for _, since := range []*time.Time{r.copyFailing.Load(), r.scanFailing.Load()} {
		if since != nil {
			longest = max(longest, r.age(*since))
		}
	}
	return longest
}

// repeat calls work and pause in turn until pause fails. Of a series of work's failures it
// notes the start in since, and logs the first and then one a minute.
func (r *Recorder) repeat(ctx context.Context, failure string, since *atomic.Pointer[time.Time], work, pause func() error) error {
	var logged time.Time
	for {
		err := work()
		if err != nil {
			since.CompareAndSwap(nil, new(r.scheduler.Now()))
		}
		switch {
		case err == nil:
			logged = time.Time{}
			since.Store(nil)
		case ctx.Err() == nil && r.scheduler.Now().Sub(logged) >= time.Minute:
			logged = r.scheduler.Now()
			r.log.WarnContext(ctx, failure+"; trying again", "error", err)
		}
		if err := pause(); err != nil {
			return err
		}
	}
}

// flush records every event that is published by now, and leaves any scan to another worker.
func (r *Recorder) flush(ctx context.Context) error {
	if err := r.copyEvents(ctx, 0); err != nil {
		return err
	}
	if r.scanning.Load() == 0 {
		return nil
	}
	return r.updateScan(ctx, func(s *scan) { s.Claimed = time.Time{} })
}

// age is the distance of t from now, in either direction, since clocks differ and step.
func (r *Recorder) age(t time.Time) time.Duration { return r.scheduler.Now().Sub(t).Abs() }

func (r *Recorder) look(ctx context.Context) (*View, error) {
	v, err := r.writer.View(ctx)
	if err == nil {
		r.seen.Store(new(v.tip))
	}
	return v, err
}

// scanIfDue scans the store if the ledger calls for that, and no other worker is at it.
func (r *Recorder) scanIfDue(ctx context.Context) error {
	mine := r.scanning.Load()
	isFree := func(s scan) bool { return s.Since != 0 && (s.Since == mine || r.age(s.Claimed) > 4*r.interval) }
	if !isFree(r.seen.Load().Scan) {
		return nil
	}
	var claimed uint64
	_, err := r.writer.append(ctx, nil, func(p *progress, _ uint64) bool {
		claimed = 0
		if !isFree(p.Scan) {
			return false
		}
		claimed = p.Scan.Since
		if claimed != mine {
			p.Scan.Claimed = r.writer.now()
		}
		return claimed != mine
	})
	if err != nil {
		return err
	}
	r.scanning.Store(claimed)
	if claimed != 0 {
		if err := r.scan(ctx); err != nil {
			return err
		}
	}
	_, err = r.look(ctx)
	return err
}

func (r *Recorder) scan(ctx context.Context) error {
	filled, err := r.writer.Fill(ctx, r.sink, r.sink.Walk(ctx, partition.Selector{}))
	if err != nil {
		return err
	}
	r.report(ctx, filled)
	if err := r.noteUnread(ctx, nil, nil, filled.unread); err != nil {
		return err
	}
	if err := r.updateScan(ctx, func(s *scan) { *s = scan{} }); err != nil {
		return err
	}
	r.scanning.Store(0)
	return nil
}

func (r *Recorder) report(ctx context.Context, filled Filled) {
	if filled.Recorded > 0 {
		r.log.InfoContext(ctx, "added partitions to the ledger that were in the store already", "partitions", filled.Recorded)
	}
	if filled.PassedOver > 0 {
		r.log.WarnContext(ctx, "left damaged or unreadable partitions out of the ledger; see sinkworker verify", "partitions", filled.PassedOver, "first", filled.Cause)
	}
}

// renewClaim keeps others from starting the scan that this recorder is at.
func (r *Recorder) renewClaim(ctx context.Context) error {
	if s := r.seen.Load().Scan; s.Since == 0 || s.Since != r.scanning.Load() || r.age(s.Claimed) < 2*r.interval {
		return nil
	}
	if err := r.updateScan(ctx, func(s *scan) { s.Claimed = r.writer.now() }); err != nil {
		return err
	}
	_, err := r.look(ctx)
	return err
}

// updateScan changes the scan that this recorder has claimed, unless a later loss of
// events has called for another.
func (r *Recorder) updateScan(ctx context.Context, change func(*scan)) error {
	mine := r.scanning.Load()
	_, err := r.writer.append(ctx, nil, func(p *progress, _ uint64) bool {
		if mine == 0 || p.Scan.Since != mine {
			return false
		}
		change(&p.Scan)
		return true
	})
	return err
}
