package loaders

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/iterate"
	"github.com/sinkworker/sinkworker/internal/ledger"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sched"
	"github.com/sinkworker/sinkworker/internal/sink"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// RetryAction is what Retry did with an entry.
type RetryAction string

// The actions.
const (
	// Resent means that the event is pending again. A worker removes the entry once the loader has settled that.
	Resent RetryAction = "retried"
	// PassedOver means that the partition was deleted and the loader takes no deletions, so the entry was dropped.
	PassedOver RetryAction = "passed_over"
	// NotResent means that the entry stays, because no event can be made for it.
	NotResent RetryAction = "kept"
)

// Retried is an entry, and what was done with it.
type Retried struct {
	SetAside
	Action RetryAction `json:"action"`
	// Problem says why it was kept.
	Problem string `json:"problem,omitempty"`
}

const retriesDir = store.PrivateDir + "/loaders/retries"

// receipt tells a keeper which entries to remove once a loader has settled some events. It is kept
// in the store, since RAW_SET_ASIDE may be full.
type receipt struct {
	Version int    `json:"version"`
	Loader  string `json:"loader"`
	// The events lie from First to the mark.
	First   uint64         `json:"first"`
	Stream  mark           `json:"events"`
	Entries []receiptEntry `json:"entries"`
}

type receiptEntry struct {
	Sequence uint64    `json:"sequence"`
	Time     time.Time `json:"stored_at"`
}

// Retry sends a loader the events that it has set aside of a selection, which it makes anew from the store.
func Retry(ctx context.Context, b *broker.Broker, s *sink.Site, to Recipient, sel partition.Selection) iter.Seq2[Retried, error] {
	return onWorkersStore(ctx, b, s, func(yield func(Retried, error) bool) {
		// It must end though its loader has died with the stream full.
		const patience = 10 * time.Second
		line, err := openLine(ctx, b, to, patience)
		if err != nil {
			yield(Retried{}, err)
			return
		}
		defer Wake(b)
		iterate.Flatten(iterate.OneByOne(iterate.Batches(ListSetAside(ctx, b, to.Name, sel), chunk), func(entries []SetAside) ([]Retried, error) {
			return line.retry(ctx, s, entries)
		}))(yield)
	})
}

func (l *line) retry(ctx context.Context, s *sink.Site, entries []SetAside) (results []Retried, _ error) {
	view, err := ledger.Open(ctx, s.Store)
	if err != nil {
		return nil, err
	}
	ids := make([]partition.ID, len(entries))
	for i, entry := range entries {
		ids[i] = entry.ID
	}
	recorded, err := view.Find(ctx, ids)
	if err != nil {
		return nil, err
	}
	note := receipt{Version: version, Loader: l.loader.Name}
	var made []events.Event
	for _, entry := range entries {
		event, err := remake(ctx, s, view, entry, recorded[entry.ID])
		switch {
		case errors.Is(err, errUnnamed), errors.Is(err, sink.ErrNotFound), errors.Is(err, sink.ErrDamaged):
			results = append(results, Retried{entry, NotResent, err.Error()})
		case err != nil:
			return nil, err
		case event.Deleted != nil && !l.loader.takes(event.Subject()):
			if err := removeAdvisory(ctx, l.broker, entry.at); err != nil {
				return nil, err
			}
			results = append(results, Retried{SetAside: entry, Action: PassedOver})
		default:
			made, note.Entries = append(made, event), append(note.Entries, receiptEntry(entry.at))
			results = append(results, Retried{SetAside: entry, Action: Resent})
		}
	}
	if len(made) == 0 {
		return results, nil
	}
	return results, l.sendWithReceipt(ctx, s.Store, made, note)
}

var errUnnamed = errors.New("the loader did not say what its event was about, or the ledger has nothing of that name")

// remake returns the event for an entry. For a partition that has been deleted since, that is its deletion.
func remake(ctx context.Context, s *sink.Site, view *ledger.View, entry SetAside, recorded ledger.Entry) (events.Event, error) {
	switch {
	case recorded.Action == ledger.Deleted:
		return deletedEvent(ctx, s, view, recorded)
	case entry.Path != "":
		data, err := describe(ctx, s, entry.ID)
		return events.NewFinalized(data, time.Now()), err
	}
	runs, err := view.EndedRuns(ctx)
	if i := slices.IndexFunc(runs, func(run events.Run) bool { return events.NewRun(run).Subject() == entry.Completion }); i >= 0 {
		return events.NewRun(runs[i]), nil
	} else if err != nil {
		return events.Event{}, err
	}
	return events.Event{}, errUnnamed
}

func (l *line) sendWithReceipt(ctx context.Context, s store.Store, made []events.Event, note receipt) error {
	before, err := l.broker.EventStream(ctx)
	if err != nil {
		return err
	}
	if err := l.send(ctx, made); err != nil {
		return err
	}
	after, err := l.broker.EventStream(ctx)
	if err != nil {
		return err
	}
	if !after.Created.Equal(before.Created) || after.Last <= before.Last {
		return errReplaced
	}
	note.First, note.Stream = before.Last+1, markOf(after)
	content, err := json.Marshal(note)
	if err != nil {
		return err
	}
	return s.Create(ctx, fmt.Sprintf("%s/%s.json", retriesDir, sched.RandomText(sched.System{}, 16)), store.Bytes(content))
}

// finishRetries removes the entries whose events have been settled since a retry. If those were lost
// first, the entries stay.
func (r *round) finishRetries(ctx context.Context) error {
	if len(r.accounts.SetAside.Counts) == 0 {
		return nil
	}
	files, err := store.ListAll(ctx, r.sink.Store, retriesDir)
	for _, file := range files {
		err = errors.Join(err, r.finishRetry(ctx, file.Name))
	}
	r.troubled("that was retried", err)
	return nil
}

func (r *round) finishRetry(ctx context.Context, name string) error {
	content, err := store.ReadFile(ctx, r.sink.Store, name)
	if err != nil {
		return err
	}
	var note receipt
	_ = json.Unmarshal(content, &note) // A damaged one is of no loader.
	if note.Version > version {
		return fmt.Errorf("%s %w", name, errNewer)
	}
	if i := slices.IndexFunc(r.loaders, func(l *attended) bool { return l.consumer.Name == note.Loader }); i >= 0 {
		l := r.loaders[i]
		if l.floor < note.Stream.Sequence && note.Stream.Created.Equal(r.stream.Created) {
			return nil
		}
		if held, err := note.Stream.continuesIn(ctx, r.broker, r.stream); err != nil {
			return err
		} else if held && note.First >= r.stream.First && note.First > l.consumer.skipped() {
			if err := r.dropRetried(ctx, l, note); err != nil {
				return err
			}
		}
	}
	return r.sink.Store.Delete(ctx, name)
}

func (r *round) dropRetried(ctx context.Context, l *attended, note receipt) error {
	if r.accounts.SetAside.Full && !l.consumer.declares(StoresKey) {
		// It may have set them aside again unseen, and only their removal makes room.
		l.startOver()
		if err := r.file.save(ctx, r.accounts); err != nil {
			return err
		}
	}
	entries := make([]events.Mark, len(note.Entries))
	for i, entry := range note.Entries {
		entries[i] = events.Mark(entry)
	}
	return r.broker.DropSetAside(ctx, entries)
}
