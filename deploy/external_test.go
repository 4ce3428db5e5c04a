//go:build external

package deploy_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"strings"
	"testing"

	"github.com/sinkworker/sinkworker/internal/testbed/rig"
)

func TestComposeReadsItsFileAsTheseTestsDo(t *testing.T) {
	output := rig.Exec(t, "..", "docker-compose", "--env-file", os.DevNull, "config", "--format", "json")
	var file struct {
		Services map[string]struct{ Environment map[string]string }
	}
	if err := json.Unmarshal([]byte(output), &file); err != nil {
		t.Fatalf("%v; docker-compose may have warned:\n%s", err, output)
	}
	for name, want := range readCompose(t, os.Environ()...) {
		if got, ok := file.Services[name]; !ok || !maps.Equal(got.Environment, want.Environment) {
			t.Errorf("%s has the environment %v, want %v", name, got.Environment, want.Environment)
		}
	}
}

func TestAlertsFireOnlyWhenTheyShould(t *testing.T) {
	cases := rig.Read(t, "deploy/prometheus/alerts_test.yml")
	for _, a := range readAlerts(t) {
		if !strings.Contains(cases, `alertname="`+a.Name+`"`) {
			t.Errorf("no case makes %s fire", a.Name)
		}
	}
	rig.Exec(t, "prometheus", "promtool", "check", "rules", "alerts.yml")
	rig.Exec(t, "prometheus", "promtool", "test", "rules", "alerts_test.yml")
}

func TestDashboardQueriesAreValidPromQL(t *testing.T) {
	rules := []byte("groups:\n- name: dashboard\n  rules:\n")
	for i, query := range readDashboardQueries(t) {
		rules = fmt.Appendf(rules, "  - {record: query%d, expr: %q}\n", i, strings.ReplaceAll(query, "$__rate_interval", "1m"))
	}
	rig.Exec(t, ".", "promtool", "check", "rules", writeTemp(t, rules))
}
