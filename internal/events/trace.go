package events

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/sinkworker/sinkworker/internal/partition"
)

var propagator propagation.TextMapPropagator = propagation.TraceContext{}

// SetPropagator chooses the headers that carry traces, in place of W3C Trace Context.
// A process may call it only before it handles any message.
func SetPropagator(p propagation.TextMapPropagator) { propagator = p }

// ExtractTrace returns ctx with the trace context that header carries, if any.
func ExtractTrace(ctx context.Context, header map[string][]string) context.Context {
	return propagator.Extract(ctx, carrier(header))
}

// InjectTrace writes the trace context of ctx, if any, to header.
func InjectTrace(ctx context.Context, header map[string][]string) {
	propagator.Inject(ctx, carrier(header))
}

// carrier reads names in any letter case and writes them as given: NATS, unlike
// HTTP, would keep a capitalized traceparent from other clients' eyes.
type carrier map[string][]string

func (c carrier) Get(key string) string {
	for name, values := range c {
		if strings.EqualFold(name, key) && len(values) > 0 {
			return values[0]
		}
	}
	return ""
}

func (c carrier) Set(key, value string) { c[key] = []string{value} }

func (c carrier) Keys() []string { return slices.Collect(maps.Keys(c)) }

// Operation is a span's part in moving a message, as OpenTelemetry's messaging
// conventions name it.
type Operation string

// The operations.
const (
	Send    Operation = "send"
	Process Operation = "process"
)

// RawDestination stands for extractors' subjects in the names of spans, which must
// not vary by partition.
const RawDestination = "raw"

// SpanAttributes describes an operation on a subject of partition id.
func SpanAttributes(op Operation, subject string, id partition.ID) []attribute.KeyValue {
	// An invalid subject may not be UTF-8, which would fail a whole export.
	text := func(key, value string) attribute.KeyValue {
		return attribute.String(key, strings.ToValidUTF8(value, "\uFFFD"))
	}
	attributes := []attribute.KeyValue{
		text("messaging.system", "nats"),
		text("messaging.operation.name", string(op)),
		text("messaging.operation.type", string(op)),
		text("messaging.destination.name", subject),
	}
	for d, value := range id.Parts() {
		attributes = append(attributes, text("sinkworker."+partition.Dimension(d).String(), value))
	}
	return attributes
}

// SpanAttributes describes an operation on the event.
func (e Event) SpanAttributes(op Operation) []attribute.KeyValue {
	return append(SpanAttributes(op, e.Subject(), e.Partition()), attribute.String("messaging.message.id", e.ID))
}

// ErrorType is the attribute that says why an operation failed.
func ErrorType(name string) attribute.KeyValue { return attribute.String("error.type", name) }

// FailSpan marks a span as failed by something other than a rejection.
func FailSpan(span trace.Span, err error) {
	name := "_OTHER" // The conventions' word for an error without a class.
	switch {
	case errors.Is(err, context.Canceled):
		name = "canceled"
	case errors.Is(err, context.DeadlineExceeded):
		name = "timeout"
	}
	span.SetAttributes(ErrorType(name))
	span.SetStatus(codes.Error, err.Error())
}
