package events

import (
	"context"
	"maps"
	"slices"
	"strings"

	"go.opentelemetry.io/otel/propagation"
)

// ExtractTrace returns ctx with the W3C trace context that header carries, if any.
func ExtractTrace(ctx context.Context, header map[string][]string) context.Context {
	return propagation.TraceContext{}.Extract(ctx, carrier(header))
}

// InjectTrace writes the W3C trace context of ctx, if any, to header.
func InjectTrace(ctx context.Context, header map[string][]string) {
	propagation.TraceContext{}.Inject(ctx, carrier(header))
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
