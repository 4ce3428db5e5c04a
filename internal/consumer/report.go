package consumer

import (
	"context"
	"time"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/partition"
)

// This file is what an assembler tells the broker.

type rejectionKey struct {
	attempt int64
	reason  events.Reason
}

// reject stores the message as a dead letter, and then says so. A run of rows
// rejected for one reason gets one event.
func (a *assembler) reject(ctx context.Context, id partition.ID, msg *events.Message, s step) error {
	ctx = a.trace(ctx, msg.Header)
	if err := a.fence.confirm(ctx, a.ticket); err != nil {
		return err
	}
	letter := events.DeadLetter{
		LetterSummary: events.LetterSummary{Sequence: msg.Sequence, Received: msg.Time.UTC(), Subject: msg.Subject, Rejection: *s.rejection},
		Header:        msg.Header, Body: msg.Body,
	}
	if msg.BadHeader {
		// A replay without headers would pass for unnumbered rows of attempt 0.
		letter.Header = map[string][]string{events.AttemptHeader: {"unreadable"}}
	}
	if err := a.publishing.do(ctx, func() error { return a.outlet.PutDeadLetter(ctx, letter) }); err != nil {
		return err
	}
	a.countDeadLetter(ctx, s.rejection.Reason)

	if key := (rejectionKey{s.attempt, s.rejection.Reason}); msg.Kind != events.Rows {
		defer a.tracing.end()
	} else if key == a.reported {
		return nil
	} else {
		a.reported = key
	}
	s.sequence = msg.Sequence
	return a.report(ctx, id, msg.Kind, s)
}

// report publishes a step's rejection.
func (a *assembler) report(ctx context.Context, id partition.ID, kind events.Kind, s step) error {
	data := events.Rejected{ID: id, Attempt: s.attempt, Rejection: *s.rejection, NextOffset: s.offset, Sequence: s.sequence}
	if kind.Known() {
		data.Message = kind
	}
	a.tracing.fail(data.Rejection)
	if err := a.publish(ctx, events.NewRejected(data, time.Now())); err != nil {
		return err
	}
	a.countRejected(ctx, data.Reason)
	a.log.WarnContext(ctx, "rejected", "partition", id, "message", kind, "sequence", s.sequence, "reason", data.Reason, "detail", data.Detail)
	return nil
}

func (a *assembler) announce(ctx context.Context) error {
	return a.publish(ctx, events.NewFinalized(*a.finalized, time.Now()))
}

// announceAgain needs no confirmation: it states what the store shows.
func (a *assembler) announceAgain(ctx context.Context, end *events.Message, clearStaging bool) error {
	ctx = a.trace(ctx, end.Header)
	defer a.tracing.end()
	if err := a.announce(ctx); err != nil {
		return err
	}
	a.countRepeated(ctx)
	a.log.InfoContext(ctx, "finalized earlier; announced again", "partition", a.id)
	if !clearStaging {
		return nil
	}
	return a.clearStaging(ctx)
}

func (a *assembler) publish(ctx context.Context, event events.Event) error {
	ctx, span := a.startPublishing(ctx, event)
	err := a.publishing.do(ctx, func() error { return recordFailure(span, a.outlet.Publish(ctx, event)) })
	endSpan(span, err)
	return err
}
