package telemetry

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"

	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetricgrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetrichttp"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
)

// protocol is how a signal is exported. The exporters read their other
// variables themselves.
type protocol string

const (
	notExported protocol = ""
	overGRPC    protocol = "grpc"
	overHTTP    protocol = "http/protobuf"
)

// protocolOf reads the variables of a signal, TRACES or METRICS. It is exported if
// it has an endpoint, or if its exporter is set to otlp.
func protocolOf(signal string) (protocol, error) {
	// A signal's own variable comes before the common one.
	otlp := func(setting string) (name, value string) {
		if name = "OTEL_EXPORTER_OTLP_" + signal + "_" + setting; os.Getenv(name) == "" {
			name = "OTEL_EXPORTER_OTLP_" + setting
		}
		return name, os.Getenv(name)
	}
	_, endpoint := otlp("ENDPOINT")
	name := "OTEL_" + signal + "_EXPORTER"
	switch exporter := strings.ToLower(os.Getenv(name)); {
	case strings.EqualFold(os.Getenv("OTEL_SDK_DISABLED"), "true"), exporter == "none", exporter == "" && endpoint == "":
		return notExported, nil
	case exporter == "prometheus" && signal == "METRICS":
		return notExported, nil // They are always at /metrics.
	case exporter != "" && exporter != "otlp":
		return notExported, fmt.Errorf("%s is %q; it must be otlp or none", name, exporter)
	}
	name, value := otlp("PROTOCOL")
	p := cmp.Or(protocol(strings.ToLower(value)), overHTTP)
	if p != overGRPC && p != overHTTP {
		return notExported, fmt.Errorf("%s is %q; it must be %s or %s", name, value, overGRPC, overHTTP)
	}
	return p, nil
}

// traceExporter returns nil if traces are not exported.
func traceExporter(ctx context.Context) (sdktrace.SpanExporter, error) {
	switch p, err := protocolOf("TRACES"); p {
	case overGRPC:
		return otlptracegrpc.New(ctx)
	case overHTTP:
		return otlptracehttp.New(ctx)
	default:
		return nil, err
	}
}

// metricExporter returns nil if metrics are not exported.
func metricExporter(ctx context.Context) (sdkmetric.Exporter, error) {
	switch p, err := protocolOf("METRICS"); p {
	case overGRPC:
		return otlpmetricgrpc.New(ctx)
	case overHTTP:
		return otlpmetrichttp.New(ctx)
	default:
		return nil, err
	}
}
