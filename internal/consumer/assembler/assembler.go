// Package assembler carries out what a partition's assembly decides: it writes rows,
// stages, finalizes, and stores dead letters. It does not know who gives it its turns.
package assembler

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sinkworker/sinkworker/internal/consumer/assembly"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/retry"
	"github.com/sinkworker/sinkworker/internal/sink"
)

// assembler carries out the steps of one partition's assembly, in order. After an error it can
// only be closed.
type assembler struct {
	workspace
	// blocked is the current turn's Clock.Blocked.
	blocked time.Time
	// fetchOver means that the last message was not rows.
	fetchOver bool
}

func (a *assembler) run(ctx context.Context, t assembly.Turn) (assembly.Progress, error) {
	if a.state == unopened {
		if err := a.open(ctx); err != nil {
			return assembly.Progress{}, err
		}
	}
	messages := a.guard.messages(t)
	a.blocked = t.Clock.Blocked
	for i := range messages {
		if a.fetchOver && a.isFinalized() {
			// An operator may have mended or removed the folder since the last fetch.
			if err := a.open(ctx); err != nil {
				return assembly.Progress{}, err
			}
		}
		if err := a.handle(ctx, &messages[i]); err != nil {
			return assembly.Progress{}, err
		}
	}
	err := a.endTurn(ctx, t)
	progress := a.assembly.Progress()
	progress.Unfinished = a.files.writer != nil || a.repeats.late.stored != nil
	return progress, err
}

// endTurn does what is due once a turn's messages are handled.
func (a *assembler) endTurn(ctx context.Context, t assembly.Turn) error {
	expired := a.guard.expire(&a.assembly, t.Clock)
	if err := a.performAll(ctx, expired, &decoded{}); err != nil || a.files.writer == nil {
		return err
	}
	if err := a.files.rest(ctx); err != nil {
		return err
	}
	if unstaged := a.assembly.Progress().Unstaged; unstaged != 0 && unstaged <= t.StageUpTo || a.files.writer.Crowded() {
		return a.stage(ctx)
	}
	return nil
}

func (a *assembler) handle(ctx context.Context, msg *events.Message) error {
	if err := a.noticeDeletion(ctx, msg); err != nil {
		return err
	}
	switch a.state {
	case deleted:
		return a.refuseDeleted(ctx, msg)
	case misaddressed:
		id, _, why := events.ParseSubject(msg.Subject)
		return a.reject(ctx, id, msg, assembly.Step{Attempt: msg.Parsed.Attempt, Rejection: why})
	case unstorable:
		return a.reject(ctx, a.id, msg, assembly.Step{Attempt: msg.Parsed.Attempt, Rejection: a.refusal})
	case unopened, opened:
	}
	if msg.Kind == events.Withdraw && a.id.IsPlan() {
		return a.withdraw(ctx, msg)
	}
	current, err := a.shared.decoder.decode(ctx, a.id, msg)
	if err != nil {
		return err
	}
	a.span.saw(msg.Header)
	if a.fetchOver = msg.Kind != events.Rows; a.fetchOver {
		a.repeats.late.close()
	}
	err = a.performAll(ctx, a.assembly.Apply(current.input, a.blocked), &current)
	a.shared.decoder.release(&current)
	if w := a.files.writer; err == nil && w != nil && w.Crowded() {
		return a.stage(ctx) // Scratch is full, and staging frees the spool.
	}
	return err
}

// performAll carries out steps in order. current is the message that caused them, if one did.
func (a *assembler) performAll(ctx context.Context, steps []assembly.Step, current *decoded) error {
	for _, s := range steps {
		if err := a.perform(ctx, s, current); err != nil {
			return err
		}
	}
	return nil
}

func (a *assembler) perform(ctx context.Context, s assembly.Step, current *decoded) error {
	switch s.Action {
	case assembly.BeginAttempt:
		return a.files.writer.Restart(s.Attempt)
	case assembly.AppendRows:
		return a.appendRows(ctx, s, current)
	case assembly.CompareOverlap:
		return a.compareOverlap(ctx, s, current)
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
	case assembly.CompareRows:
		return a.compareRows(ctx, s, current)
	case assembly.RepeatEvent:
		return a.withMessage(ctx, s, current, func(msg *events.Message) error { return a.finalizer().announceAgain(ctx, msg, s.Action) })
	case assembly.FinishSeal:
		return a.withMessage(ctx, s, current, func(msg *events.Message) error { return a.finalizer().finishSeal(ctx, msg) })
	}
	return fmt.Errorf("%w: step %+v has an unknown action", assembly.ErrAssertion, s)
}

// withMessage calls use with the message that a step is about: the current one, or one that
// has waited. use may take long, so the current message first returns its borrowed buffer.
func (a *assembler) withMessage(ctx context.Context, s assembly.Step, current *decoded, use func(*events.Message) error) error {
	a.shared.decoder.release(current)
	if s.Sequence == current.input.Sequence {
		return use(current.message)
	}
	return a.held.useUp(ctx, s.Sequence, use)
}

func (a *assembler) appendRows(ctx context.Context, s assembly.Step, current *decoded) error {
	w := a.files.writer
	if s.Sequence == current.input.Sequence && current.rows.Len() > 0 {
		if err := w.WriteRows(current.rows.Skip(int(s.Offset))); err == nil || retry.IsFinal(err) {
			return err
		}
	}
	// Scratch may be full until other partitions have staged, so each try decodes the message
	// anew and holds nothing in between.
	return a.withMessage(ctx, s, current, func(msg *events.Message) error {
		return a.shared.config.StorageCalls.Retry(ctx, func() error {
			return a.shared.decoder.with(ctx, a.id, msg, func(d *decoded) error { return w.WriteRows(d.rows.Skip(int(s.Offset))) })
		})
	})
}

// compareOverlap goes on with a message as the assembly decides once it has the answer.
func (a *assembler) compareOverlap(ctx context.Context, s assembly.Step, current *decoded) error {
	a.shared.decoder.release(current)
	agrees, err := a.repeats.agrees(ctx, current.message, s.Overlap)
	if err != nil {
		return err
	}
	return a.performAll(ctx, a.assembly.Compared(current.input, agrees), current)
}

// compareRows rejects rows for a finalized partition, unless it has them.
func (a *assembler) compareRows(ctx context.Context, s assembly.Step, current *decoded) error {
	a.shared.decoder.release(current)
	if found, err := a.repeats.isStored(ctx, current.message, current.input); err != nil || found {
		return err
	}
	return a.reject(ctx, a.id, current.message, s)
}

func (a *assembler) stage(ctx context.Context) error {
	position, cursor := a.assembly.Snapshot()
	if err := a.files.stage(a.span.enter(ctx, nil), position, a.assembly.Rows(), cursor); err != nil {
		return err
	}
	a.assembly.NoteStaged()
	return nil
}

// abort publishes its event first: once its ending is written, no one handles it again.
func (a *assembler) abort(ctx context.Context, msg *events.Message, s assembly.Step) error {
	ctx = a.span.enter(ctx, msg.Header)
	defer a.span.end()
	if err := a.guard.confirmAt(ctx, msg.Sequence); err != nil {
		return err
	}
	if err := a.reporter.announceRejection(ctx, a.id, msg, s); err != nil {
		return err
	}
	return a.files.abort(ctx, s.Sequence)
}

func (a *assembler) finalizer() finalizer { return finalizer{&a.workspace} }

// finalize makes the partition of an end, which is the current message or one that has waited.
func (a *assembler) finalize(ctx context.Context, msg *events.Message, end *decoded) error {
	if end.message != msg {
		end = new(decoded)
		if err := a.shared.decoder.decodeEnd(ctx, a.id, msg, end); err != nil {
			return err
		}
		a.shared.decoder.release(end)
	}
	if err := a.finalizer().finalize(ctx, end); !errors.Is(err, sink.ErrFinalized) {
		return err
	}
	// Most likely a former owner got there first, with this very end.
	if _, err := a.openFinalized(ctx); err != nil {
		return err
	}
	return a.performAll(ctx, a.assembly.Apply(end.input, a.blocked), end)
}

// withdraw handles the one kind of message that a plan has and a partition has not. It goes past the
// assembly, since it does nothing to the plan's rows.
func (a *assembler) withdraw(ctx context.Context, msg *events.Message) error {
	c := &a.shared.config
	withdrawal, refusal := events.ParseWithdrawal(msg)
	var outcome events.Run
	if refusal == nil {
		if err := a.guard.write(ctx, func() (err error) {
			outcome, refusal, err = c.Plans.Withdraw(ctx, a.id.RunID, withdrawal)
			return err
		}); err != nil {
			return err
		}
	}
	if refusal != nil {
		return a.reject(ctx, a.id, msg, assembly.Step{Attempt: msg.Parsed.Attempt, Rejection: refusal})
	}
	return a.reporter.publish(ctx, events.NewRun(outcome))
}
