//go:build external

package schemas_test

import (
	"strings"
	"testing"
	"time"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
)

func TestAsyncAPIPassesTheOfficialParserAndNamesTheRealSubjects(t *testing.T) {
	rig.Read(t, "schemas/asyncapi.yaml") // Go's test cache sees only what the test opens.
	addresses := rig.Exec(t, ".", "node", "lint/lint.js", "asyncapi.yaml")

	id := example(0)
	for d, value := range id.Parts() {
		addresses = strings.ReplaceAll(addresses, "{"+partition.Dimension(d).String()+"}", value)
	}
	want := strings.Join([]string{
		events.Subject(id, events.Rows), events.Subject(id, events.End), events.Subject(id, events.Abort),
		events.TypeFinalized.Subject(id), events.TypeRejected.Subject(id), events.TypeDeleted.Subject(id), "",
	}, "\n")
	want += events.DirectPrefix + "{loader}\n"
	plan, planned := partition.PlanOf(id.RunID), events.Run{RunID: id.RunID, Terms: partition.Terms{Pipeline: "{pipeline}"}}
	completed, withdrawn := planned, planned
	completed.CompletedAt, withdrawn.Withdrawn = time.Now(), new(events.Withdrawal)
	want += strings.Join([]string{
		events.Subject(plan, events.Rows), events.Subject(plan, events.End), events.Subject(plan, events.Withdraw),
		events.NewRun(planned).Subject(), events.NewRun(completed).Subject(), events.NewRun(withdrawn).Subject(),
		events.NewRejected(events.Rejected{ID: plan}, time.Now()).Subject(), "",
	}, "\n")
	if addresses != want {
		t.Errorf("the channels are\n%swant\n%s", addresses, want)
	}
}
