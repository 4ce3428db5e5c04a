// Package status tells how the workers, the streams and the store are doing, and what of that is
// a concern. Its JSON is what the command prints.
package status

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/claim"
	"github.com/sinkworker/sinkworker/internal/deadletter"
	"github.com/sinkworker/sinkworker/internal/iterate"
	"github.com/sinkworker/sinkworker/internal/lease"
	"github.com/sinkworker/sinkworker/internal/loaders"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/query"
	"github.com/sinkworker/sinkworker/internal/sched"
	"github.com/sinkworker/sinkworker/internal/sink"
)

// Report is the whole system at one moment of the broker's time.
type Report struct {
	Time        time.Time       `json:"time"`
	LiveWorkers int             `json:"live_workers"`
	Workers     []Worker        `json:"workers"`
	Shards      Shards          `json:"shards"`
	Backlog     Backlog         `json:"backlog"`
	Stream      Stream          `json:"stream"`
	Unfinished  Unfinished      `json:"unfinished"`
	Parked      Parked          `json:"parked"`
	Loaders     loaders.Summary `json:"loaders"`
	// DeadLetters includes StoredLetters.
	DeadLetters   uint64        `json:"dead_letters"`
	StoredLetters StoredLetters `json:"dead_letters_in_store"`
	Assets        []Asset       `json:"assets"`
	// Trim is null if no shard keeps a message in RAW.
	Trim *Trim `json:"trim"`
	// Pipelines is null if the plans cannot be read, and lacks some if there is a PlansError.
	Pipelines  []Pipeline `json:"pipelines"`
	PlansError string     `json:"plans_error,omitempty"`
}

// Worker is a worker as of its last heartbeat.
type Worker struct {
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

// Shards counts the shards, and those that have a live owner.
type Shards struct {
	Total int `json:"total"`
	Owned int `json:"owned"`
}

// Backlog is the messages not yet handled, and the oldest one's age.
type Backlog struct {
	Messages uint64        `json:"messages"`
	Age      sched.Seconds `json:"age_seconds"`
}

// Stream says how full a stream is.
type Stream struct {
	Bytes    int64 `json:"bytes"`
	MaxBytes int64 `json:"max_bytes"`
}

// Unfinished is the staged partitions in the store, and the oldest one's age.
type Unfinished struct {
	Store string `json:"store"`
	// Partitions is null if there is an Error.
	Partitions *int          `json:"partitions"`
	Age        sched.Seconds `json:"age_seconds"`
	Error      string        `json:"error,omitempty"`
}

// Read needs no worker to be running, and fails only if the broker cannot tell.
func Read(ctx context.Context, s query.System) (Report, error) {
	b := s.Broker
	raw, err := b.Raw(ctx)
	if err != nil {
		return Report{}, err
	}
	state, err := b.State(ctx)
	if err != nil {
		return Report{}, err
	}
	r := Report{Time: raw.Now.UTC(), Workers: []Worker{}, Stream: Stream{raw.Bytes, raw.MaxBytes}}
	r.addWorkers(state)
	if err := r.addShards(ctx, b, state, raw.Shards); err != nil {
		return Report{}, err
	}
	r.Assets, err = surveyAssets(ctx, b)
	if err != nil {
		return Report{}, err
	}
	r.Trim, err = surveyTrim(ctx, b, raw, state)
	if err != nil {
		return Report{}, err
	}
	r.DeadLetters, err = deadletter.CountInStream(ctx, b)
	if err != nil {
		return Report{}, err
	}
	r.Loaders = loaders.Survey(ctx, b)
	noStore := errNoStore
	if s.Sink != nil {
		noStore = claim.RefuseOther(ctx, s.Broker, s.Sink)
	}
	if noStore != nil {
		why := noStore.Error()
		r.StoredLetters.Error, r.Unfinished.Error, r.Parked.Error = why, why, why
		return r, ctx.Err()
	}
	r.StoredLetters = surveyStoredLetters(ctx, s)
	r.DeadLetters += r.StoredLetters.Letters
	r.Unfinished = surveyStore(ctx, s.Sink, raw.Now)
	r.Parked = surveyParked(ctx, s.Sink, raw.Now)
	return r, ctx.Err()
}

// addWorkers takes the largest of the live workers' backlogs, not their sum: each
// counts all that the stream holds beyond its position, whoever's it is.
func (r *Report) addWorkers(state lease.Listing) {
	owned := map[string]int{}
	for _, shard := range state.Shards {
		owned[shard.Worker]++
	}
	bySeniority := func(a, b lease.Worker) int { return cmp.Compare(a.Joined, b.Joined) }
	for _, w := range slices.SortedFunc(maps.Values(state.Workers), bySeniority) {
		row := Worker{ID: w.ID, Host: w.Host, State: "silent", Seen: w.Written.UTC(), Shards: owned[w.ID], Store: w.StoreURI}
		if w.Live(r.Time) {
			row.State, row.Open, row.Backlog = "live", w.Open, w.Backlog
			r.LiveWorkers++
			r.Backlog = Backlog{max(r.Backlog.Messages, w.Backlog), max(r.Backlog.Age, sched.InSeconds(w.BacklogAge))}
		} else if w.Leaving {
			row.State = "stopped"
		}
		r.Workers = append(r.Workers, row)
	}
}

// addShards counts the backlog that no worker reports: the messages past the
// checkpoints of shards without a live owner.
func (r *Report) addShards(ctx context.Context, b *broker.Broker, state lease.Listing, shards int) error {
	r.Shards = Shards{Total: shards, Owned: shards}
	unattended := func(yield func(int, error) bool) {
		for shard := range shards {
			owner, known := state.Workers[state.Shards[shard].Worker]
			if known && owner.Live(r.Time) {
				continue
			}
			if !yield(shard, nil) {
				return
			}
		}
	}
	for backlog, err := range iterate.Overlap(ctx, unattended, func(ctx context.Context, shard int) (Backlog, error) {
		messages, oldest, err := b.Pending(ctx, shard, state.Shards[shard].Checkpoint)
		return Backlog{messages, sched.InSeconds(r.Time.Sub(cmp.Or(oldest, r.Time)))}, err
	}) {
		if err != nil {
			return err
		}
		r.Shards.Owned--
		r.Backlog = Backlog{r.Backlog.Messages + backlog.Messages, max(r.Backlog.Age, backlog.Age)}
	}
	return nil
}

// surveyStore reports a failure rather than failing: when the store is down, the
// rest of the status matters most.
func surveyStore(ctx context.Context, s *sink.Site, now time.Time) Unfinished {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	count, oldest := 0, now
	for staged, err := range s.Staged(ctx, partition.Selector{}) {
		if errors.Is(err, sink.ErrUnreadable) {
			continue // Its partition is parked, and counts there.
		} else if err != nil {
			return Unfinished{Store: s.URI(), Error: err.Error()}
		}
		count++
		if staged.FirstStaged.Before(oldest) {
			oldest = staged.FirstStaged
		}
	}
	return Unfinished{Store: s.URI(), Partitions: &count, Age: sched.InSeconds(now.Sub(oldest))}
}

// AnyWorkerLive reports whether a worker is running, at far less cost than Read.
func AnyWorkerLive(ctx context.Context, b *broker.Broker) (bool, error) {
	raw, err := b.Raw(ctx)
	if err != nil {
		return false, err
	}
	state, err := b.State(ctx)
	for _, worker := range state.Workers {
		if worker.Live(raw.Now) {
			return true, nil
		}
	}
	return false, err
}
