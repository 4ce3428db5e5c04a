package schemas_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
)

func TestAPlanSentByAnyNATSLibraryAndItsEvents(t *testing.T) {
	t.Parallel()
	r := newExtractor(t, "SINK_CHECKPOINT_INTERVAL=200ms")
	var err error
	r.verdicts, err = r.nc.SubscribeSync("run.>")
	rig.Check(t, err)
	hear := func(plan partition.ID, want events.Type) events.Event {
		t.Helper()
		event, body := r.verdict(t, plan)
		if event.Type() != want {
			t.Fatalf("the worker says %s, want %s", body, want)
		}
		rig.Check(t, validate(compile(t, strings.ReplaceAll(string(want), ".", "-")+".schema.json"), body))
		return event
	}
	sample := func(schema string) string {
		body, err := json.Marshal(compile(t, schema).Examples[0])
		rig.Check(t, err)
		return string(body)
	}
	key, err := json.Marshal(example(0).Key)
	rig.Check(t, err)
	met, givenUp := partition.PlanOf(example(0).RunID), partition.PlanOf(example(1).RunID)

	r.send(t, events.Subject(met, events.Rows), row)
	if why := hear(met, events.TypePlanRejected).Rejected; why.Reason != events.InvalidRow {
		t.Errorf("a row that is no key is %s", why.Rejection)
	}
	for _, end := range []string{`{"record_count":0,"pipeline":"p","due_seconds":1}`, `{"record_count":1,"pipeline":"a.b","due_seconds":1}`, `{"record_count":1,"pipeline":"p"}`} {
		r.send(t, events.Subject(givenUp, events.End), end)
		if why := hear(givenUp, events.TypePlanRejected).Rejected; why.Reason != events.InvalidMetadata || validate(compile(t, "plan-end.schema.json"), []byte(end)) == nil {
			t.Errorf("the end %s is %s, or passes the schema", end, why.Rejection)
		}
	}
	for _, plan := range []partition.ID{met, givenUp} {
		r.send(t, events.Subject(plan, events.Rows), string(key), events.AttemptHeader, "1")
		r.send(t, events.Subject(plan, events.End), sample("plan-end.schema.json"), events.AttemptHeader, "1")
		hear(plan, events.TypePlanned)
	}
	r.send(t, events.Subject(givenUp, events.Withdraw), sample("plan-withdrawal.schema.json"))
	hear(givenUp, events.TypeWithdrawn)
	r.send(t, events.Subject(example(0), events.End), plainEnd)
	hear(met, events.TypeCompleted)
}
