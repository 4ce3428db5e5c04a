package sim

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/sinkworker/sinkworker/internal/consumer/model"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/sched"
)

// extractor sends one partition.
type extractor struct {
	journal    *journal
	process    *process
	server     *server
	partition  *expected
	roll       model.Dice
	gapTimeout time.Duration
	// pace is the longest usual pause between messages.
	pace time.Duration
	// stormy reports whether faults are still being injected.
	stormy func() bool
}

// careless sends a script with every kind of mistake, and does not care what comes of it.
func (x extractor) careless(ctx context.Context) error {
	return x.send(ctx, model.CarelessScript(x.roll, x.gapTimeout))
}

// careful keeps the protocol's rules, and fetches again until its partition is announced.
func (x extractor) careful(ctx context.Context) error {
	var whole []string // the payloads of the fetches that it has sent an end for
	for attempt := 1; !x.partition.announced; attempt++ {
		numbered := !x.roll.OneIn(3)
		rows, script := model.Fetch(x.roll, fmt.Sprintf("fetch%d.", attempt), attempt, numbered, 8<<x.roll(0, 3))
		if x.stormy() {
			script = x.disturb(script, numbered)
		}
		if err := x.send(ctx, script); err != nil {
			return err
		}
		if slices.ContainsFunc(script, func(m model.Message) bool { return m.Kind == events.End }) {
			whole = append(whole, model.PayloadOf(rows))
			if err := x.awaitVerdict(ctx); err != nil {
				return err
			}
		}
	}
	if got := model.PayloadOf(x.partition.model.Outcome.Rows); !slices.Contains(whole, got) {
		x.journal.fail("invariant 1: %s was finalized with rows that no one fetch sent:\n%s", x.partition, got)
	}
	return nil
}

// disturb does to a fetch what happens even to a careful extractor.
func (x extractor) disturb(script []model.Message, numbered bool) []model.Message {
	i, who := x.roll(0, len(script)-1), x.partition.String()
	switch mishap := x.roll(0, 7); {
	case mishap == 0:
		x.journal.inject(who, "an extractor dies")
		return script[:i]
	case mishap == 1:
		x.journal.inject(who, "an extractor aborts")
		return append(script[:i], model.AbortAt(script[i].Attempt))
	case mishap == 2:
		x.journal.inject(who, "an extractor sends a bad message")
		return slices.Insert(script, i, script[i].Bad())
	case mishap <= 5 && numbered:
		x.journal.inject(who, "an extractor repeats and reorders")
		script = append(script, script[i])
		model.Shuffle(x.roll, script)
	}
	return script
}

func (x extractor) awaitVerdict(ctx context.Context) error {
	for deadline := x.process.Now().Add(2 * x.gapTimeout); !x.partition.announced && x.process.Now().Before(deadline); {
		if err := sched.Sleep(ctx, x.process, 200*time.Millisecond); err != nil {
			return err
		}
	}
	return nil
}

func (x extractor) send(ctx context.Context, script []model.Message) error {
	for _, m := range script {
		pause := m.After + x.process.kernel.between(time.Microsecond, x.pace)
		for refused := false; ; refused = true {
			if err := sched.Sleep(ctx, x.process, pause); err != nil {
				return err
			}
			stored, err := x.server.publish(events.Subject(x.partition.id, m.Kind), m.Header(), m.Body())
			if err == nil {
				x.journal.note(x.partition.String(), "message %d, shard %d: %v", stored.Sequence, stored.Shard, m)
				x.partition.take(m, stored)
				break
			}
			if !refused {
				x.journal.inject(x.partition.String(), "the stream is full")
			}
			pause = x.process.kernel.between(50*time.Millisecond, 500*time.Millisecond)
		}
	}
	return nil
}
