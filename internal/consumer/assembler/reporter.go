package assembler

import (
	"context"
	"errors"
	"slices"

	"go.opentelemetry.io/otel/trace"

	"github.com/sinkworker/sinkworker/internal/consumer/assembly"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/partition"
)

// reporter tells the broker what has become of one partition's messages.
type reporter struct {
	shared *Shared
	span   *partitionSpan
	// lastRows is the latest rejection of rows that got an event.
	lastRows rejectionKey
	// told is nil unless the messages are handled again and again.
	told *told
}

// told has the sequences of messages that have been reported on, up to a bound.
type told []uint64

func (t *told) has(sequence uint64) bool { return t != nil && slices.Contains(*t, sequence) }

func (t *told) add(sequence uint64) {
	const most = 256
	if t != nil && len(*t) < most {
		*t = append(*t, sequence)
	}
}

type rejectionKey struct {
	attempt int64
	reason  events.Reason
}

// reject stores a message as a dead letter, and then says so. A plan gets no letter: its sender
// has the list, and no partition would ever let the letter expire.
func (r *reporter) reject(ctx context.Context, id partition.ID, msg *events.Message, s assembly.Step) error {
	c := &r.shared.config
	if r.told.has(msg.Sequence) {
		return nil
	}
	if id.IsPlan() {
		return r.tell(ctx, id, msg, s)
	}
	letter := msg.Letter(*s.Rejection)
	// Dead letters take no place among the limited calls, or a flood would take them all.
	if err := c.BrokerCalls.Retry(ctx, func() error { return c.DeadLetters.PutDeadLetter(ctx, letter) }); err != nil {
		return err
	}
	c.Instruments.CountDeadLetter(ctx, s.Rejection.Reason)
	return r.tell(ctx, id, msg, s)
}

// tell publishes a rejection's event, unless it is one more of a run of rows.
func (r *reporter) tell(ctx context.Context, id partition.ID, msg *events.Message, s assembly.Step) error {
	if msg.Kind != events.Rows {
		defer r.span.end()
		return r.announceRejection(ctx, id, msg, s)
	}
	key := rejectionKey{s.Attempt, s.Rejection.Reason}
	if key == r.lastRows {
		r.told.add(msg.Sequence)
		return nil
	}
	r.lastRows = key
	return r.announceRejection(ctx, id, msg, s)
}

func (r *reporter) announceRejection(ctx context.Context, id partition.ID, msg *events.Message, s assembly.Step) error {
	c := &r.shared.config
	if r.told.has(msg.Sequence) {
		return nil
	}
	data := events.Rejected{ID: id, Attempt: s.Attempt, Rejection: *s.Rejection, NextOffset: s.Offset, DroppedRows: s.Dropped, Sequence: msg.Sequence}
	if msg.Kind.Known() || id.IsPlan() && msg.Kind == events.Withdraw {
		data.Message = msg.Kind
	}
	r.span.fail(data.Rejection)
	if err := r.publish(ctx, events.NewRejected(data, c.Scheduler.Now())); err != nil {
		return err
	}
	r.told.add(msg.Sequence)
	if !id.IsPlan() { // The count sends an operator to the dead letters, and a plan leaves none.
		c.Instruments.CountRejected(ctx, data.Reason)
	}
	c.Log.WarnContext(ctx, "rejected", "partition", id, "message", msg.Kind, "sequence", msg.Sequence, "reason", data.Reason, "detail", data.Detail)
	return nil
}

// announceFinalized announces a partition that this worker has just finalized with end.
func (r *reporter) announceFinalized(ctx context.Context, data *events.Finalized, end *events.Message) error {
	c := &r.shared.config
	if data.IsPlan() {
		return r.announcePlan(ctx, data)
	}
	if err := r.publish(ctx, events.NewFinalized(*data, c.Scheduler.Now())); err != nil {
		return err
	}
	c.Instruments.CountFinalized(ctx, data, c.Scheduler.Now().Sub(end.Time))
	c.Log.InfoContext(ctx, "finalized", "partition", data.ID, "rows", data.RecordCount, "bytes", data.PayloadBytes)
	return nil
}

func (r *reporter) announceAgain(ctx context.Context, data *events.Finalized, end *events.Message) error {
	c := &r.shared.config
	if r.told.has(end.Sequence) {
		return nil
	}
	if data.IsPlan() {
		return r.announcePlan(ctx, data)
	}
	if err := r.publish(ctx, events.NewFinalized(*data, c.Scheduler.Now())); err != nil {
		return err
	}
	r.told.add(end.Sequence)
	c.Instruments.CountRepeated(ctx)
	c.Log.InfoContext(ctx, "finalized earlier; announced again", "partition", data.ID)
	return nil
}

func (r *reporter) publish(ctx context.Context, event events.Event) error {
	c := &r.shared.config
	ctx, span := c.Instruments.Tracer.Start(ctx, "send "+string(event.Type()), trace.WithSpanKind(trace.SpanKindProducer))
	if span.IsRecording() {
		span.SetAttributes(event.SpanAttributes(events.Send)...)
	}
	err := r.shared.broker.Retry(ctx, func() error { return recordFailure(span, parkIfRefused(c.Broker.Publish(ctx, event))) })
	endSpan(span, err)
	return err
}

// parkIfRefused has the partition parked if a limit of the stream keeps its event out, since
// to wait for room would keep RAW from being trimmed.
func parkIfRefused(err error) error {
	if errors.Is(err, events.ErrRefused) {
		return refusedEventError{err}
	}
	return err
}

// refusedEventError is errRefused, in words that do not blame the store.
type refusedEventError struct{ error }

func (refusedEventError) Unwrap() error { return errRefused }

// announcePlan is the verdict on a plan that is stored, now or earlier.
func (r *reporter) announcePlan(ctx context.Context, stored *events.Finalized) error {
	run, err := events.PlanIn(*stored)
	if err != nil {
		return err
	}
	if err := r.publish(ctx, events.NewRun(run)); err != nil {
		return err
	}
	r.shared.config.Log.InfoContext(ctx, "planned", "run", run.RunID, "pipeline", run.Pipeline, "keys", run.Planned)
	return nil
}
