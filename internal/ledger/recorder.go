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

// Recorder is the chore of keeping the ledger. It copies RAW_EVENTS and, whenever
// events may have been lost, scans the store for what they told of.
//
// Several at once only waste work: each file of the chain is created once, and has what
// the files before it lack.
type Recorder struct {
	sink      *sink.Site
	events    Events
	scheduler sched.Scheduler
	interval  time.Duration
	log       *slog.Logger
	writer    *Writer

	// seen is the end of the chain as last seen, and looked when that was.
	seen        atomic.Pointer[tip]
	looked      atomic.Pointer[time.Time]
	foundDamage atomic.Bool
	scanDue     sched.Signal
	// note is its file in notesDir, which it has written if noted. sawNotes means that this Run has
	// dealt with the others, and doubts counts the calls of Doubt that it has yet to. scanCalled is
	// the last file with which it called for a scan.
	note            string
	noted, sawNotes atomic.Bool
	doubts          atomic.Int64
	scanCalled      atomic.Uint64
	// route is the stream's, as last seen.
	route atomic.Pointer[string]
	// retried is when the unread partitions were last tried. It belongs to the scanning goroutine.
	retried time.Time
	// copyFailing and scanFailing are since when every try of that work has failed, or nil.
	copyFailing, scanFailing atomic.Pointer[time.Time]
}

// NewRecorder returns a recorder that has each event in the ledger within interval.
func NewRecorder(s *sink.Site, e Events, scheduler sched.Scheduler, interval time.Duration, log *slog.Logger) *Recorder {
	r := &Recorder{sink: s, events: e, scheduler: scheduler, interval: interval, log: log, writer: NewWriter(s.Store, scheduler)}
	r.scanDue, r.note = sched.NewSignal(), notesDir+"/"+sched.RandomText(scheduler, 16)
	r.seen.Store(new(tip))
	r.looked.Store(new(time.Time))
	return r
}

// Run keeps the ledger until ctx ends, and outlasts any failure. It may then be called again.
func (r *Recorder) Run(ctx context.Context) {
	r.seen.Store(new(tip)) // Another worker may have left a scan to do.
	group, ctx := sched.NewGroup(ctx, r.scheduler)
	defer r.sawNotes.Store(false)
	group.Go(func() error {
		return r.repeat(ctx, "could not add to the ledger", &r.copyFailing,
			func() error {
				defer r.scanDue.Send()
				return r.CopyEvents(ctx)
			},
			// The other half is for a try that fails, or for another worker to take over.
			func() error { return sched.Sleep(ctx, r.scheduler, r.interval/2) })
	})
	group.Go(func() error {
		return r.repeat(ctx, "could not scan the store for the ledger", &r.scanFailing,
			func() error { return errors.Join(r.resolveDoubts(ctx), r.scanIfDue(ctx), r.retryUnread(ctx)) },
			func() error { return r.scheduler.Wait(ctx, r.scanDue) })
	})
	_ = group.Wait() // Both end only with ctx.
}

const flushPatience = 3 * time.Second

// Flush records the events that are published by now, if it can do so quickly, even after ctx has
// ended. Every worker calls it as it stops, since the one that ran the recorder may be gone.
func (r *Recorder) Flush(ctx context.Context) {
	ctx, cancel := sched.WithTimeout(context.WithoutCancel(ctx), r.scheduler, flushPatience)
	defer cancel()
	err := r.CopyEvents(ctx)
	if err == nil {
		err = r.removeNote(ctx)
	}
	if err != nil {
		r.log.WarnContext(ctx, "could not bring the ledger up to date; the next worker will", "error", err)
	}
}

// Last returns the number of the last file that the recorder has seen, with no request.
func (r *Recorder) Last() uint64 { return r.seen.Load().Number }

// View returns the whole ledger as it is now. All of it is durable.
func (r *Recorder) View(ctx context.Context) (*View, error) { return r.writer.View(ctx) }

// Stalled returns for how long the recorder has failed to copy events or to scan the store,
// or 0 if its last tries worked or it does not run.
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
	defer since.Store(nil)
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

// age is the distance of t from now, in either direction, since clocks differ and step.
func (r *Recorder) age(t time.Time) time.Duration { return r.scheduler.Now().Sub(t).Abs() }

func (r *Recorder) look(ctx context.Context) (*View, error) {
	v, err := r.writer.View(ctx)
	r.reportDamage(ctx)
	if err == nil {
		r.looked.Store(new(r.scheduler.Now()))
		r.seen.Store(new(v.tip))
		if v.tip.Scan.Since > 0 {
			r.scanDue.Send() // Whoever has copied the events may not be Run.
		}
	}
	return v, err
}

// scanIfDue scans the store if the ledger calls for that.
func (r *Recorder) scanIfDue(ctx context.Context) error {
	due := r.seen.Load().Scan
	if due.Since == 0 {
		return nil
	}
	filled, err := r.writer.Fill(ctx, r.sink, r.sink.Walk(ctx, partition.Selector{}))
	if err == nil {
		err = r.recordDeletions(ctx)
	}
	if err != nil {
		return err
	}
	r.report(ctx, filled)
	if err := r.noteUnread(ctx, nil, nil, filled.unread); err != nil {
		return err
	}
	_, err = r.writer.append(ctx, nil, func(p *progress, _ uint64) bool {
		if p.Scan != due {
			return false // Another worker has done it, or a later loss of events calls for another.
		}
		p.Scan = scan{}
		return true
	})
	if err != nil {
		return err
	}
	_, err = r.look(ctx)
	return err
}

func (r *Recorder) report(ctx context.Context, filled Filled) {
	if filled.Recorded > 0 {
		r.log.InfoContext(ctx, "added partitions to the ledger that were in the store already", "partitions", filled.Recorded)
	}
	if filled.PassedOver > 0 {
		r.log.WarnContext(ctx, "left damaged or unreadable partitions out of the ledger; see sinkworker verify", "partitions", filled.PassedOver, "first", filled.Cause)
	}
}
