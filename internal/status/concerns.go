package status

import (
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/sinkworker/sinkworker/internal/deadletter"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/query"
	"github.com/sinkworker/sinkworker/internal/sched"
)

// The limits past which something is a concern. They are those of the shipped alerts.
const (
	oldBacklog  = 5 * time.Minute
	oldWork     = 6 * time.Hour
	fullPercent = 80
)

var errNoStore = errors.New("the store does not answer")

// Concerns says what is wrong with the workers, the streams and the store, worst first.
func (r Report) Concerns() (concerns []string) {
	add := func(format string, args ...any) { concerns = append(concerns, fmt.Sprintf(format, args...)) }
	if r.LiveWorkers == 0 {
		add("No worker is running")
	} else if unowned := r.Shards.Total - r.Shards.Owned; unowned > 0 {
		add("%s without a live worker", english.Plural(unowned, "shard is", "shards are"))
	}
	if parked := r.Parked.Partitions; parked != nil && *parked > 0 {
		add("%s parked", english.Plural(*parked, "partition is", "partitions are"))
	}
	if r.Backlog.Age.Duration() > oldBacklog {
		add("Messages have waited for %s", sched.Roughly(r.Backlog.Age.Duration()))
	}
	for _, asset := range r.Assets {
		if asset.Filling() {
			add("%s is %d%% full", asset.Name, 100*asset.Bytes/asset.MaxBytes)
		}
		concerns = append(concerns, asset.Risks...)
	}
	if r.Unfinished.Age.Duration() > oldWork {
		add("A partition has been unfinished for %s", sched.Roughly(r.Unfinished.Age.Duration()))
	}
	return concerns
}

// Unchecked returns what the status had to do without, although the store answers.
func (r Report) Unchecked() (unchecked []query.Unchecked) {
	for _, u := range []query.Unchecked{{What: "staged rows", Why: r.Unfinished.Error}, {What: "parked messages", Why: r.Parked.Error}, {What: "dead letters", Why: r.StoredLetters.Error}} {
		if u.Why != "" && u.Why != errNoStore.Error() {
			unchecked = append(unchecked, u)
		}
	}
	return unchecked
}

// ConcernOfLetters counts the last day's dead letters that name no valid run, if there are
// any. No run's figures include them, and they may be all that came of a night.
func ConcernOfLetters(letters iter.Seq2[events.LetterSummary, error], now time.Time) (string, error) {
	strays := 0
	for letter, err := range letters {
		if err != nil {
			return "", err
		}
		if letter.Subject != "" && now.Sub(letter.Received) < 24*time.Hour && partition.Run.Validate(string(deadletter.PartitionOf(letter).RunID)) != nil {
			strays++
		}
	}
	if strays == 0 {
		return "", nil
	}
	return english.Plural(strays, "message without a valid run ID was", "messages without a valid run ID were") + " rejected in the last day", nil
}

// Filling reports whether the stream is nearly full.
func (s Stream) Filling() bool { return s.MaxBytes > 0 && 100*s.Bytes > fullPercent*s.MaxBytes }
