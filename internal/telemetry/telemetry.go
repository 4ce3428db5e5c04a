// Package telemetry sets up logs, traces and metrics from the standard OTEL_*
// variables, and serves a worker's health and metrics over HTTP.
package telemetry

import (
	"context"
	"crypto/rand"
	"log/slog"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"
	"golang.org/x/sync/errgroup"
)

// Telemetry is a process's traces and metrics. Both are exported in the
// background, and dropped if the collector cannot take them.
type Telemetry struct {
	Traces trace.TracerProvider
	// Propagator chooses the headers that carry a trace between processes.
	Propagator propagation.TextMapPropagator

	log      *slog.Logger
	resource *resource.Resource
	closers  []func(context.Context) error
}

// Start sets up tracing, which exports nothing unless the environment asks.
func Start(ctx context.Context, version string, log *slog.Logger) (*Telemetry, error) {
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { log.Warn("telemetry was dropped", "error", err) }))
	res, err := resource.New(ctx,
		resource.WithAttributes(attribute.String("service.name", "sinkworker"), attribute.String("service.version", version),
			attribute.String("service.instance.id", rand.Text())),
		resource.WithHost(), resource.WithTelemetrySDK(), resource.WithFromEnv())
	if err != nil {
		log.Warn("ignoring what is not like key=value,key=value", "variable", "OTEL_RESOURCE_ATTRIBUTES", "error", err)
	}
	t := &Telemetry{Traces: noop.NewTracerProvider(), Propagator: newPropagator(log), log: log, resource: res}
	exporter, err := traceExporter(ctx, log)
	if err != nil || exporter == nil {
		return t, err
	}
	traces := sdktrace.NewTracerProvider(sdktrace.WithResource(res), sdktrace.WithBatcher(exporter))
	t.Traces = traces
	t.closers = append(t.closers, traces.Shutdown)
	return t, nil
}

// StartMetrics sets up metrics. The handler serves them in Prometheus's format,
// and they also go out by OTLP if the environment asks.
func (t *Telemetry) StartMetrics(ctx context.Context) (metric.MeterProvider, http.Handler, error) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	scraped, err := otelprometheus.New(otelprometheus.WithRegisterer(registry), otelprometheus.WithoutScopeInfo())
	if err != nil {
		return nil, nil, err
	}
	opts := []sdkmetric.Option{sdkmetric.WithResource(t.resource), sdkmetric.WithReader(scraped)}
	exporter, err := metricExporter(ctx, t.log)
	if err != nil {
		return nil, nil, err
	}
	if exporter != nil {
		opts = append(opts, sdkmetric.WithReader(sdkmetric.NewPeriodicReader(exporter)))
	}
	meters := sdkmetric.NewMeterProvider(opts...)
	t.closers = append(t.closers, meters.Shutdown)
	return meters, promhttp.HandlerFor(registry, promhttp.HandlerOpts{}), nil
}

// Shutdown exports what is left.
func (t *Telemetry) Shutdown(ctx context.Context) error {
	var g errgroup.Group
	for _, closer := range t.closers {
		g.Go(func() error { return closer(ctx) })
	}
	return g.Wait()
}

// Close is Shutdown for a process that is exiting, and will not wait long for a collector.
func (t *Telemetry) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	if err := t.Shutdown(ctx); err != nil {
		t.log.Warn("the last telemetry was dropped", "error", err)
	}
}
