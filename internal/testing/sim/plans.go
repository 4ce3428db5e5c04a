package sim

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sched"
)

// expectedPlan is a run's plan, and what has been heard of it.
type expectedPlan struct {
	run  partition.RunID
	keys []*expected
	// hopeless means that it has one more key, which no one sends. withdrawing means that it has been given up.
	hopeless, withdrawing bool
	// answered means that a worker has said that it is stored, and refused that it will not be withdrawn.
	answered, refused bool
	// ended is the type of its outcome's event, and recorded the action that the ledger has.
	ended    events.Type
	recorded string
	sending  bool
}

// startPlanners has some plans sent, each before, during or after its partitions. The first is of
// their own run. The others are of earlier runs, which they repair.
func (w *world) startPlanners(within time.Duration) {
	for i := range w.roll(0, 3) {
		p := &expectedPlan{run: partition.RunID(fmt.Sprintf("2020-01-0%dT00:00:00.000Z", i)), hopeless: w.roll.OneIn(5), sending: true}
		if i == 0 {
			p.run = w.checker.partitions[0].id.RunID
		}
		for range w.roll(1, 4) {
			// Whether a later run's partition was finalized before its deletion is more than the model knows.
			if e := pick(w.roll, w.checker.partitions...); e.id.Validate() == nil && !slices.Contains(p.keys, e) && (i == 0 || !e.toBeDoomed) {
				p.keys = append(p.keys, e)
			}
		}
		p.hopeless = p.hopeless || p.keys == nil
		w.checker.plans = append(w.checker.plans, p)
		delay := w.kernel.between(0, within)
		w.outside.Go(func() {
			if sched.Sleep(w.extractors, w.outside, delay) == nil && w.sendPlan(w.extractors, p) == nil {
				p.sending = false
			}
		})
	}
}

// sendPlan repeats itself until it is answered, as a client does, and may then withdraw the plan.
func (w *world) sendPlan(ctx context.Context, p *expectedPlan) error {
	var rows [][]byte
	for _, e := range p.keys {
		row, _ := json.Marshal(e.id.Key)
		rows = append(rows, row)
	}
	if p.hopeless {
		rows = append(rows, []byte(`{"source":"ads","customer_id":"gone","query_name":"q","logical_date":"2024-06-01"}`))
	}
	send := func(kind events.Kind, header map[string][]string, body []byte, pause time.Duration) error {
		if stored, err := w.server.publish(events.Subject(partition.PlanOf(p.run), kind), header, body); err == nil {
			w.journal.note("planner", "message %d: %s of %s", stored.Sequence, kind, p.run)
		}
		return sched.Sleep(ctx, w.outside, w.kernel.between(pause/2, pause))
	}
	for attempt := 1; !p.answered; attempt++ {
		for offset, row := range rows {
			header := map[string][]string{events.AttemptHeader: {strconv.Itoa(attempt)}, events.OffsetHeader: {strconv.Itoa(offset)}}
			if err := send(events.Rows, header, row, 300*time.Millisecond); err != nil {
				return err
			}
		}
		end := fmt.Appendf(nil, `{"record_count":%d,"pipeline":"nightly","due_seconds":60}`, len(rows))
		if err := send(events.End, map[string][]string{events.AttemptHeader: {strconv.Itoa(attempt)}}, end, 6*time.Second); err != nil {
			return err
		}
	}
	if p.withdrawing = w.roll.OneIn(4); p.withdrawing {
		w.journal.inject("planner", "a plan is withdrawn")
	}
	for p.withdrawing && p.ended == "" && !p.refused {
		if err := send(events.Withdraw, nil, []byte(`{"by":"planner","reason":"no matter"}`), 6*time.Second); err != nil {
			return err
		}
	}
	return nil
}

func (c *checker) planOf(run partition.RunID) *expectedPlan {
	return c.plans[slices.IndexFunc(c.plans, func(p *expectedPlan) bool { return p.run == run })]
}

// isMet reports whether every key of a plan is as is says.
func (p *expectedPlan) isMet(is func(*expected) bool) bool {
	return !p.hopeless && !slices.ContainsFunc(p.keys, func(e *expected) bool { return !is(e) })
}

// publishedOfPlan checks that only a complete run is completed, and that each ends in one way.
func (c *checker) publishedOfPlan(event events.Event) {
	id := event.Partition()
	p := c.planOf(id.RunID)
	switch kind := event.Type(); {
	case event.Rejected != nil:
		p.refused = p.refused || event.Rejected.Message == events.Withdraw
	case !c.store.Durable(id.Prefix() + partition.MetadataFile):
		c.journal.fail("%s is published, and the plan of %s is not durable", kind, p.run)
	case kind == events.TypePlanned:
		p.answered = true
	case !c.store.Durable(id.Path() + "/outcome.json"), p.ended != "" && p.ended != kind, kind == events.TypeWithdrawn && !p.withdrawing:
		c.journal.fail("%s is published, and is not the one durable outcome of %s", kind, p.run)
	case kind == events.TypeCompleted && !p.isMet(func(e *expected) bool { return e.finalized || e.recorded == "deleted" }):
		c.journal.fail("%s is completed, and has an unmet key", p.run)
	default:
		p.ended = kind
	}
}

// recordedOutcome checks a line of the ledger that is about a run.
func (c *checker) recordedOutcome(run partition.RunID, action string) {
	p := c.planOf(run)
	if p.recorded != "" || p.ended != events.Type("run."+action) {
		c.journal.fail("the ledger has %s as %s, after %q and the event %q", run, action, p.recorded, p.ended)
	}
	p.recorded = action
}

// unended names a run whose outcome is still to be published or recorded, or returns "".
func (c *checker) unended() string {
	for _, p := range c.plans {
		switch {
		case p.sending:
			return fmt.Sprintf("the planner of %s has no answer", p.run)
		case p.recorded == "" && (p.ended != "" || p.isMet(func(e *expected) bool { return e.recorded != "" })):
			return fmt.Sprintf("%s is complete or withdrawn, and the ledger does not say so; its last event is %q", p.run, p.ended)
		}
	}
	return ""
}
