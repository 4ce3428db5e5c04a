package ops

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/sinkworker/sinkworker/client"
	"github.com/sinkworker/sinkworker/internal/broker"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/ledger"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink"
	"github.com/sinkworker/sinkworker/internal/sink/filesystem"
	"github.com/sinkworker/sinkworker/internal/sink/sinktest"
	"github.com/sinkworker/sinkworker/internal/sink/store"
	"github.com/sinkworker/sinkworker/internal/testing/testbed"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
)

func TestNoKeyLosesItsLatestRunWhateverHappensBesideAPrune(t *testing.T) {
	t.Parallel()
	playNights(t, 1, 4)
}

func TestNoKeyLosesItsLatestRunInManyLongerHistories(t *testing.T) {
	rig.OfSize(t)
	for range 4 {
		seed := rand.Uint64()
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			playNights(t, seed, 16)
		})
	}
}

// Operators delete runs of the first customer, and only prunes touch the second's.
const erratic, steady, days = "1", "2", 4

// world is a real worker and broker, and what is known to have happened.
type world struct {
	System
	client *client.Client
	files  store.Store

	mu sync.Mutex
	// finalized has what extractors were told, and pruned what prunes have reported.
	finalized, pruned []partition.ID
	complete          []partition.RunID
}

// playNights has each of these at work during each night: an extractor, two prunes with any policy
// that may die at any call, a deletion of a key's latest run, a retry of something pruned, and a mirror.
func playNights(t *testing.T, seed uint64, nights int) {
	r := rig.New(t, rig.Options{Env: []string{"SINK_SHARDS=2", "SINK_CHECKPOINT_INTERVAL=100ms", "SINK_LEASE_TIMEOUT=2s"}})
	r.StartWorker()
	b, err := broker.New(r.Connect(testbed.WorkerUser, broker.PrivateInbox))
	rig.Check(t, err)
	h := &world{System: System{Broker: b}}
	h.files, err = filesystem.Open(r.Root())
	rig.Check(t, err)
	h.System = h.on(h.files)
	h.client, err = client.New(r.Connect(testbed.ExtractorUser))
	rig.Check(t, err)

	dice := rand.New(rand.NewPCG(seed, 0))
	var heads []string
	for _, n := range shuffledALittle(dice, nights) {
		actors, ctx := errgroup.WithContext(rig.Context(t))
		for _, act := range []func(context.Context, *rand.Rand) error{
			func(ctx context.Context, dice *rand.Rand) error { return h.extract(ctx, dice, n) },
			h.pruneAndPerhapsDie, h.pruneAndPerhapsDie, h.deleteLatest, h.retryPruned, h.mirror, h.checkComplete,
		} {
			own := rand.New(rand.NewPCG(dice.Uint64(), 0))
			actors.Go(func() error { return act(ctx, own) })
		}
		rig.Check(t, actors.Wait())
		if head, err := ledger.Head(t.Context(), h.files); err == nil {
			heads = append(heads, head.SHA256)
		}
	}

	for _, p := range prune(t, h.System, keeping(1)) {
		if p.Action == WasPruned {
			h.pruned = append(h.pruned, p.ID)
		}
	}
	if len(h.pruned) == 0 || len(heads) == 0 {
		t.Fatalf("%d were pruned, and there are %d heads", len(h.pruned), len(heads))
	}
	for _, id := range h.pruned {
		rig.Check(t, h.wantRefused(t.Context(), id))
	}
	rig.Check(t, h.checkComplete(t.Context(), nil))
	for _, head := range heads {
		wantSound(t, h.System, head)
	}
	last := replay(t, h.System)
	for _, id := range h.finalized {
		_, err := h.Sink.OpenPartition(t.Context(), id)
		if deleted := last[id].Action == ledger.Deleted; deleted != errors.Is(err, sink.ErrNotFound) {
			t.Errorf("the ledger has %+v, and opening it gives %v", last[id], err)
		}
		if e := last[id]; e.PrunedFor != "" {
			if event := deletedEvent(t, h.System, id); event.PrunedFor != e.PrunedFor || id.CustomerID == steady && *event.LatestRunID < e.PrunedFor {
				t.Errorf("the event of %+v is %+v", e, event)
			}
		}
	}
}

// shuffledALittle returns the nights with some backfills, which come after a later run.
func shuffledALittle(dice *rand.Rand, nights int) (order []int) {
	for n := range nights {
		order = slices.Insert(order, max(n-dice.IntN(5)/3, 0), n)
	}
	return order
}

func (h *world) locked(f func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	f()
}

func (h *world) send(ctx context.Context, id partition.ID, rows int) error {
	w, err := h.client.WritePartition(ctx, id.Key, id.RunID)
	for range rows {
		err = errors.Join(err, w.WriteJSON(ctx, []byte(`{"n":1}`)))
	}
	if err == nil {
		_, err = w.Finalize(ctx, client.Metadata{SchemaVersion: "v1", APIVersion: "v16", QueryHash: "9f2c"})
	}
	return err
}

// extract plans a run of some keys and sends them, some without rows.
func (h *world) extract(ctx context.Context, dice *rand.Rand, n int) error {
	keys := []partition.Key{fetch(steady, days, n).Key}
	for i := range 2 * days {
		if dice.IntN(5) > 0 {
			keys = append(keys, fetch([]string{erratic, steady}[i%2], i/2, n).Key)
		}
	}
	if err := h.client.Plan(ctx, night(n), slices.Values(keys), client.PlanOptions{}); err != nil {
		return err
	}
	for _, key := range keys {
		id := partition.ID{Key: key, RunID: night(n)}
		if err := h.send(ctx, id, dice.IntN(3)); err != nil {
			return err
		}
		h.locked(func() { h.finalized = append(h.finalized, id) })
	}
	h.locked(func() { h.complete = append(h.complete, night(n)) })
	return nil
}

func (h *world) pruneAndPerhapsDie(ctx context.Context, dice *rand.Rand) error {
	mortal, _ := beforeCall(h.files, dice.IntN(150), func() error { return sinktest.ErrDied })
	req := keeping(1 + dice.IntN(2))
	if dice.IntN(3) == 0 {
		req.Selection.FromDate = "2024-06-03"
	}
	for p, err := range h.on(mortal).Prune(ctx, req) {
		if err != nil && !errors.Is(err, sinktest.ErrDied) {
			return err
		}
		if p.Action == WasPruned {
			h.locked(func() { h.pruned = append(h.pruned, p.ID) })
		}
	}
	return nil
}

// deleteLatest takes a run whose extractor has had its verdict.
func (h *world) deleteLatest(ctx context.Context, dice *rand.Rand) error {
	key := fetch(erratic, dice.IntN(days), 0).Key
	runs, err := h.Sink.ListPartitions(ctx, key)
	if err != nil || len(runs) == 0 {
		return err
	}
	id, told := partition.ID{Key: key, RunID: runs[len(runs)-1]}, false
	if h.locked(func() { told = slices.Contains(h.finalized, id) }); !told {
		return nil
	}
	return deleteAll(ctx, h.on(h.files), partition.Selection{Selector: partition.Selector(id.Parts())})
}

func (h *world) retryPruned(ctx context.Context, dice *rand.Rand) error {
	var pruned []partition.ID
	if h.locked(func() { pruned = slices.Clone(h.pruned) }); pruned == nil {
		return nil
	}
	return h.wantRefused(ctx, pruned[dice.IntN(len(pruned))])
}

func (h *world) wantRefused(ctx context.Context, id partition.ID) error {
	err := h.send(ctx, id, 1)
	if rejected, ok := errors.AsType[*client.RejectedError](err); !ok || rejected.Reason != events.PartitionDeleted {
		return fmt.Errorf("sending %s again after its prune gives %v", id, err) //nolint:errorlint // It may be nil.
	}
	if left, err := store.ListAll(ctx, h.files, id.Path()); err != nil || left != nil {
		return errors.Join(err, fmt.Errorf("the pruned %s has %v", id, left))
	}
	return nil
}

// mirror looks for each key's latest run, which must never be older than one that was finalized before.
func (h *world) mirror(ctx context.Context, _ *rand.Rand) error {
	for range 10 {
		newest := map[partition.Key]partition.RunID{}
		h.locked(func() {
			for _, id := range h.finalized {
				if id.CustomerID == steady {
					newest[id.Key] = max(newest[id.Key], id.RunID)
				}
			}
		})
		for key, run := range newest {
			// A listing is no snapshot: it can miss both a run that comes and one that goes.
			first, err1 := h.Sink.ListPartitions(ctx, key)
			second, err2 := h.Sink.ListPartitions(ctx, key)
			if err := errors.Join(err1, err2); err != nil || slices.Max(append(append(first, second...), "")) < run {
				return errors.Join(err, fmt.Errorf("%s had %s, and now has %q", key.Path(), run, second))
			}
		}
	}
	return nil
}

func (h *world) checkComplete(ctx context.Context, _ *rand.Rand) error {
	var complete []partition.RunID
	h.locked(func() { complete = slices.Clone(h.complete) })
	for _, run := range complete {
		progress, unchecked, err := h.query().Plan(ctx, run)
		if err != nil {
			return err
		}
		if summary := progress.Summary(); !summary.Complete() {
			return fmt.Errorf("%s is no longer complete: %+v, without %v", run, summary.Counts, unchecked)
		}
	}
	return nil
}
