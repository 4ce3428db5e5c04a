package demo

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/sinkworker/sinkworker/client"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/query"
	"github.com/sinkworker/sinkworker/internal/sched"
)

var (
	customers = []string{"1234567890", "2093817465", "3810274956", "4471902385", "5628301947", "7302958146", "8156473029", "9876543210"}
	queries   = []string{"ad_group_daily", "campaign_daily", "keyword_daily", "search_term_daily"}
	metadata  = client.Metadata{SchemaVersion: "v1", APIVersion: "v16", QueryHash: "9f2c"}
)

// nightOf returns the partitions of a run.
func nightOf(date string, start time.Time) (ids []client.ID) {
	run := client.NewRunID(start)
	for _, customer := range customers {
		for _, name := range queries {
			ids = append(ids, client.ID{Key: client.Key{Source: "google_ads", CustomerID: customer, QueryName: name, LogicalDate: date}, RunID: run})
		}
	}
	return ids
}

// makeRows makes up n rows, which differ with the seed.
func makeRows(n, seed int) []string {
	names := []string{"Brand", "Summer sale", "Retargeting", "Frühjahr", "新商品"}
	rows := make([]string, n)
	for i := range rows {
		clicks := (i*37 + seed*101) % 500
		rows[i] = fmt.Sprintf(`{"id":%d,"campaign_name":"%s","metrics_clicks":%d,"metrics_cost_micros":%d}`, 1000+i, names[i%len(names)], clicks, clicks*230_000)
	}
	return rows
}

// usualRows is the size of a night's nth partition.
func usualRows(n int) int { return 200 + n*317%900 }

// story is the demo's extractor and narrator.
type story struct {
	print  func(string) error
	client *client.Client
	system query.System
	worker worker
	loader loader
	// sent has the rows of each partition that was sent whole.
	sent map[client.ID][]string
}

func (s *story) tell(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	if err := s.worker.start(); err != nil {
		return err
	}
	// The console names runs to the second. Much earlier, and an earlier demo's run could come between.
	first := nightOf("2024-06-01", time.Now().Add(-time.Second))
	if err := s.quietNight(ctx, first); err != nil {
		return err
	}
	second := nightOf("2024-06-02", time.Now())
	killed, retried, bad, thin, forgotten := second[1], second[6], second[14], second[19], second[24]
	if err := s.plan(ctx, second); err != nil {
		return err
	}
	if err := s.killWorker(ctx, killed, makeRows(usualRows(1), 1)); err != nil {
		return err
	}
	if err := s.retry(ctx, retried, usualRows(6)); err != nil {
		return err
	}
	if err := s.sendBadRow(ctx, bad); err != nil {
		return err
	}
	for n, id := range second {
		size := usualRows(n) + n*7%41 - 20
		if id == thin {
			size /= 10
		}
		if !slices.Contains([]client.ID{killed, retried, bad, forgotten}, id) {
			if err := s.send(ctx, id, makeRows(size, n+1)); err != nil {
				return err
			}
		}
	}
	if err := s.awaitLoader(ctx, first[0].RunID, second[0].RunID); err != nil {
		return err
	}
	repair, err := s.repair(ctx, second)
	if err != nil {
		return err
	}
	return s.conclude(ctx, first[0].RunID, second[0].RunID, repair)
}

func (s *story) plan(ctx context.Context, night []client.ID) error {
	keys := make([]client.Key, len(night))
	for i, id := range night {
		keys[i] = id.Key
	}
	return s.client.Plan(ctx, night[0].RunID, slices.Values(keys), client.PlanOptions{Pipeline: "nightly", Due: 3 * time.Hour, Every: 24 * time.Hour})
}

func (s *story) say(format string, args ...any) error {
	return s.print(fmt.Sprintf(format, args...))
}

func (s *story) quietNight(ctx context.Context, ids []client.ID) error {
	if err := s.say("1. A quiet night. A pipeline plans %d partitions, and sends them through JetStream to a worker.", len(ids)); err != nil {
		return err
	}
	if err := s.plan(ctx, ids); err != nil {
		return err
	}
	for n, id := range ids {
		if err := s.send(ctx, id, makeRows(usualRows(n), n)); err != nil {
			return err
		}
	}
	if err := s.awaitLoader(ctx, ids[0].RunID); err != nil {
		return err
	}
	return s.say("   Each is stored, and a loader hears of it and reads it. The first is\n   %s/%s/\n\n", Root, ids[0].Path())
}

func (s *story) killWorker(ctx context.Context, id client.ID, rows []string) error {
	third := len(rows) / 3
	w, err := s.begin(ctx, id, rows[:third])
	if err != nil {
		return err
	}
	// The kill then finds some rows staged in the store, and others only in the broker.
	err = await(ctx, func() (bool, error) {
		for _, err := range s.system.Sink.Staged(ctx, partition.Selector(id.Parts())) {
			return err == nil, err
		}
		return false, nil
	})
	if err != nil {
		return err
	}
	if err := writeRows(ctx, w, rows[third:2*third]); err != nil {
		return err
	}
	s.worker.kill()
	if err := s.say("2. The next night, the worker is killed with SIGKILL after %d of a partition's %d rows.", 2*third, len(rows)); err != nil {
		return err
	}
	if err := writeRows(ctx, w, rows[2*third:]); err != nil {
		return err
	}
	if err := s.worker.start(); err != nil {
		return err
	}
	s.sent[id] = rows
	event, err := w.Finalize(ctx, metadata)
	if err != nil {
		return err
	}
	return s.say("   The extractor notices nothing. A new worker takes over, and finalizes %d rows.\n\n", event.RecordCount)
}

func (s *story) retry(ctx context.Context, id client.ID, size int) error {
	if _, err := s.begin(ctx, id, makeRows(size/2, 1)); err != nil {
		return err
	}
	if err := s.say("3. An extractor dies after %d rows. It starts again, and fetches %d whose figures have changed.", size/2, size); err != nil {
		return err
	}
	s.sent[id] = makeRows(size, 2)
	w, err := s.begin(ctx, id, s.sent[id])
	if err != nil {
		return err
	}
	event, err := w.Finalize(ctx, metadata)
	if err != nil {
		return err
	}
	return s.say("   The new attempt replaces the old one. The partition has %d rows.\n\n", event.RecordCount)
}

// sendBadRow goes round the client, which would refuse the row at once.
func (s *story) sendBadRow(ctx context.Context, id client.ID) error {
	const row = `{"id":1000,"metrics_ctr":NaN}`
	if err := s.say("4. Another extractor sends a row that is not JSON: %s", row); err != nil {
		return err
	}
	if _, err := s.system.Broker.JetStream().Publish(ctx, events.Subject(id, events.Rows), []byte(row)); err != nil {
		return err
	}
	var w query.Whereabouts
	err := await(ctx, func() (rejected bool, err error) {
		w, _, err = s.system.StateOf(ctx, id)
		return w.State == query.StateRejected, err
	})
	if err != nil {
		return err
	}
	return s.say("   It is kept as a dead letter, its partition is not finalized, and the others go on.\n   %s: %s\n\n", w.Reason, w.Detail)
}

// repair sends what a night's plan still lacks under a new run ID, which it returns once the night is complete.
func (s *story) repair(ctx context.Context, night []client.ID) (client.RunID, error) {
	broken, repair := night[0].RunID, client.NewRunID(time.Now())
	progress, _, err := s.system.Plan(ctx, broken)
	if err != nil {
		return "", err
	}
	summary := progress.Summary()
	if err := s.say("5. One query is never sent, and one returns a tenth of its usual rows. The plan lacks %d of %d.", summary.Missing, summary.Planned); err != nil {
		return "", err
	}
	for met := range progress.Keys() {
		if met.By != "" {
			continue
		}
		n := slices.Index(night, client.ID{Key: met.Key, RunID: broken})
		if err := s.send(ctx, client.ID{Key: met.Key, RunID: repair}, makeRows(usualRows(n), n+1)); err != nil {
			return "", err
		}
	}
	err = await(ctx, func() (bool, error) {
		progress, _, err := s.system.Plan(ctx, broken)
		if err == nil {
			summary = progress.Summary()
		}
		return summary.Complete(), err
	})
	if err != nil {
		return "", err
	}
	return repair, s.say("   A new run fetches only those, and the night is complete, with %d repaired.\n\n", summary.Repaired)
}

func (s *story) conclude(ctx context.Context, runs ...client.RunID) error {
	if err := s.awaitLoader(ctx, runs...); err != nil {
		return err
	}
	var stored []client.ID
	for id, err := range s.loader.store.Walk(ctx, client.Selection{}) {
		if err != nil {
			return err
		}
		if slices.Contains(runs, id.RunID) {
			stored = append(stored, id)
		}
	}
	rows, err := check(s.sent, s.loader.loaded(runs...), stored)
	if err != nil {
		return fmt.Errorf("the demo's check failed: %w", err)
	}
	return s.say("Checked: the loader read %s rows in %d partitions, byte for byte as sent and in order.\nNothing else was finalized.\n\n",
		humanize.Comma(int64(rows)), len(stored))
}

// send queues a whole partition, and does not wait for a worker.
func (s *story) send(ctx context.Context, id client.ID, rows []string) error {
	w, err := s.begin(ctx, id, rows)
	if err != nil {
		return err
	}
	s.sent[id] = rows
	return w.End(ctx, metadata)
}

// begin sends the first rows of a new attempt.
func (s *story) begin(ctx context.Context, id client.ID, rows []string) (*client.PartitionWriter, error) {
	w, err := s.client.WritePartition(ctx, id.Key, id.RunID)
	if err != nil {
		return nil, err
	}
	return w, writeRows(ctx, w, rows)
}

func writeRows(ctx context.Context, w *client.PartitionWriter, rows []string) error {
	for _, row := range rows {
		if err := w.WriteJSON(ctx, []byte(row)); err != nil {
			return err
		}
	}
	return w.Flush(ctx)
}

func (s *story) awaitLoader(ctx context.Context, runs ...client.RunID) error {
	return await(ctx, func() (bool, error) { return len(s.loader.loaded(runs...)) >= len(s.sent), nil })
}

// await polls until done says so.
func await(ctx context.Context, done func() (bool, error)) error {
	for {
		ok, err := done()
		if ok && err == nil {
			return nil
		}
		if sched.Sleep(ctx, sched.System{}, 25*time.Millisecond) != nil {
			return errors.Join(ctx.Err(), err)
		}
	}
}
