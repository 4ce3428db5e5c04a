package telemetry

import (
	"context"
	"log/slog"
	"os"
	"slices"
	"strings"

	"go.opentelemetry.io/contrib/propagators/autoprop"
	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetricgrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetrichttp"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/propagation"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
)

// This file reads the variables that Go's SDK leaves to programs. As the specification
// says, their values match in any letter case, and an unknown one is logged and ignored.
//
// The package autoexport does neither. It also refuses http/json, and its console and
// prometheus exporters would take the commands' standard output and the worker's port.

// protocol is how a signal is exported. The exporters read their other variables.
type protocol int

const (
	notExported protocol = iota
	overGRPC
	overHTTP
)

// listed returns the values of a variable that holds a list.
func listed(variable string) []string {
	return strings.Fields(strings.ReplaceAll(strings.ToLower(os.Getenv(variable)), ",", " "))
}

// choices returns those of a variable's values that are known.
func choices(log *slog.Logger, variable string, known ...string) []string {
	var chosen []string
	for _, value := range listed(variable) {
		if slices.Contains(known, value) {
			chosen = append(chosen, value)
		} else {
			log.Warn("ignoring a value that is not supported", "variable", variable, "value", value, "supported", known)
		}
	}
	return chosen
}

// otlpVariable names the variable for a setting: the signal's own if that is set, or else
// the common one.
func otlpVariable(signal, setting string) string {
	if own := "OTEL_EXPORTER_OTLP_" + signal + "_" + setting; os.Getenv(own) != "" {
		return own
	}
	return "OTEL_EXPORTER_OTLP_" + setting
}

// protocolOf says how TRACES or METRICS are exported: by OTLP if that is among the chosen
// exporters or, with none chosen, if there is an endpoint.
func protocolOf(log *slog.Logger, signal string, otherExporters ...string) protocol {
	if strings.EqualFold(os.Getenv("OTEL_SDK_DISABLED"), "true") {
		return notExported
	}
	exporters := choices(log, "OTEL_"+signal+"_EXPORTER", append(otherExporters, "otlp", "none")...)
	byDefault := len(exporters) == 0 && os.Getenv(otlpVariable(signal, "ENDPOINT")) != ""
	switch {
	case !byDefault && !slices.Contains(exporters, "otlp"):
		return notExported
	case slices.Contains(choices(log, otlpVariable(signal, "PROTOCOL"), "grpc", "http/protobuf", "http/json"), "grpc"):
		return overGRPC
	default:
		return overHTTP
	}
}

// traceExporter returns nil if traces are not exported.
func traceExporter(ctx context.Context, log *slog.Logger) (sdktrace.SpanExporter, error) {
	switch protocolOf(log, "TRACES") {
	case overGRPC:
		return otlptracegrpc.New(ctx)
	case overHTTP:
		return otlptracehttp.New(ctx)
	default:
		return nil, nil
	}
}

// metricExporter returns nil if metrics are not exported. Choosing prometheus adds
// nothing, since they are always at /metrics.
func metricExporter(ctx context.Context, log *slog.Logger) (sdkmetric.Exporter, error) {
	switch protocolOf(log, "METRICS", "prometheus") {
	case overGRPC:
		return otlpmetricgrpc.New(ctx)
	case overHTTP:
		return otlpmetrichttp.New(ctx)
	default:
		return nil, nil
	}
}

// newPropagator defaults to W3C Trace Context alone, since no baggage is passed on.
func newPropagator(log *slog.Logger) propagation.TextMapPropagator {
	names := listed("OTEL_PROPAGATORS")
	p, err := autoprop.TextMapPropagator(names...)
	if err != nil {
		log.Warn("ignoring a value that is not supported", "variable", "OTEL_PROPAGATORS", "error", err)
	}
	if len(names) == 0 || p == nil {
		return propagation.TraceContext{}
	}
	return p
}
