package main

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/sink"
)

// report is the whole system at one moment of the broker's time.
type report struct {
	Time        time.Time        `json:"time"`
	LiveWorkers int              `json:"live_workers"`
	Workers     []workerReport   `json:"workers"`
	Shards      shardsReport     `json:"shards"`
	Backlog     backlogReport    `json:"backlog"`
	Stream      streamReport     `json:"stream"`
	Unfinished  unfinishedReport `json:"unfinished"`
	DeadLetters uint64           `json:"dead_letters"`
}

type workerReport struct {
	ID   string `json:"id"`
	Host string `json:"host"`
	// State is "live", "stopped" after a clean stop, or "silent".
	State   string    `json:"state"`
	Seen    time.Time `json:"seen_at"`
	Shards  int       `json:"shards"`
	Open    int       `json:"open_partitions"`
	Backlog uint64    `json:"backlog"`
	Store   string    `json:"store"`
}

type shardsReport struct {
	Total int `json:"total"`
	Owned int `json:"owned"`
}

type backlogReport struct {
	Messages uint64  `json:"messages"`
	Age      seconds `json:"age_seconds"`
}

type streamReport struct {
	Bytes    int64 `json:"bytes"`
	MaxBytes int64 `json:"max_bytes"`
}

type unfinishedReport struct {
	Store string `json:"store"`
	// Partitions is null if there is an Error.
	Partitions *int    `json:"partitions"`
	Age        seconds `json:"age_seconds"`
	Error      string  `json:"error,omitempty"`
}

// seconds is a length of time as JSON has it.
type seconds float64

func inSeconds(d time.Duration) seconds { return seconds(max(d, 0).Round(time.Millisecond).Seconds()) }

func (s seconds) String() string { return age(time.Duration(float64(s) * float64(time.Second))) }

func survey(ctx context.Context, b *broker.Broker, s *sink.RawSink) (report, error) {
	raw, err := b.Raw(ctx)
	if err != nil {
		return report{}, err
	}
	state, err := b.State(ctx)
	if err != nil {
		return report{}, err
	}
	r := report{Time: raw.Now.UTC(), Workers: []workerReport{}, Stream: streamReport{raw.Bytes, raw.MaxBytes}}
	r.addWorkers(state)
	if err := r.addShards(ctx, b, state, raw.Shards); err != nil {
		return report{}, err
	}
	if r.DeadLetters, err = b.CountDeadLetters(ctx); err != nil {
		return report{}, err
	}
	r.Unfinished = surveyStore(ctx, s, raw.Now)
	return r, ctx.Err()
}

// addWorkers takes the largest of the live workers' backlogs, not their sum: each
// counts all that the stream holds beyond its position, whoever's it is.
func (r *report) addWorkers(state broker.State) {
	owned := map[string]int{}
	for _, shard := range state.Shards {
		owned[shard.Worker]++
	}
	bySeniority := func(a, b broker.WorkerState) int { return cmp.Compare(a.Joined, b.Joined) }
	for _, w := range slices.SortedFunc(maps.Values(state.Workers), bySeniority) {
		row := workerReport{ID: w.ID, Host: w.Host, State: "silent", Seen: w.Written.UTC(), Shards: owned[w.ID], Store: w.StoreURI}
		if w.Live(r.Time) {
			row.State, row.Open, row.Backlog = "live", w.Open, w.Backlog
			r.LiveWorkers++
			r.Backlog = backlogReport{max(r.Backlog.Messages, w.Backlog), max(r.Backlog.Age, inSeconds(w.BacklogAge))}
		} else if w.Leaving {
			row.State = "stopped"
		}
		r.Workers = append(r.Workers, row)
	}
}

// addShards counts the backlog that no worker reports: the messages past the
// checkpoints of shards without a live owner.
func (r *report) addShards(ctx context.Context, b *broker.Broker, state broker.State, shards int) error {
	r.Shards = shardsReport{Total: shards, Owned: shards}
	unattended := func(yield func(int, error) bool) {
		for shard := range shards {
			if owner, known := state.Workers[state.Shards[shard].Worker]; (!known || !owner.Live(r.Time)) && !yield(shard, nil) {
				return
			}
		}
	}
	for backlog, err := range overlap(ctx, unattended, func(ctx context.Context, shard int) (backlogReport, error) {
		messages, oldest, err := b.Pending(ctx, shard, state.Shards[shard].Checkpoint)
		return backlogReport{messages, inSeconds(r.Time.Sub(cmp.Or(oldest, r.Time)))}, err
	}) {
		if err != nil {
			return err
		}
		r.Shards.Owned--
		r.Backlog = backlogReport{r.Backlog.Messages + backlog.Messages, max(r.Backlog.Age, backlog.Age)}
	}
	return nil
}

// surveyStore reports a failure rather than failing: when the store is down, the
// rest of the status matters most.
func surveyStore(ctx context.Context, s *sink.RawSink, now time.Time) unfinishedReport {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	count, err := s.CountUnfinished(ctx)
	if err != nil {
		return unfinishedReport{Store: s.URI(), Error: err.Error()}
	}
	return unfinishedReport{Store: s.URI(), Partitions: &count.Unfinished, Age: inSeconds(now.Sub(cmp.Or(count.Oldest, now)))}
}
