package telemetry_test

import (
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/sinkworker/sinkworker/internal/telemetry"
)

// start sets up telemetry from the given variables alone, and returns it with its log.
func start(t *testing.T, env ...string) (*telemetry.Telemetry, *strings.Builder) {
	t.Helper()
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "OTEL_") {
			t.Setenv(name, "")
		}
	}
	for _, variable := range env {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
	log := new(strings.Builder)
	tel, err := telemetry.Start(t.Context(), "test", telemetry.NewLogger(log, slog.LevelWarn, false))
	if err != nil {
		t.Fatal(err)
	}
	return tel, log
}

// export makes a span and a measurement. It returns the path and type of each request
// that a collector got, their bodies, and the log.
func export(t *testing.T, env ...string) (requests []string, bodies, log string) {
	t.Helper()
	var mu sync.Mutex
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		mu.Lock()
		defer mu.Unlock()
		requests = append(requests, r.URL.Path+" "+r.Header.Get("Content-Type"))
		bodies += string(body)
	}))
	tel, logged := start(t, append(env, "OTEL_EXPORTER_OTLP_ENDPOINT="+collector.URL)...)
	meters, _, err := tel.StartMetrics(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	counter, _ := meters.Meter("test").Int64Counter("things")
	counter.Add(t.Context(), 1)
	_, span := tel.Traces.Tracer("test").Start(t.Context(), "work")
	span.End()
	if err := tel.Shutdown(t.Context()); err != nil {
		t.Error(err)
	}
	collector.Close()
	slices.Sort(requests)
	return requests, bodies, logged.String()
}

func TestNoChoiceOfExporterStopsACommand(t *testing.T) {
	const metrics, traces = "/v1/metrics application/x-protobuf", "/v1/traces application/x-protobuf"
	for variable, want := range map[string]struct {
		requests []string
		warning  string
	}{
		"OTEL_TRACES_EXPORTER=":                 {[]string{metrics, traces}, ""},
		"OTEL_TRACES_EXPORTER=zipkin":           {[]string{metrics, traces}, "value=zipkin"},
		"OTEL_TRACES_EXPORTER=console, OTLP":    {[]string{metrics, traces}, "value=console"},
		"OTEL_TRACES_EXPORTER=None":             {[]string{metrics}, ""},
		"OTEL_METRICS_EXPORTER=prometheus":      {[]string{traces}, ""},
		"OTEL_METRICS_EXPORTER=prometheus,otlp": {[]string{metrics, traces}, ""},
		"OTEL_EXPORTER_OTLP_PROTOCOL=http/json": {[]string{metrics, "/v1/traces application/json"}, ""},
		"OTEL_EXPORTER_OTLP_PROTOCOL=thrift":    {[]string{metrics, traces}, "value=thrift"},
		"OTEL_SDK_DISABLED=TRUE":                {nil, ""},
	} {
		t.Run(variable, func(t *testing.T) {
			requests, _, log := export(t, variable)
			if !slices.Equal(requests, want.requests) || !strings.Contains(log, want.warning) || want.warning == "" && log != "" {
				t.Errorf("the collector got %q, and the log has %q; want %q", requests, log, want)
			}
		})
	}
}

func TestAnUnknownExporterWithoutAnEndpointExportsNothing(t *testing.T) {
	tel, log := start(t, "OTEL_TRACES_EXPORTER=zipkin")
	if _, span := tel.Traces.Tracer("test").Start(t.Context(), "work"); span.IsRecording() || !strings.Contains(log.String(), "zipkin") {
		t.Errorf("recording is %t, and the log has %q", span.IsRecording(), log)
	}
}

func TestATrailingCommaKeepsTheOtherAttributes(t *testing.T) {
	_, bodies, log := export(t, "OTEL_RESOURCE_ATTRIBUTES=team=growth,")
	if !strings.Contains(bodies, "growth") || !strings.Contains(bodies, "sinkworker") || !strings.Contains(log, "OTEL_RESOURCE_ATTRIBUTES") {
		t.Errorf("the collector got %q, and the log has %q", bodies, log)
	}
}

func TestPropagatorsChooseTheHeaders(t *testing.T) {
	for value, want := range map[string]struct{ w3c, b3, warns bool }{
		"":                 {w3c: true},
		"TraceContext, b3": {w3c: true, b3: true},
		"b3multi,unknown":  {b3: true, warns: true},
		"unknown":          {w3c: true, warns: true},
		"none":             {},
	} {
		tel, log := start(t, "OTEL_PROPAGATORS="+value)
		headers := strings.Join(tel.Propagator.Fields(), " ")
		if strings.Contains(headers, "traceparent") != want.w3c || strings.Contains(headers, "b3") != want.b3 || (log.Len() > 0) != want.warns {
			t.Errorf("%q gives the headers %q, and the log has %q", value, headers, log)
		}
	}
}
