package assembler

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/retry"
)

// partitionSpan is the span of a worker's time with one partition. It starts only when the
// partition first does I/O, so that its parent can be the end message's span, and is dated
// back to when the partition was opened.
type partitionSpan struct {
	tracer  trace.Tracer
	subject string
	id      *partition.ID

	began time.Time
	// latest is the header of the latest message that had one.
	latest map[string][]string
	span   trace.Span
}

func (p *partitionSpan) saw(header map[string][]string) {
	if header != nil {
		p.latest = header
	}
}

// enter returns ctx within the span, which continues the trace of the message with the
// given header or, if that has none, of the latest.
func (p *partitionSpan) enter(ctx context.Context, header map[string][]string) context.Context {
	parent := traceOf(header)
	var links []trace.Link
	if p.span != nil && parent.IsValid() && parent.TraceID() != p.span.SpanContext().TraceID() {
		links = append(links, trace.Link{SpanContext: p.span.SpanContext()})
		p.end()
	}
	if p.span == nil {
		if !parent.IsValid() {
			parent = traceOf(p.latest)
		}
		_, p.span = p.tracer.Start(trace.ContextWithSpanContext(ctx, parent), "process "+events.RawDestination,
			trace.WithSpanKind(trace.SpanKindConsumer), trace.WithTimestamp(p.began), trace.WithLinks(links...))
		if p.span.IsRecording() {
			p.span.SetAttributes(events.SpanAttributes(events.Process, p.subject, *p.id)...)
		}
	}
	return trace.ContextWithSpan(ctx, p.span)
}

func (p *partitionSpan) fail(why events.Rejection) {
	p.span.SetAttributes(events.ErrorType(string(why.Reason)))
	p.span.SetStatus(codes.Error, why.Detail)
}

// end ends the span. A later one is dated from when it is entered.
func (p *partitionSpan) end() {
	if p.span != nil {
		p.span.End()
		p.span, p.latest, p.began = nil, nil, time.Time{}
	}
}

func traceOf(header map[string][]string) trace.SpanContext {
	return trace.SpanContextFromContext(events.ExtractTrace(context.Background(), header))
}

// recordFailure notes a failed try, which may yet be followed by a good one.
func recordFailure(span trace.Span, err error) error {
	if err != nil && !retry.IsFinal(err) {
		span.RecordError(err)
	}
	return err
}

func endSpan(span trace.Span, err error) {
	if err != nil {
		events.FailSpan(span, err)
	}
	span.End()
}
