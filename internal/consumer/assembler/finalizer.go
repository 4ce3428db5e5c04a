package assembler

import (
	"context"
	"errors"
	"fmt"

	"github.com/sinkworker/sinkworker/internal/consumer/assembly"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/sink"
)

// finalizer carries out the steps that an end calls for.
type finalizer struct{ *workspace }

// finalize creates the files, publishes the event, and deletes the staging. The checkpoint
// stays before the end until all three are done. It returns sink.ErrFinalized if another
// worker was first.
func (f finalizer) finalize(ctx context.Context, end *decoded) error {
	hadStaging := f.files.writer.Staged()
	if err := f.storeAndAnnounce(ctx, end); err != nil {
		return f.refuseEnd(ctx, end, err)
	}
	defer f.span.end()
	if !hadStaging {
		return nil
	}
	return f.files.clearStaging(f.span.enter(ctx, end.message.Header))
}

func (f finalizer) storeAndAnnounce(ctx context.Context, end *decoded) error {
	msg := end.message
	if end.bulky {
		if err := f.shared.bulky.Acquire(ctx); err != nil {
			return err
		}
		defer f.shared.bulky.Release()
		defer f.shared.decoder.release(end)
		if err := f.shared.decoder.decodeEnd(ctx, f.id, msg, end); err != nil {
			return err
		}
	}
	ctx = f.span.enter(ctx, msg.Header)
	done, err := f.files.finalize(ctx, end.metadata(), f.assembly.SealPoint(f.shared.config.Origin, msg.Sequence))
	if err != nil {
		return err
	}
	f.assembly.NoteSealed(done.seal)
	return f.reporter.announceFinalized(ctx, done.data, msg)
}

// refuseEnd deals with an end that the sink did not finalize the partition with.
func (f finalizer) refuseEnd(ctx context.Context, end *decoded, cause error) error {
	refusal := assembly.Step{Attempt: end.input.Attempt, Offset: f.assembly.Rows()}
	switch {
	case errors.Is(cause, sink.ErrDeleted):
		f.forget()
		return f.refuseDeleted(ctx, end.message)
	case errors.Is(cause, sink.ErrDigestMismatch):
		refusal.Rejection = assembly.WrongDigest(cause)
	case errors.Is(cause, sink.ErrConflict):
		refusal.Rejection = assembly.Conflict(cause)
	case errors.Is(cause, sink.ErrCountMismatch):
		return fmt.Errorf("%w: the assembly accepted an end, but %w", assembly.ErrAssertion, cause)
	default:
		return cause
	}
	return f.reject(ctx, f.id, end.message, refusal)
}

// announceAgain looks at the partition's files afresh, so that it states only what the store
// shows now. That needs no confirmation. For RepeatEvent, the end must agree with them.
func (f finalizer) announceAgain(ctx context.Context, end *events.Message, action assembly.Action) error {
	if err := f.shared.bulky.Acquire(ctx); err != nil {
		return err
	}
	defer f.shared.bulky.Release()
	found, err := f.openFinalized(ctx)
	if err != nil {
		return err
	}
	refusal := assembly.Step{Attempt: end.Parsed.Attempt, Offset: found.seal.Rows}
	if found.data == nil {
		refusal.Rejection = found.seal.AlreadyFinalized()
	} else if action == assembly.RepeatEvent {
		if refusal.Rejection, err = f.repeats.judgeEnd(ctx, end, found.data); err != nil {
			return err
		}
	}
	if refusal.Rejection != nil {
		return f.reject(ctx, f.id, end, refusal)
	}
	defer f.span.end()
	switch w, err := f.withdrawal(ctx); {
	case err != nil:
		return err
	case w == nil:
		return f.reporter.announceAgain(f.span.enter(ctx, end.Header), found.data, end)
	case end.Time.Before(w.At):
		return nil // It is read again, and a verdict now could pass for that on a later end.
	default:
		refusal.Rejection = events.Reject(events.Conflict, "its plan was withdrawn by %s, for good (%s); use a new run ID", w.By, w.Reason)
		return f.reject(ctx, f.id, end, refusal)
	}
}

// withdrawal returns nil unless the partition is a plan that is known to be withdrawn.
func (f finalizer) withdrawal(ctx context.Context) (w *events.Withdrawal, err error) {
	if !f.id.IsPlan() {
		return nil, nil
	}
	err = f.guard.read(ctx, func() error {
		run, err := f.shared.config.Sink.Plan(ctx, f.id.RunID)
		if w = run.Withdrawn; errors.Is(err, sink.ErrDamaged) {
			return nil
		}
		return err
	})
	return w, err
}

func (f finalizer) finishSeal(ctx context.Context, end *events.Message) error {
	if err := f.announceAgain(ctx, end, assembly.FinishSeal); err != nil {
		return err
	}
	return f.files.clearStaging(ctx)
}
