// Package assembler carries out what a partition's assembly decides: it writes rows,
// stages, finalizes, and stores dead letters. It does not know who gives it its turns.
package assembler

import (
	"context"
	"errors"
	"fmt"

	"github.com/sinkworker/sinkworker/internal/consumer/assembly"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink"
)

// Assembler works on one partition, for one goroutine at a time.
type Assembler struct {
	shared *Shared
	// id is as the subject spells it. If it is not valid, the sink is never touched.
	id    partition.ID
	state assemblerState

	assembly assembly.Assembly
	// event is the data of the partition's finalized event, once it has one.
	event *events.Finalized

	guard    guard
	files    files
	held     heldMessages
	reporter reporter
	span     partitionSpan
}

type assemblerState int

const (
	// unopened: the sink has not been asked where the partition stands.
	unopened assemblerState = iota
	// opened: the assembly has been told.
	opened
	// misaddressed: the subject names no partition, so every message is rejected.
	misaddressed
)

// New returns the assembler of the messages whose subject, without its last token, is given.
func New(shared *Shared, fence Fence, subject string) *Assembler {
	c := &shared.config
	id, _, invalid := events.ParseSubject(subject + "." + string(events.Rows))
	a := &Assembler{shared: shared, id: id, assembly: assembly.New(c.GapTimeout), guard: guard{fence: fence}}
	if invalid != nil {
		a.state = misaddressed
	}
	a.files = files{shared: shared, guard: &a.guard, id: &a.id}
	a.held = heldMessages{budget: &shared.held}
	a.span = partitionSpan{tracer: c.Instruments.Tracer, subject: subject, id: &a.id, began: c.Scheduler.Now()}
	a.reporter = reporter{shared: shared, span: &a.span}
	return a
}

// Run does a turn's work. It tries storage and the broker again without end, so an error
// means that ctx has ended or that the shard must be read again. Either way the Assembler
// can then only be closed.
func (a *Assembler) Run(ctx context.Context, t assembly.Turn) (assembly.Progress, error) {
	if err := a.run(ctx, t); err != nil {
		return assembly.Progress{}, fmt.Errorf("partition %s: %w", a.id, err)
	}
	progress := a.assembly.Progress()
	progress.Aborted, progress.Unfinished = a.files.aborted, a.files.writer != nil
	return progress, nil
}

// Close frees what the Assembler holds. What is not staged is dropped.
func (a *Assembler) Close() {
	a.held.clear()
	a.files.closeWriter()
	a.span.end()
}

func (a *Assembler) run(ctx context.Context, t assembly.Turn) error {
	if a.state == unopened {
		if err := a.open(ctx); err != nil {
			return err
		}
	}
	a.guard.noteReading()
	for i := range t.Messages {
		if err := a.handle(ctx, &t.Messages[i]); err != nil {
			return err
		}
	}
	if err := a.performAll(ctx, a.assembly.Expire(t.Now), &decoded{}); err != nil {
		return err
	}
	if unstaged := a.assembly.Progress().Unstaged; unstaged != 0 && unstaged <= t.StageUpTo {
		if err := a.stage(ctx); err != nil {
			return err
		}
	}
	if err := a.files.clearAborted(ctx, t.Committed); err != nil {
		return err
	}
	return a.files.rest(ctx)
}

// open finds out where the partition stands.
func (a *Assembler) open(ctx context.Context) error {
	a.state = opened
	staged, err := a.files.openWriter(ctx)
	if errors.Is(err, sink.ErrFinalized) {
		return a.openFinalized(ctx)
	}
	a.assembly.Resume(staged)
	return err
}

func (a *Assembler) openFinalized(ctx context.Context) error {
	found, err := a.files.openFinalized(ctx)
	a.assembly.MarkSealed(found.seal)
	a.event = found.data
	return err
}

func (a *Assembler) handle(ctx context.Context, msg *events.Message) error {
	if a.state == misaddressed {
		id, _, why := events.ParseSubject(msg.Subject)
		return a.reject(ctx, id, msg, assembly.Step{Attempt: msg.Parsed.Attempt, Rejection: why})
	}
	current, err := a.shared.decoder.decode(ctx, a.id, msg)
	if err != nil {
		return err
	}
	defer a.shared.decoder.release(&current)
	a.span.saw(msg.Header)
	return a.performAll(ctx, a.assembly.Apply(current.input), &current)
}

// performAll carries out steps in order. current is the message that caused them, if one did.
func (a *Assembler) performAll(ctx context.Context, steps []assembly.Step, current *decoded) error {
	for _, s := range steps {
		if err := a.perform(ctx, s, current); err != nil {
			return err
		}
	}
	return nil
}

func (a *Assembler) perform(ctx context.Context, s assembly.Step, current *decoded) error {
	switch s.Action {
	case assembly.BeginAttempt:
		return a.files.writer.Restart(s.Attempt)
	case assembly.AppendRows:
		return a.appendRows(ctx, s, current)
	case assembly.HoldMessage:
		a.held.add(*current.message)
		return nil
	case assembly.DropMessage:
		a.held.remove(s.Sequence)
		return nil
	case assembly.RejectMessage:
		return a.withMessage(ctx, s, current, func(msg *events.Message) error { return a.reject(ctx, a.id, msg, s) })
	case assembly.AbortAttempt:
		return a.withMessage(ctx, s, current, func(msg *events.Message) error { return a.abort(ctx, msg, s) })
	case assembly.FinalizePartition:
		return a.withMessage(ctx, s, current, func(msg *events.Message) error { return a.finalize(ctx, msg, current) })
	case assembly.RepeatEvent:
		return a.withMessage(ctx, s, current, func(msg *events.Message) error { return a.announceAgain(ctx, msg) })
	case assembly.FinishSeal:
		return a.withMessage(ctx, s, current, func(msg *events.Message) error { return a.finishSeal(ctx, msg) })
	}
	return fmt.Errorf("%w: step %+v has an unknown action", assembly.ErrAssertion, s)
}

// withMessage calls use with the message that a step is about: the current one, or one that
// has waited. use may take long, so the current message first returns its borrowed buffer.
func (a *Assembler) withMessage(ctx context.Context, s assembly.Step, current *decoded, use func(*events.Message) error) error {
	a.shared.decoder.release(current)
	if s.Sequence == current.input.Sequence {
		return use(current.message)
	}
	if msg := a.held.remove(s.Sequence); msg != nil {
		return use(msg)
	}
	var msg events.Message
	err := a.shared.broker.Retry(ctx, func() (err error) {
		msg, err = a.shared.config.Broker.Message(ctx, s.Sequence)
		return err
	})
	if err != nil {
		return fmt.Errorf("reading waiting message %d again: %w", s.Sequence, err)
	}
	return use(&msg)
}

func (a *Assembler) appendRows(ctx context.Context, s assembly.Step, current *decoded) error {
	if s.Sequence == current.input.Sequence && current.rows.Len() > 0 {
		return a.files.append(ctx, current.rows.Skip(int(s.Offset)))
	}
	return a.withMessage(ctx, s, current, func(msg *events.Message) error {
		d, err := a.shared.decoder.decode(ctx, a.id, msg)
		if err != nil {
			return err
		}
		defer a.shared.decoder.release(&d)
		return a.files.append(ctx, d.rows.Skip(int(s.Offset)))
	})
}

func (a *Assembler) reject(ctx context.Context, id partition.ID, msg *events.Message, s assembly.Step) error {
	ctx = a.span.enter(ctx, msg.Header)
	if err := a.guard.confirm(ctx); err != nil {
		return err
	}
	return a.reporter.reject(ctx, id, msg, s)
}

func (a *Assembler) stage(ctx context.Context) error {
	if written, decided := a.files.writer.Rows(), a.assembly.Rows(); written != decided {
		return fmt.Errorf("%w: %d rows are written, and %d should be", assembly.ErrAssertion, written, decided)
	}
	position, cursor := a.assembly.Snapshot()
	if err := a.files.stage(a.span.enter(ctx, nil), position, cursor); err != nil {
		return err
	}
	a.assembly.MarkStaged()
	return nil
}

// abort publishes its event first: once the abort is staged, no one handles it again.
func (a *Assembler) abort(ctx context.Context, msg *events.Message, s assembly.Step) error {
	ctx = a.span.enter(ctx, msg.Header)
	defer a.span.end()
	if err := a.guard.confirm(ctx); err != nil {
		return err
	}
	if err := a.reporter.announceRejection(ctx, a.id, msg, s); err != nil {
		return err
	}
	return a.files.abort(ctx, s.Sequence)
}

// finalize creates the files, publishes the event, and deletes the staging. The checkpoint
// stays before the end until all three are done.
func (a *Assembler) finalize(ctx context.Context, msg *events.Message, end *decoded) error {
	if end.message != msg {
		waited, err := a.shared.decoder.decode(ctx, a.id, msg)
		if err != nil {
			return err
		}
		a.shared.decoder.release(&waited)
		end = &waited
	}
	ctx = a.span.enter(ctx, msg.Header)
	meta := *end.meta
	if meta.ExtractedAt == "" {
		meta.ExtractedAt = msg.Time.UTC().Format("2006-01-02T15:04:05.000Z")
	}
	hadStaging := a.files.writer.Staged()
	done, err := a.files.finalize(ctx, meta, a.assembly.SealPoint(a.shared.config.Origin, msg.Sequence))
	if err != nil {
		return a.refuseEnd(ctx, end, err)
	}
	a.assembly.MarkSealed(done.seal)
	a.event = done.data

	defer a.span.end()
	if err := a.reporter.announceFinalized(ctx, done.data, msg); err != nil || !hadStaging {
		return err
	}
	return a.files.clearStaging(ctx)
}

// refuseEnd deals with an end that the sink did not finalize the partition with.
func (a *Assembler) refuseEnd(ctx context.Context, end *decoded, cause error) error {
	refusal := assembly.Step{Attempt: end.input.Attempt, Offset: a.assembly.Rows()}
	switch {
	case errors.Is(cause, sink.ErrFinalized):
		// Most likely a former owner got there first, with this very end.
		if err := a.openFinalized(ctx); err != nil {
			return err
		}
		return a.performAll(ctx, a.assembly.Apply(end.input), end)
	case errors.Is(cause, sink.ErrDigestMismatch):
		refusal.Rejection = assembly.WrongDigest(cause)
	case errors.Is(cause, sink.ErrConflict):
		refusal.Rejection = assembly.Conflict(cause)
	case errors.Is(cause, sink.ErrCountMismatch):
		return fmt.Errorf("%w: the assembly accepted an end, but %w", assembly.ErrAssertion, cause)
	default:
		return cause
	}
	return a.reject(ctx, a.id, end.message, refusal)
}

// announceAgain needs no confirmation: it states what the store shows.
func (a *Assembler) announceAgain(ctx context.Context, end *events.Message) error {
	defer a.span.end()
	return a.reporter.announceAgain(a.span.enter(ctx, end.Header), a.event)
}

func (a *Assembler) finishSeal(ctx context.Context, end *events.Message) error {
	if err := a.announceAgain(ctx, end); err != nil {
		return err
	}
	return a.files.clearStaging(ctx)
}
