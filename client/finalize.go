package client

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"go.opentelemetry.io/otel/codes"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/partition"
)

// Finalize sends the remaining rows and the metadata, to which it adds the count
// and the digest, and waits for a worker's verdict.
//
// On nil the partition is durable with exactly these rows, SchemaVersion, APIVersion,
// QueryHash and QuerySignature, whether this attempt stored them or an earlier one did.
// A refusal is a *RejectedError. Either closes the writer. After ErrNoVerdict, or any
// other error, it can be called again.
func (w *PartitionWriter) Finalize(ctx context.Context, meta Metadata) (Finalized, error) {
	end, err := w.prepareEnd(ctx, meta)
	if err != nil {
		return Finalized{}, err
	}
	verdict, err := w.verdictOn(ctx, end)
	if err != nil {
		return Finalized{}, err
	}
	return w.conclude(end, verdict)
}

// verdictOn sends an end, or a plan's withdrawal, until a worker answers it.
func (w *PartitionWriter) verdictOn(ctx context.Context, end *nats.Msg) (events.Event, error) {
	subject := events.AnyType.Subject(w.id)
	if w.id.IsPlan() {
		subject = events.RunFilter(w.id.RunID)
	}
	verdicts, err := listen(w.client.nc, subject)
	if err != nil {
		return events.Event{}, err
	}
	defer verdicts.Unsubscribe() //nolint:errcheck // It fails only with the connection.

	first, early, err := w.queueEnd(ctx, end, verdicts)
	if err != nil {
		return events.Event{}, fmt.Errorf("sending the end of %s: %w", w.id, err)
	}
	if early != nil {
		return *early, nil
	}
	for patience := 2 * time.Second; ; patience = min(2*patience, 15*time.Second) {
		event, err := w.awaitVerdict(ctx, verdicts, end, first, patience)
		if err == nil {
			return event, nil
		}
		if last := w.client.nc.LastError(); errors.Is(last, nats.ErrPermissionViolation) && strings.Contains(last.Error(), subject) {
			err = last // No verdict can be heard.
		}
		if ctx.Err() != nil || !errors.Is(err, context.DeadlineExceeded) {
			err = fmt.Errorf("%s: %w; `sinkworker where` says whether it is parked because the store refuses it: %w", w.id, ErrNoVerdict, err)
			w.endSpan("no_verdict", err)
			return events.Event{}, err
		}
		// A verdict is missed if it comes while the connection is down, so the end is
		// sent again, which has a worker repeat it. This does not wait for the stream,
		// which may be full while the verdict is on its way.
		_ = w.client.nc.PublishMsg(end) // The next may get through.
	}
}

// queueEnd sends the end until the stream acknowledges it, and returns its sequence. An
// acknowledgement may be lost and the stream then be full, so it also returns if it
// hears meanwhile that the partition is finalized.
func (w *PartitionWriter) queueEnd(ctx context.Context, end *nats.Msg, verdicts listener) (sequence uint64, finalized *events.Event, err error) {
	err = w.client.retry(ctx, "publishing", func() (err error) {
		sequence, err = w.client.sendOnce(ctx, end)
		if err == nil {
			return nil
		}
		if event, silence := w.awaitVerdict(ctx, verdicts, end, math.MaxUint64, time.Millisecond); silence == nil {
			finalized = &event
			return nil
		}
		return err
	})
	return sequence, finalized, err
}

// End is Finalize without the wait: on nil the whole partition is queued, and the
// writer is closed. The verdict is an event.
func (w *PartitionWriter) End(ctx context.Context, meta Metadata) error {
	end, err := w.prepareEnd(ctx, meta)
	if err != nil {
		return err
	}
	if err := w.client.send(ctx, end); err != nil {
		return fmt.Errorf("sending the end of %s: %w", w.id, err)
	}
	w.close("", nil)
	return nil
}

// Abort has the rows of this attempt and of lower ones dropped, unless they are
// finalized, and closes the writer. On a closed writer it does nothing. After an error
// it may have taken effect, so only Abort can be called again.
func (w *PartitionWriter) Abort(ctx context.Context) error {
	if w.closed {
		return nil
	}
	w.ended, w.aborting = true, true
	w.giveUpFlights()
	if err := w.client.send(ctx, w.message(events.Abort, nil)); err != nil {
		return fmt.Errorf("aborting %s: %w", w.id, err)
	}
	w.close(Aborted, errors.New("the extractor aborted the attempt"))
	return nil
}

// prepareEnd checks the metadata as a worker will, and flushes the rows.
func (w *PartitionWriter) prepareEnd(ctx context.Context, meta Metadata) (*nats.Msg, error) {
	if w.closed || w.aborting {
		return nil, ErrClosed
	}
	digest := w.digest()
	switch {
	case meta.RecordCount != 0 && meta.RecordCount != w.rows:
		return nil, fmt.Errorf("the metadata has record_count %d, but %d rows were written", meta.RecordCount, w.rows)
	case meta.PayloadSHA256 != "" && meta.PayloadSHA256 != digest:
		return nil, fmt.Errorf("the metadata has payload_sha256 %s, but the rows give %s; hash them as they are stored, each followed by one \\n", meta.PayloadSHA256, digest)
	}
	meta.RecordCount, meta.PayloadSHA256, meta.Sink = w.rows, digest, nil
	body, err := meta.MarshalJSON()
	if err != nil {
		return nil, err
	}
	if _, err := partition.ParseEnd(w.id, body); err != nil {
		return nil, err
	}
	end := w.message(events.End, body)
	if err := w.client.checkSize(end); err != nil {
		return nil, err
	}
	w.ended = true
	return end, w.Flush(ctx)
}

func (w *PartitionWriter) digest() string { return hex.EncodeToString(w.sum.Sum(nil)) }

// awaitVerdict returns the event that answers the end first sent at a sequence.
func (w *PartitionWriter) awaitVerdict(ctx context.Context, verdicts listener, end *nats.Msg, sequence uint64, patience time.Duration) (events.Event, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		msg, err := verdicts.next(ctx)
		if err != nil {
			return events.Event{}, err
		}
		// A later release may have more types of event.
		if event, err := events.ParseEvent(msg.Data); err == nil && w.answers(event, end, sequence) {
			return event, nil
		}
	}
}

// answers reports whether an event is the verdict on an end. Rejected rows are not: those of a
// retry are all rejected if the partition is stored already, and its end still succeeds.
func (w *PartitionWriter) answers(event events.Event, end *nats.Msg, sequence uint64) bool {
	_, kind, _ := events.ParseSubject(end.Subject)
	switch r := event.Rejected; {
	case r != nil:
		return r.Message == kind && r.Attempt == w.attempt && r.Sequence >= sequence
	case kind == events.Withdraw:
		return event.Type() == events.TypeWithdrawn
	default:
		return event.Type() == events.TypeFinalized || event.Type() == events.TypePlanned
	}
}

func (w *PartitionWriter) conclude(end *nats.Msg, verdict events.Event) (Finalized, error) {
	if rejected := w.judge(end, verdict); rejected != nil {
		w.close(rejected.Reason, rejected)
		return Finalized{}, rejected
	}
	w.close("", nil)
	return *verdict.Finalized, nil
}

// judge returns nil for success. A finalized event may be the answer to another writer's end.
func (w *PartitionWriter) judge(end *nats.Msg, verdict events.Event) *RejectedError {
	if r := verdict.Rejected; r != nil {
		return &RejectedError{w.id, r.Reason, r.Detail, r.NextOffset}
	}
	f := verdict.Finalized
	if f.RecordCount != w.rows || f.PayloadSHA256 != w.digest() {
		return &RejectedError{w.id, AlreadyFinalized, "the partition is finalized with other rows, and cannot change; use a new run ID", f.RecordCount}
	}
	if why := events.RefuseRetry(f, partition.ProvenanceIn(end.Data)); why != nil {
		return &RejectedError{w.id, why.Reason, why.Detail, f.RecordCount}
	}
	return nil
}

func (w *PartitionWriter) close(reason Reason, err error) {
	w.closed, w.batch, w.flights = true, nil, nil
	w.endSpan(reason, err)
}

func (w *PartitionWriter) endSpan(reason Reason, err error) {
	if err != nil {
		w.span.SetAttributes(events.ErrorType(string(reason)))
		w.span.SetStatus(codes.Error, err.Error())
	}
	w.span.End()
}
