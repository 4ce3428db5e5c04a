package deploy_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/sinkworker/sinkworker/client"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
)

type alert struct {
	Name        string `yaml:"alert"`
	Expr        string
	Annotations struct {
		Runbook string `yaml:"runbook_url"`
	}
}

func readAlerts(t *testing.T) []alert {
	t.Helper()
	var file struct{ Groups []struct{ Rules []alert } }
	rig.Check(t, yaml.Unmarshal([]byte(rig.Read(t, "deploy/prometheus/alerts.yml")), &file))
	if len(file.Groups) != 1 || len(file.Groups[0].Rules) == 0 {
		t.Fatal("want one group of alerts")
	}
	return file.Groups[0].Rules
}

func readDashboardQueries(t *testing.T) []string {
	t.Helper()
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	rig.Check(t, json.Unmarshal([]byte(rig.Read(t, "deploy/grafana/dashboard.json")), &dashboard))
	var queries []string
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, target.Expr)
		}
	}
	if queries == nil {
		t.Fatal("the dashboard has no queries")
	}
	return queries
}

// scrape returns the metrics of a real worker that has finalized a partition.
func scrape(t *testing.T) (text string) {
	t.Helper()
	r := rig.New(t, rig.Options{Shipped: true})
	w := r.StartWorker("SINK_CHECKPOINT_INTERVAL=1s")
	extract(t, newClient(t, r.Connect(extractor)), run)
	load(t, newClient(t, r.Connect(loader)))
	w.AwaitRoute("/metrics", http.StatusOK, "sinkworker_loader_pending")
	other := key
	other.QueryName = "never_sent"
	soon := client.PlanOptions{Pipeline: "nightly", Due: time.Millisecond, Every: time.Millisecond}
	rig.Check(t, newClient(t, r.Connect(extractor)).Plan(t.Context(), run, slices.Values([]client.Key{key, other}), soon))
	w.AwaitRoute("/metrics", http.StatusOK, `sinkworker_runs_overdue{pipeline="nightly"} 1`)
	w.AwaitRoute("/metrics", http.StatusOK, `sinkworker_pipeline_late{pipeline="nightly"} 1`)
	rig.Eventually(t, func() (err error) {
		// It is recorded last, after the event.
		if text, err = rig.Get(w.URL() + "/metrics"); err == nil && !strings.Contains(text, "sinkworker_finalize_duration_seconds_count 1\n") {
			err = fmt.Errorf("no partition is counted in\n%s", text)
		}
		return err
	})
	return text
}

var (
	// notMetric matches PromQL's selectors, ranges, groupings, and functions' names.
	notMetric  = regexp.MustCompile(`\{[^}]*\}|\[[^\]]*\]|\w+ by \([^)]*\)|\w+\(`)
	labelName  = regexp.MustCompile(`(\w+)="`)
	labelMatch = regexp.MustCompile(`(\w+)(?:=|!=|=~|!~)"([^"]*)"`)
)

func TestMetrics(t *testing.T) {
	t.Parallel()
	text := scrape(t)
	series := map[string]string{} // all the labels of each metric
	for _, name := range submatches(t, `(?m)^(\w+(?:\{.*\})?) `, text) {
		name, labels, _ := strings.Cut(name, "{")
		series[name] += labels
	}

	t.Run("alerts and the dashboard name only what exists", func(t *testing.T) {
		queries := readDashboardQueries(t)
		for _, a := range readAlerts(t) {
			queries = append(queries, a.Expr)
		}
		for _, query := range queries {
			wantQueryToMatch(t, query, series)
		}
	})

	t.Run("the manual lists them all, and the docs name no others", func(t *testing.T) {
		manual := rig.Read(t, "docs/observability.md")
		declared := submatches(t, `# TYPE (sinkworker_\w+)`, text)
		for _, name := range declared {
			if !strings.Contains(manual, "`"+name+"`") {
				t.Errorf("docs/observability.md lacks %s", name)
			}
		}
		for _, name := range submatches(t, `\b(sinkworker_\w+)`, manual+rig.Read(t, "docs/5-deploy.md")) {
			if !slices.Contains(declared, name) {
				t.Errorf("the docs name %s, which does not exist", name)
			}
		}
	})

	t.Run("no label grows with partitions or runs", func(t *testing.T) {
		for name, labels := range series {
			for _, label := range labelName.FindAllStringSubmatch(labels, -1) {
				if strings.HasPrefix(name, "sinkworker_") && !slices.Contains([]string{"outcome", "reason", "asset", "loader", "pipeline", "le"}, label[1]) {
					t.Errorf("%s has the label %s", name, label[1])
				}
			}
			if strings.Contains(labels, key.CustomerID) {
				t.Errorf("%s names the customer", name)
			}
		}
	})
}

// wantQueryToMatch checks the metrics that a query names, and the labels that it
// selects by.
func wantQueryToMatch(t *testing.T, query string, series map[string]string) {
	t.Helper()
	var labels string
	for _, name := range submatches(t, `([a-z]\w+)`, notMetric.ReplaceAllString(query, " ")) {
		own, exists := series[name]
		if labels += own; !exists {
			t.Errorf("%s: no worker has the metric %s", query, name)
		}
	}
	for _, match := range labelMatch.FindAllStringSubmatch(query, -1) {
		for value := range strings.SplitSeq(match[2], "|") {
			if label := fmt.Sprintf("%s=%q", match[1], value); match[1] != "job" && !strings.Contains(labels, label) {
				t.Errorf("%s: no series has %s", query, label)
			}
		}
	}
}

func TestEachAlertLinksToItsRunbookEntry(t *testing.T) {
	t.Parallel()
	headings := submatches(t, `(?m)^#+ (.*)$`, rig.Read(t, "docs/6-be-on-call.md"))
	for _, a := range readAlerts(t) {
		if !slices.Contains(headings, a.Name) {
			t.Errorf("docs/6-be-on-call.md has no entry for %s", a.Name)
		}
		if want := "docs/6-be-on-call.md#" + strings.ToLower(a.Name); a.Annotations.Runbook != want {
			t.Errorf("%s links to %q, want %s", a.Name, a.Annotations.Runbook, want)
		}
	}
}
