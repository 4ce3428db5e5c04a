package consumer

import (
	"context"
	"time"

	"github.com/nats-io/nats.go"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/sinkworker/sinkworker/internal/events"
)

// partitionSpan is the span of a worker's time with one partition. It starts only
// when the partition first does I/O, so that its parent can be the end message's
// span, and is dated back to when the partition was opened.
type partitionSpan struct {
	began time.Time
	// latest is the header of the latest message that had one.
	latest nats.Header
	span   trace.Span
}

func (p *partitionSpan) saw(header nats.Header) {
	if header != nil {
		p.latest = header
	}
}

func (p *partitionSpan) fail(why events.Rejection) {
	p.span.SetAttributes(events.ErrorType(string(why.Reason)))
	p.span.SetStatus(codes.Error, why.Detail)
}

func (p *partitionSpan) end() {
	if p.span != nil {
		p.span.End()
		*p = partitionSpan{}
	}
}

// trace returns ctx within the partition's span, which continues the trace of the
// message with the given header or, if that has none, of the latest.
func (a *assembler) trace(ctx context.Context, header nats.Header) context.Context {
	p := &a.tracing
	parent := trace.SpanContextFromContext(events.ExtractTrace(context.Background(), header))
	var links []trace.Link
	if p.span != nil && parent.IsValid() && parent.TraceID() != p.span.SpanContext().TraceID() {
		links = append(links, trace.Link{SpanContext: p.span.SpanContext()})
		p.end()
	}
	if p.span == nil {
		if !parent.IsValid() {
			parent = trace.SpanContextFromContext(events.ExtractTrace(context.Background(), p.latest))
		}
		if p.began.IsZero() {
			p.began = time.Now()
		}
		_, p.span = a.tracer.Start(trace.ContextWithSpanContext(ctx, parent), "process "+events.RawDestination,
			trace.WithSpanKind(trace.SpanKindConsumer), trace.WithTimestamp(p.began), trace.WithLinks(links...))
		if p.span.IsRecording() {
			p.span.SetAttributes(events.SpanAttributes(events.Process, a.subject, a.id)...)
		}
	}
	return trace.ContextWithSpan(ctx, p.span)
}

func (a *assembler) startPublishing(ctx context.Context, event events.Event) (context.Context, trace.Span) {
	ctx, span := a.tracer.Start(ctx, "send "+string(event.Type()), trace.WithSpanKind(trace.SpanKindProducer))
	if span.IsRecording() {
		span.SetAttributes(event.SpanAttributes(events.Send)...)
	}
	return ctx, span
}

// recordFailure notes a failed try, which may yet be followed by a good one.
func recordFailure(span trace.Span, err error) error {
	if err != nil && !isAnswer(err) {
		span.RecordError(err)
	}
	return err
}

func endSpan(span trace.Span, err error) {
	if err != nil {
		span.SetStatus(codes.Error, err.Error())
	}
	span.End()
}
